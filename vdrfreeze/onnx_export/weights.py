"""Reading safetensors into a model: every weight is loaded, or that is an error."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import read_json

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# Libraries, and their versions, differ in how they wrap the same weights.
WRAPPERS = {"base_model", "model", "vlm", "language_model", "vision_model", "base_layer"}
PROJECTION = re.compile(r"^(custom_text_proj|linear|embedding_proj_layer)\.")
NOT_NEEDED = re.compile(r"(^|\.)(lm_head|mtp)\.|\.(inv_freq|position_ids)$")
OTHER_METHODS = ("use_dora", "lora_bias", "fan_in_fan_out", "layer_replication", "use_qalora")

Weights = dict[str, Any]


def plain(name: str) -> str:
    """Return the one name that a weight has in every layout."""
    bare = ".".join(part for part in name.split(".") if part not in WRAPPERS)
    return PROJECTION.sub("projection.", bare)


def read(folder: Path) -> Weights:
    paths = [path for path in sorted(folder.glob("*.safetensors")) if path.name != ADAPTER_WEIGHTS]
    if not paths:
        advice = "Save it with save_pretrained. A .bin file is a pickle, which can run code."
        raise BadInput("the checkpoint has no .safetensors file", advice)
    weights: Weights = {}
    for path in paths:
        for name, tensor in _tensors(path):
            if weights.setdefault(name, tensor) is not tensor:
                raise BadInput(f"{path.name} repeats the weight {name}", "Keep one set of files.")
    return weights


def with_adapter(weights: Weights, folder: Path) -> Weights:
    """Add each LoRA product to its weight, in float32. Whole weights replace the base's."""
    config = read_json(folder / ADAPTER_CONFIG)
    if config.get("peft_type") != "LORA" or any(map(config.get, OTHER_METHODS)):
        raise BadInput("the adapter is not plain LoRA", "Merge it with peft, and export that.")
    tensors = dict(_tensors(folder / ADAPTER_WEIGHTS))
    merged = weights | {name: tensor for name, tensor in tensors.items() if ".lora_" not in name}
    factors = {name: tensor for name, tensor in tensors.items() if ".lora_" in name}
    for module in [name.removesuffix(".lora_A.weight") for name in factors]:
        if f"{module}.weight" in merged and f"{module}.lora_B.weight" in factors:
            down, up = (factors.pop(f"{module}.lora_{half}.weight") for half in "AB")
            change = (up.flatten(1) @ down.flatten(1)) * _scale(config, module, len(down))
            base = merged[f"{module}.weight"]
            if change.numel() != base.numel():
                raise BadInput(f"the adapter does not fit {module}", "Name its base with --base.")
            merged[f"{module}.weight"] = base + change.reshape(base.shape)
    return merged | factors  # any that are left fail in `load`


def load(model: Any, weights: Weights) -> None:
    expected = {plain(name): (name, tensor.shape) for name, tensor in model.state_dict().items()}
    problems = [f"missing {name}" for name in expected if name not in weights]
    problems += [f"not used {name}" for name in weights if name not in expected]
    problems += [
        f"{name} is {list(weights[name].shape)}, not {list(shape)}"
        for name, (_, shape) in expected.items()
        if name in weights and weights[name].shape != shape
    ]
    if problems:
        raise BadInput(
            "the checkpoint's weights do not fit its architecture",
            "Nothing was exported: a weight that is not loaded would stay random. "
            "A missing projection means that this is not a retrieval checkpoint.",
            problems,
        )
    model.load_state_dict({expected[name][0]: t for name, t in weights.items()}, assign=True)


def _tensors(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        tensors = load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise BadInput(f"{path.name} cannot be read ({error})", "Use a whole copy.") from error
    for name, tensor in tensors.items():
        if not NOT_NEEDED.search(name):
            yield plain(name), tensor.to(torch.float32)


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    alphas = (a for key, a in patterns.items() if re.fullmatch(rf"(.*\.)?{plain(key)}", module))
    alpha: float = next(alphas, config["lora_alpha"])
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
