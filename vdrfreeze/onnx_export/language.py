"""The language graph: token ids and image rows in, unit vectors out. Padding is on the right."""

from typing import Any

import torch

from vdrfreeze.onnx_export import delta_rule


class Language(torch.nn.Module):
    def __init__(self, retriever: Any, row_width: int) -> None:
        super().__init__()
        vlm = retriever.vlm
        self.text = vlm.text_model if hasattr(vlm, "text_model") else vlm.language_model
        self.projection, self.kind, self.row_width = retriever.projection, retriever.kind, row_width

    def forward(
        self,
        input_ids: Any,
        attention_mask: Any,
        position_ids: Any,
        image_mask: Any,
        image_rows: Any,
    ) -> Any:
        # A running count gives each image token its row. Gathers replace the library's scatter.
        numbers = image_mask.flatten().long().cumsum(0).view_as(input_ids) - 1
        rows = (image_rows + torch.zeros(self.row_width))[numbers.clamp(min=0)]
        words = self.text.get_input_embeddings()(input_ids.masked_fill(image_mask, 0))
        rows = rows.masked_fill(~image_mask[..., None], 0).to(words.dtype)
        first, *deep = rows.split(self.text.config.hidden_size, dim=-1)
        hidden = torch.where(image_mask[..., None], first, words)

        masks = self._masks(attention_mask, hidden.dtype)
        if self.kind == "modernvbert":
            inputs = {"attention_mask": masks, "position_ids": position_ids[0]}
            hidden = self.text(inputs_embeds=hidden, **inputs).last_hidden_state
        else:
            hidden = self._decode(hidden, masks, position_ids, deep)
        vectors = self.projection(hidden).float()
        return vectors / vectors.norm(dim=-1, keepdim=True) * attention_mask[..., None]

    def _decode(self, hidden: Any, masks: dict[str, Any], positions: Any, deep: list[Any]) -> Any:
        if not self.kind.startswith("qwen"):
            positions = positions[0] + (1 if self.kind == "paligemma" else 0)
        turns = self.text.rotary_emb(hidden, positions)
        kinds = getattr(self.text.config, "layer_types", None)
        for number, layer in enumerate(self.text.layers):
            kind = kinds[number] if kinds else "full_attention"
            if kind == "linear_attention":
                hidden = hidden + delta_rule.attend(
                    layer.linear_attn, layer.input_layernorm(hidden)
                )
                hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
            else:
                hidden = layer(hidden, attention_mask=masks[kind], position_embeddings=turns)
            if number < len(deep):
                hidden = hidden + deep[number]
        return self.text.norm(hidden)

    def _masks(self, attention_mask: Any, dtype: Any) -> dict[str, Any]:
        """Additive masks by kind of layer. Padding sees itself, so that no row is empty."""
        places = torch.arange(attention_mask.shape[1])
        behind = places[:, None] - places
        visible = attention_mask.bool()[:, None, None, :] | (behind == 0)
        if self.kind not in ("paligemma", "modernvbert"):
            visible = visible & (behind >= 0)
        kinds = {"full_attention": visible}
        if window := getattr(self.text.config, "sliding_window", None):
            near = behind.abs() <= window if self.kind == "modernvbert" else behind < window
            kinds["sliding_attention"] = visible & near
        blocked = torch.finfo(dtype).min / 2  # which leaves room to add a score
        return {kind: (~seen).to(dtype) * blocked for kind, seen in kinds.items()}
