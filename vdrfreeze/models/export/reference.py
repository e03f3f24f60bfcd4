"""Loads a checkpoint into transformers' own classes.

The graphs are traced from this model's layers. They are checked against its outputs only where the
makers' library cannot load the checkpoint.
"""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.initialization import no_init_weights

from vdrfreeze.models.export import weights
from vdrfreeze.models.export.checkpoint import Checkpoint
from vdrfreeze.models.recipes import Attention


def set_attention(model: Any, attention: Attention | None) -> None:
    """Make the language model inside a transformers model causal or bidirectional.

    The library builds its masks from the config, and some kernels ask the layer instead.
    """
    if attention is None:
        return
    is_causal = attention == "causal"
    for module in model.modules():
        if hasattr(module, "embed_tokens") and hasattr(module, "layers"):
            module.config.is_causal = is_causal
            for layer in module.layers:
                if hasattr(layer, "self_attn"):  # and not linear attention, which is recurrent
                    layer.self_attn.is_causal = is_causal


class Retriever(torch.nn.Module):
    """Holds a vision-language model, and its projection to token vectors, in float32.

    SigLIP has no projection. `kind` is the model's type, and `width` that of its vectors. No code
    from the checkpoint is run. Raises BadInput unless it has exactly the model's weights.
    """

    def __init__(self, checkpoint: Checkpoint, attention: Attention | None) -> None:
        super().__init__()
        loaded = weights.of(checkpoint)
        config = transformers.AutoConfig.from_pretrained(checkpoint.base, trust_remote_code=False)
        self.attention = attention
        self.config = getattr(config, "vlm_config", config)
        self.kind: str = self.config.model_type
        self.width: int = self.config.vision_config.hidden_size
        with no_init_weights():
            self.vlm = transformers.AutoModel.from_config(
                self.config, attn_implementation="eager", dtype=torch.float32
            )
            if self.kind != "siglip":
                # A missing projection gets a width of 1 here, and `weights.load` reports it.
                self.width = len(loaded.get("projection.weight", [0]))
                hidden_size = self.config.text_config.hidden_size
                has_bias = "projection.bias" in loaded
                self.projection = torch.nn.Linear(hidden_size, self.width, has_bias)
        weights.load(self, loaded)
        set_attention(self, attention)
        self.eval().requires_grad_(False)

    def encode(self, prepared: Any) -> Any:
        """Encode one input, as its family prepared it, with the library's own forward pass."""
        if self.kind == "siglip":
            tower = self.vlm.text_model if prepared.ndim == 1 else self.vlm.vision_model
            return tower(torch.from_numpy(prepared)[None]).pooler_output
        hidden = self.vlm(**self._inputs(prepared)).last_hidden_state
        return self.projection(hidden)[0]

    def _inputs(self, prompt: Any) -> dict[str, Any]:
        """Turn a Prompt into the arguments of the library's forward pass, as a batch of one."""
        ids = prompt.ids[None]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        if self.kind == "paligemma":
            inputs["token_type_ids"] = np.zeros_like(ids)  # all is prefix, so none is causal
        if prompt.pixels:
            pixels = prompt.pixels["pixel_values"]
            is_tiled = self.kind in ("idefics3", "modernvbert")
            inputs["pixel_values"] = pixels[None] if is_tiled else pixels
        if "patch_cells" in prompt.pixels:
            inputs["image_grid_thw"] = np.array([[1, *prompt.pixels["patch_cells"][-1] + 1]])
            inputs["mm_token_type_ids"] = prompt.is_image[None].astype(np.int64)
        if self.kind.startswith("qwen") and prompt.rope is None:
            inputs["position_ids"] = np.tile(np.arange(ids.shape[1]), (3, 1, 1))
        return {name: torch.from_numpy(value) for name, value in inputs.items()}
