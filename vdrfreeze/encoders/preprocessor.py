"""A family's settings, as a Hugging Face `preprocessor_config.json` gives them."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from vdrfreeze.errors import BadInput

Config = dict[str, Any]
ALWAYS = {"do_resize": True, "do_rescale": True, "do_normalize": True, "rescale_factor": 1 / 255}


def settings(family: str, config: Config, name: object) -> Config:
    """Errors call the file `name`."""
    advice = "Use the model through the Python API, which takes any preprocessing."
    for key, usual in ALWAYS.items():
        if config.get(key) not in (None, usual):
            raise BadInput(f"{name} sets {key} to {config[key]}, which {family} cannot do", advice)
    resample = config.get("resample", 1 if family == "idefics3" else 3)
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


def _square(config: Config) -> Config:
    if config["size"]["height"] != config["size"]["width"]:
        raise ValueError("the size is not square")
    return {"side": config["size"]["height"]}


def _tiles(config: Config) -> Config:
    return {
        "long_side": config["size"]["longest_edge"],
        "tile": config.get("max_image_size", {}).get("longest_edge", 512),
        "split": config.get("do_image_splitting", True),
    }


def _patches(config: Config) -> Config:
    size, area = config.get("size") or {}, (config["patch_size"] * config["merge_size"]) ** 2
    least, most = (
        config.get(key) or size.get(key) or size[newer]
        for key, newer in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge"))
    )
    return {
        "patch": config["patch_size"],
        "merge": config["merge_size"],
        "frames": config["temporal_patch_size"],
        "least_tokens": least / area if least % area else least // area,
        "most_tokens": most / area if most % area else most // area,
    }


GEOMETRY: dict[str, Callable[[Config], Config]] = {
    "siglip": _square,
    "paligemma": _square,
    "idefics3": _tiles,
    "qwen-vl": _patches,
}
