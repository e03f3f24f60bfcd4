"""Reads a checkpoint's safetensors, merges a LoRA adapter, and loads the result into a model.

A weight that is missing or left over is an error.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.models.export.checkpoint import ADAPTER_CONFIG, OTHER_WAYS, Checkpoint

ADAPTER_WEIGHTS = "adapter_model.safetensors"
# Libraries, and their versions, differ in how they wrap the same weights.
WRAPPERS = {"base_model", "model", "vlm", "language_model", "vision_model", "base_layer"}
PROJECTION = re.compile(r"^(custom_text_proj|linear|embedding_proj_layer)\.")
NOT_NEEDED = re.compile(r"(^|\.)(lm_head|mtp)\.|\.(inv_freq|position_ids)$")
UNSUPPORTED_LORA_OPTIONS = (
    "use_dora",
    "lora_bias",
    "fan_in_fan_out",
    "layer_replication",
    "use_qalora",
)

Weights = dict[str, Any]


def canonical_name(name: str) -> str:
    """Return the name that a weight has here, whichever library saved the checkpoint."""
    return PROJECTION.sub("projection.", _bare(name))


def of(checkpoint: Checkpoint) -> Weights:
    """Read all of a checkpoint's weights: its own, an adapter's, and a head that is a module."""
    weights = read(checkpoint.base)
    if checkpoint.adapter:
        weights = with_adapter(weights, checkpoint.adapter)
    if head := separate_head(checkpoint):
        weights |= dict(_read_tensors(checkpoint.require(f"{head}/model.safetensors")))
    return weights


def separate_head(checkpoint: Checkpoint) -> str | None:
    """Return the folder of the projection, if only sentence-transformers' layout has one.

    Raises BadInput if that layout holds more than one linear projection of each token.
    """
    heads = [module.path for module in checkpoint.modules if module.kind in ("Dense", "Pooling")]
    if not heads or any(PROJECTION.match(_bare(name)) for name in _names(checkpoint.base)):
        return None
    activation = checkpoint.settings(f"{heads[0]}/config.json").get("activation_function", "")
    if len(heads) > 1 or not activation.endswith(".Identity"):
        problem = f"{checkpoint.name} does more than project each token: {', '.join(heads)}"
        raise BadInput(problem, OTHER_WAYS)
    return heads[0]


def read(folder: Path) -> Weights:
    """Read the weights of a folder's .safetensors files, in float32, by canonical name.

    An adapter's file is left out. Raises BadInput if there is no file, one is damaged, or a weight
    occurs twice.
    """
    paths = [path for path in sorted(folder.glob("*.safetensors")) if path.name != ADAPTER_WEIGHTS]
    if not paths:
        advice = "Save it with save_pretrained. A .bin file is a pickle, which can run code."
        raise BadInput("the checkpoint has no .safetensors file", advice)
    weights: Weights = {}
    for path in paths:
        for name, tensor in _read_tensors(path):
            if name in weights:
                advice = "Keep only one set of .safetensors files in the checkpoint's folder."
                raise BadInput(f"{path.name} repeats the weight {name}", advice)
            weights[name] = tensor
    return weights


def with_adapter(weights: Weights, folder: Path) -> Weights:
    """Return the weights with the LoRA adapter in `folder` merged into them, in float32.

    Each product of LoRA factors is added to its weight, and whole weights in the adapter replace
    the base's. Raises BadInput if the adapter is not plain LoRA, lacks its alpha, or does
    not fit.
    """
    config = read_json(folder / ADAPTER_CONFIG)
    if config.get("peft_type") != "LORA" or any(map(config.get, UNSUPPORTED_LORA_OPTIONS)):
        raise BadInput("the adapter is not plain LoRA", "Merge it with peft, and export that.")
    if not isinstance(config.get("lora_alpha"), int | float):
        advice = "Restore the file, or add the value with which the adapter was trained."
        raise BadInput(f"the adapter's {ADAPTER_CONFIG} gives no number for lora_alpha", advice)
    tensors = dict(_read_tensors(folder / ADAPTER_WEIGHTS))
    merged = weights | {name: tensor for name, tensor in tensors.items() if ".lora_" not in name}
    factors = {name: tensor for name, tensor in tensors.items() if ".lora_" in name}
    for module in [name.removesuffix(".lora_A.weight") for name in factors]:
        if f"{module}.weight" in merged and f"{module}.lora_B.weight" in factors:
            down = factors.pop(f"{module}.lora_A.weight")
            up = factors.pop(f"{module}.lora_B.weight")
            change = (up.flatten(1) @ down.flatten(1)) * _lora_scale(config, module, len(down))
            base = merged[f"{module}.weight"]
            if change.numel() != base.numel():
                raise BadInput(f"the adapter does not fit {module}", "Name its base with --base.")
            merged[f"{module}.weight"] = base + change.reshape(base.shape)
    return merged | factors  # any that are left fail in `load`


def load(model: Any, weights: Weights) -> None:
    """Put the weights into a model. Raises BadInput for any missing, unused or misshapen one."""
    expected = {
        canonical_name(name): (name, tensor.shape) for name, tensor in model.state_dict().items()
    }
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
    state = {expected[name][0]: tensor for name, tensor in weights.items()}
    model.load_state_dict(state, assign=True)


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _names(folder: Path) -> list[str]:
    """Return the names of the weights in a folder's files, without reading the weights."""
    return [name for path in folder.glob("*.safetensors") for name in _open(path).offset_keys()]


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except (SafetensorError, FileNotFoundError) as error:
        advice = "Download or copy the file again."
        raise BadInput(f"{path.name} cannot be read ({error})", advice) from error


def _read_tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the canonical name and float32 tensor of each weight that retrieval needs."""
    tensors = _open(path)
    for name in tensors.offset_keys():
        if not NOT_NEEDED.search(name):
            yield canonical_name(name), tensors.get_tensor(name).to(torch.float32)


def _lora_scale(config: dict[str, Any], module: str, rank: int) -> float:
    """Return the factor for a module's LoRA product: alpha over the rank, or over its root."""
    alpha: float = config["lora_alpha"]
    for pattern, module_alpha in (config.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?{canonical_name(pattern)}", module):
            alpha = module_alpha
            break
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
