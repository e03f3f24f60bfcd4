"""Exports a visual model: one of the ColPali family, or SigLIP.

A package's settings come from the architecture's defaults, then from what the checkpoint has saved,
and last from its published recipe.
"""

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from vdrfreeze import files, limits
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec, QuerySettings
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.models.export.architectures import ARCHITECTURES
from vdrfreeze.models.export.checkpoint import Checkpoint
from vdrfreeze.models.export.reference import Retriever
from vdrfreeze.models.export.templates import Templates
from vdrfreeze.models.packages import preprocessor, tokenizer
from vdrfreeze.models.recipes import Recipe


def spec(
    checkpoint: Checkpoint, retriever: Retriever, recipe: Recipe, prompts: Templates | None
) -> EncoderSpec:
    """Describe the package. `prompts` are those that sentence-transformers renders, if it does."""
    architecture = ARCHITECTURES[checkpoint.config["model_type"]]
    family = architecture.family
    pages = _page_settings(checkpoint, retriever, recipe)
    queries = _query_settings(checkpoint, retriever, recipe)
    if prompts:
        pages["prompt"] = prompts.page
        queries = QuerySettings(prompts.query_prefix, prompts.query_suffix)
    head_widths = checkpoint.config.get("head_dims") or []  # as EVIE saves them
    widths = recipe.trained_widths or convert(head_widths, list[int], "head_dims", "")
    graphs = ("vision", "text" if family == "siglip" else "language")
    return EncoderSpec(
        version=1,
        name=checkpoint.package_name,
        family=family,
        width=retriever.width,
        files={"tokenizer": EncoderFile("tokenizer.json")}
        | {role: EncoderFile(f"{role}.onnx") for role in graphs},
        description=f"{architecture.title}, exported from {checkpoint.name}",
        trained_widths=sorted(width for width in widths if width < retriever.width),
        pages=pages,
        queries=queries,
    )


def write_tokenizer(checkpoint: Checkpoint, folder: Path, prompts_are_whole: bool) -> None:
    """Copy the tokenizer into `folder`. It adds no markers to prompts that spell out their own."""
    path = checkpoint.require("tokenizer.json")
    tokenizer.load(path)  # which refuses a damaged file
    document = json.loads(limits.read_file(path, limits.TABLE_BYTES))
    if prompts_are_whole:
        document["post_processor"] = None
    files.write(folder / "tokenizer.json", json.dumps(document, ensure_ascii=False).encode())


def _page_settings(checkpoint: Checkpoint, retriever: Retriever, recipe: Recipe) -> dict[str, Any]:
    architecture = ARCHITECTURES[checkpoint.config["model_type"]]
    family = architecture.family
    images = _image_processor(checkpoint)
    pages = preprocessor.settings(family, images, f"{checkpoint.name}'s processor")
    pages |= architecture.pages
    if family == "paligemma":
        vision = retriever.config.vision_config
        pages["tokens"] = (vision.image_size // vision.patch_size) ** 2
    elif family == "idefics3":
        pages["tokens"] = retriever.vlm.image_seq_len
    elif family == "qwen-vl" and recipe.visual_tokens:
        pages["most_tokens"] = recipe.visual_tokens
    # transformers' processors save their prompts.
    if prompt := checkpoint.settings("processor_config.json").get("visual_prompt_prefix"):
        pages["prompt"] = f"<image><bos>{prompt}\n" if family == "paligemma" else prompt
    return pages


def _query_settings(checkpoint: Checkpoint, retriever: Retriever, recipe: Recipe) -> QuerySettings:
    architecture = ARCHITECTURES[checkpoint.config["model_type"]]
    queries = architecture.queries
    if architecture.family == "siglip":
        length = retriever.config.text_config.max_position_embeddings
        return replace(queries, length=length, pad_id=_pad_id(checkpoint))
    if recipe.query_prefix is None:
        return queries
    opening = "<bos>" if architecture.family == "paligemma" else ""
    return replace(queries, prefix=opening + recipe.query_prefix)


def _image_processor(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the settings of the checkpoint's image processor, the adapter's first.

    transformers 5 saves them inside processor_config.json, and earlier versions in
    preprocessor_config.json.
    """
    for folder in filter(None, (checkpoint.adapter, checkpoint.base)):
        combined = folder / "processor_config.json"
        if combined.is_file():
            nested = read_json(combined).get("image_processor")
            if isinstance(nested, dict):
                return nested
        if (folder / "preprocessor_config.json").is_file():
            break
    return read_json(checkpoint.require("preprocessor_config.json"))


def _pad_id(checkpoint: Checkpoint) -> int:
    """Return the id of the token with which SigLIP pads a query, or 0 if it is unknown."""
    token = read_json(checkpoint.require("tokenizer_config.json")).get("pad_token", "</s>")
    loaded = tokenizer.load(checkpoint.require("tokenizer.json"))
    return loaded.token_to_id(token["content"] if isinstance(token, dict) else token) or 0
