"""Translates a Hugging Face `preprocessor_config.json` into a family's [pages] settings."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from vdrfreeze.errors import BadInput

Config = dict[str, Any]
REQUIRED_VALUES = {
    "do_resize": True,
    "do_rescale": True,
    "do_normalize": True,
    "rescale_factor": 1 / 255,
}


def settings(family: str, config: Config, name: object) -> Config:
    """Return the [pages] settings with which `family` preprocesses images as `config` says.

    Raises BadInput, which calls the file `name`, if a setting is missing or asks for preprocessing
    that the family cannot do.
    """
    advice = "Use the model through the Python API, which takes any preprocessing."
    for key, required in REQUIRED_VALUES.items():
        if config.get(key) not in (None, required):
            raise BadInput(f"{name} sets {key} to {config[key]}, which {family} cannot do", advice)
    default_filter = Image.Resampling.LANCZOS if family == "idefics3" else Image.Resampling.BICUBIC
    resample = config.get("resample", default_filter)
    try:
        return {
            "resample": Image.Resampling(resample).name.lower(),
            "mean": config["image_mean"],
            "std": config["image_std"],
            **GEOMETRY[family](config),
        }
    except (KeyError, TypeError, ValueError) as error:
        problem = f"{name} lacks or misstates a setting that {family} needs: {error}"
        raise BadInput(problem, advice) from error


def _square_geometry(config: Config) -> Config:
    if config["size"]["height"] != config["size"]["width"]:
        raise ValueError("the size is not square")
    return {"side": config["size"]["height"]}


def _tile_geometry(config: Config) -> Config:
    return {
        "long_side": config["size"]["longest_edge"],
        "tile": config.get("max_image_size", {}).get("longest_edge", 512),
        "split": config.get("do_image_splitting", True),
    }


def _patch_geometry(config: Config) -> Config:
    token_area = (config["patch_size"] * config["merge_size"]) ** 2
    min_pixels = _pixel_limit(config, "min_pixels", "shortest_edge")
    max_pixels = _pixel_limit(config, "max_pixels", "longest_edge")
    return {
        "patch": config["patch_size"],
        "merge": config["merge_size"],
        "frames": config["temporal_patch_size"],
        "least_tokens": _in_tokens(min_pixels, token_area),
        "most_tokens": _in_tokens(max_pixels, token_area),
    }


def _pixel_limit(config: Config, key: str, newer_key: str) -> Any:
    """Read a limit on a page's area, which versions of transformers save under different keys."""
    size = config.get("size") or {}
    return config.get(key) or size.get(key) or size[newer_key]


def _in_tokens(pixels: int, token_area: int) -> float:
    """Convert an area to tokens. A whole number stays an int, since settings are stored."""
    return pixels / token_area if pixels % token_area else pixels // token_area


GEOMETRY: dict[str, Callable[[Config], Config]] = {
    "siglip": _square_geometry,
    "paligemma": _square_geometry,
    "idefics3": _tile_geometry,
    "qwen-vl": _patch_geometry,
}
