"""Defines the language graph, which turns token ids and image rows into unit vectors."""

from typing import Any

import torch

from vdrfreeze.models.export import delta_rule


class Language(torch.nn.Module):
    """Wraps a retriever's language model and projection so that a trace fits any input.

    `row_width` is the width of the vision graph's rows: the model's hidden size, and as much again
    for each of Qwen3's DeepStack layers.
    """

    def __init__(self, retriever: Any, row_width: int) -> None:
        super().__init__()
        vlm = retriever.vlm
        self.text = vlm.text_model if hasattr(vlm, "text_model") else vlm.language_model
        self.projection = retriever.projection
        self.kind = retriever.kind
        self.is_causal = retriever.attention == "causal"
        self.row_width = row_width

    def forward(
        self,
        input_ids: Any,
        attention_mask: Any,
        position_ids: Any,
        image_mask: Any,
        image_rows: Any,
    ) -> Any:
        """Return (batch, tokens, width) unit vectors, with zeros for the padding on the right.

        `position_ids` is (3, batch, tokens). `image_rows` has a row for each true entry of
        `image_mask`, in order across the batch.
        """
        # A running count gives each image token its row. Gathers replace the library's scatter.
        row_indexes = image_mask.flatten().long().cumsum(0).view_as(input_ids) - 1
        # Adding zeros widens the single zero that stands in when a batch has no image.
        rows = (image_rows + torch.zeros(self.row_width))[row_indexes.clamp(min=0)]
        words = self.text.get_input_embeddings()(input_ids.masked_fill(image_mask, 0))
        rows = rows.masked_fill(~image_mask[..., None], 0).to(words.dtype)
        first, *deepstack = rows.split(self.text.config.hidden_size, dim=-1)
        hidden = torch.where(image_mask[..., None], first, words)

        masks = self._masks(attention_mask, hidden.dtype)
        if self.kind == "modernvbert":
            inputs = {"attention_mask": masks, "position_ids": position_ids[0]}
            hidden = self.text(inputs_embeds=hidden, **inputs).last_hidden_state
        else:
            hidden = self._decode(hidden, masks, position_ids, deepstack)
        vectors = self.projection(hidden).float()
        return vectors / vectors.norm(dim=-1, keepdim=True) * attention_mask[..., None]

    def _decode(
        self, hidden: Any, masks: dict[str, Any], positions: Any, deepstack: list[Any]
    ) -> Any:
        """Run a decoder's layers, and add a DeepStack feature after each of the first ones."""
        if not self.kind.startswith("qwen"):
            # Only Qwen has three axes of position, and PaliGemma counts from 1.
            positions = positions[0] + (1 if self.kind == "paligemma" else 0)
        rotary = self.text.rotary_emb(hidden, positions)
        layer_types = getattr(self.text.config, "layer_types", None)
        for index, layer in enumerate(self.text.layers):
            layer_type = layer_types[index] if layer_types else "full_attention"
            if layer_type == "linear_attention":
                attended = delta_rule.attend(layer.linear_attn, layer.input_layernorm(hidden))
                hidden = hidden + attended
                hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
            else:
                hidden = layer(hidden, attention_mask=masks[layer_type], position_embeddings=rotary)
            if index < len(deepstack):
                hidden = hidden + deepstack[index]
        return self.text.norm(hidden)

    def _masks(self, attention_mask: Any, dtype: Any) -> dict[str, Any]:
        """Return the additive attention mask for each type of layer.

        Padding sees itself, so that no row of a mask is empty.
        """
        indexes = torch.arange(attention_mask.shape[1])
        distance = indexes[:, None] - indexes  # how far each key lies before each query
        visible = attention_mask.bool()[:, None, None, :] | (distance == 0)
        if self.is_causal:
            visible = visible & (distance >= 0)
        masks = {"full_attention": visible}
        if window := getattr(self.text.config, "sliding_window", None):
            reach = window if self.kind == "modernvbert" else window - 1
            near = distance.abs() <= reach
            masks["sliding_attention"] = visible & near
        blocked = torch.finfo(dtype).min / 2  # which leaves room to add a score
        return {name: (~mask).to(dtype) * blocked for name, mask in masks.items()}
