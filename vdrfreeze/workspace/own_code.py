"""Finds whatever in a model's files would make its library run code that is not the library's.

The files may be a stranger's, so a name that a library would import or call must be on a short
list. Two more guards stand behind this one. Without --trust-remote-code the library is not shown
the files that `is_code` names, and the worker refuses pickles and a model's own modules.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Any

CODE = re.compile(r".*\.(py[cdw]?|so|dll|dylib|zip|egg|bin|pth?|pkl|pickle|ckpt)", re.I | re.S)
PICKLED_WEIGHTS = re.compile(r"(pytorch|adapter)_model.*\.bin", re.I)
MODULE = re.compile(
    r"pylate\.models\.Dense\.Dense|sentence_transformers\.(\w+\.)*(Transformer|CLIPModel|Router"
    r"|StaticEmbedding|(WeightedLayer|HierarchicalToken)?Pooling|Dense|Dropout|LayerNorm|Normalize"
    r"|MultiVectorMask|LogitScore)"
)
ACTIVATION = re.compile(r"\w+|torch\.nn\.(modules\.\w+\.)?[A-Z]\w*")
ATTENTION = re.compile(r"\w+")  # anything else names a kernel's repository
NOTHING = re.compile(r"(?!)")
# What each key may say, in any configuration file and at any depth.
ALLOWED = {
    "auto_map": NOTHING,
    "activation_function": ACTIVATION,
    "activation_fn": ACTIVATION,
    "sbert_ce_default_activation_function": ACTIVATION,
    "attn_implementation": ATTENTION,
    "_attn_implementation": ATTENTION,
    "tokenizer_class": re.compile(rf"\w+|{MODULE.pattern}"),
    "parent_library": re.compile(r"(transformers|colpali_engine)\.models\.[\w.]+"),
    "megatron_core": re.compile(r"megatron\.core"),
    "tokenizer_name_or_path": NOTHING,
    "gguf_file": NOTHING,
    "use_kernels": re.compile("False"),
    "weights_only": re.compile("True"),
    "types": MODULE,  # of a router
}
METHOD = re.compile(r"forward|get_\w+_features")


def is_code(path: str) -> bool:
    """Say whether a file could be imported or unpickled."""
    return bool(CODE.fullmatch(path))


def reasons(paths: list[str], configs: Mapping[str, Any]) -> list[str]:
    """Say what needs --trust-remote-code in a model with these files and parsed configurations."""
    found = [
        f"{path} is a pickle"
        for path in paths
        if PICKLED_WEIGHTS.fullmatch(PureWindowsPath(path).name)
    ]
    for path, config in configs.items():
        for keys, value in _leaves(config):
            if not _is_allowed(PureWindowsPath(path).name.lower(), keys, value):
                found.append(f"{path} names {value} as its {'.'.join(keys)}")
    return found


def activations(configs: Mapping[str, Any]) -> list[str]:
    """Return the activations that are not layers. sentence-transformers would call any of torch."""
    return [
        value
        for keys, value in _leaves(dict(configs))
        if ACTIVATION in map(ALLOWED.get, keys) and not ACTIVATION.fullmatch(value)
    ]


def code_repositories(configs: Mapping[str, Any]) -> list[str]:
    """Return the other repositories whose code a model names, as in ORG/NAME--module.Class."""
    references = [
        value
        for config in configs.values()
        for keys, value in _leaves(config)
        if "auto_map" in keys and "--" in value
    ]
    return sorted({reference.partition("--")[0] for reference in references})


def _is_allowed(file_name: str, keys: tuple[str, ...], value: str) -> bool:
    patterns = [ALLOWED[key] for key in keys if key in ALLOWED]
    if file_name == "modules.json" and "type" in keys:
        patterns.append(MODULE)
    if "modality_config" in keys and "method" in keys:
        patterns.append(METHOD)
    return all(pattern.fullmatch(value) for pattern in patterns)


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each value but null in parsed JSON, as text, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(member, (*keys, key))
    elif isinstance(value, list):
        for member in value:
            yield from _leaves(member, keys)
    elif value is not None:
        yield keys, str(value)
