"""Traces a retriever into ONNX files.

The example inputs are tiny, and unlike those of the parity check in shape. So that check catches a
trace that has fixed a size.
"""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch

from vdrfreeze.models.export import attention, vision
from vdrfreeze.models.export.language import Language
from vdrfreeze.models.export.reference import Retriever

OPSET = 18
TOKEN_AXES = {0: "batch", 1: "tokens"}
Inputs = dict[str, tuple[Any, dict[int, str]]]  # by name: an example, and its axes that vary


def write_graphs(retriever: Retriever, folder: Path, float16: bool) -> None:
    """Write vision.onnx into `folder`, and text.onnx for SigLIP or language.onnx for the rest.

    With `float16`, the retriever's own parameters are converted, in place.
    """
    dtype = set_precision(retriever, float16)
    # The language model's mask would undo the gain of fused attention. Gemma caps its scores.
    implementations = {"vision_config": attention.NAME}
    if retriever.attention == "causal" and retriever.kind.startswith(("idefics3", "qwen")):
        implementations["text_config"] = attention.CAUSAL_NAME
    retriever.vlm.set_attn_implementation(implementations)
    tower, pixels = _vision_module(retriever, dtype)
    write_graph(tower, pixels, folder / "vision.onnx")
    if retriever.kind == "siglip":
        ids = torch.ones(2, retriever.config.text_config.max_position_embeddings, dtype=torch.int64)
        text = vision.Tower(retriever.vlm.text_model)
        write_graph(text, {"input_ids": (ids, {0: "batch"})}, folder / "text.onnx")
        return
    deepstack = getattr(retriever.config.vision_config, "deepstack_visual_indexes", None) or ()
    width = retriever.config.text_config.hidden_size * (1 + len(deepstack))
    ids = torch.ones(2, 7, dtype=torch.int64)
    inputs: Inputs = {
        "input_ids": (ids, TOKEN_AXES),
        "attention_mask": (ids.clone(), TOKEN_AXES),
        "position_ids": (ids.cumsum(1).repeat(3, 1, 1), {1: "batch", 2: "tokens"}),
        "image_mask": (ids.cumsum(1) > 5, TOKEN_AXES),
        "image_rows": (torch.zeros(4, width), {0: "rows", 1: "width"}),
    }
    write_graph(Language(retriever, width), inputs, folder / "language.onnx")


def set_precision(model: Any, float16: bool) -> Any:
    """Convert a model's parameters in place, and return their type."""
    dtype = torch.float16 if float16 else torch.float32
    for parameter in model.parameters():  # buffers, such as rotary frequencies, stay float32
        parameter.data = parameter.data.to(dtype)
    return dtype


def _vision_module(retriever: Retriever, dtype: Any) -> tuple[Any, Inputs]:
    """Return the module to trace as the vision graph, and example inputs for it."""
    vlm = retriever.vlm
    config = retriever.config.vision_config
    if hasattr(vlm, "visual"):
        side = config.spatial_merge_size
        cells = torch.cartesian_prod(torch.arange(3 * side), torch.arange(side))
        patch_width = vlm.visual.patch_embed.proj.weight[0].numel()
        patches = torch.zeros(len(cells), patch_width, dtype=dtype)
        axes = {0: "patches"}
        inputs: Inputs = {"pixel_values": (patches, axes), "patch_cells": (cells, axes)}
        return vision.Patches(vlm.visual), inputs
    if retriever.kind == "siglip":
        tower: Any = vision.Tower(vlm.vision_model)
    elif retriever.kind == "paligemma":
        tower = vision.Tiles(vlm.vision_tower, vlm.multi_modal_projector)
    else:
        tower = vision.Tiles(vlm.vision_model, vlm.connector)
    pixels = torch.zeros(2, 3, config.image_size, config.image_size, dtype=dtype)
    return tower, {"pixel_values": (pixels, {0: "images"})}


def write_graph(module: Any, inputs: Inputs, path: Path) -> None:
    """Trace a module on its example inputs, and save it as an ONNX graph.

    Weights go to one file beside the graph, because a graph itself cannot pass 2 GB.
    """
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        traced = str(Path(scratch, path.name))
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(example for example, _ in inputs.values()),
                traced,
                input_names=list(inputs),
                output_names=["vectors"],
                dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
                opset_version=OPSET,
                dynamo=False,  # several times quicker, and the parity check guards its traps
            )
        model = onnx.load(traced)
    model.graph.output[0].type.tensor_type.ClearField("shape")  # which holds only for the example
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}_data")
    for weights in path.parent.glob(f"{path.name}_data"):  # which onnx lets only its owner read
        weights.chmod(path.stat().st_mode)
