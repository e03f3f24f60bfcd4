"""Loads a visual checkpoint with the library of those who made it, as the reference for parity.

That library goes from an image or a text to vectors by itself. So it can show a wrong prompt,
resizing or weight, which a reference fed by our own preprocessing cannot.
"""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image

from vdrfreeze.models.export import weights
from vdrfreeze.models.export.checkpoint import Checkpoint
from vdrfreeze.models.export.reference import set_attention
from vdrfreeze.models.recipes import Recipe

# By config.json's model_type: the library, and its classes for the model and the processor.
CLASSES = {
    "siglip": ("transformers", "SiglipModel", "AutoProcessor"),
    "colpali": ("transformers", "ColPaliForRetrieval", "ColPaliProcessor"),
    "colqwen2": ("transformers", "ColQwen2ForRetrieval", "ColQwen2Processor"),
    "colmodernvbert": ("transformers", "ColModernVBertForRetrieval", "ColModernVBertProcessor"),
    "idefics3": ("colpali-engine", "ColIdefics3", "ColIdefics3Processor"),
    "modernvbert": ("colpali-engine", "ColModernVBert", "ColModernVBertProcessor"),
    "paligemma": ("colpali-engine", "ColPali", "ColPaliProcessor"),
    "qwen2_vl": ("colpali-engine", "ColQwen2", "ColQwen2Processor"),
    "qwen2_5_vl": ("colpali-engine", "ColQwen2_5", "ColQwen2_5_Processor"),
    "qwen3_vl": ("colpali-engine", "ColQwen3", "ColQwen3Processor"),
    "qwen3_5": ("colpali-engine", "ColQwen3_5", "ColQwen3_5Processor"),
}
MODULES = {"transformers": "transformers", "colpali-engine": "colpali_engine.models"}
SENTENCE_TRANSFORMERS = "sentence-transformers"


class Reference(NamedTuple):
    """Holds a loaded model, and how it turns one page or query into (tokens, width) vectors."""

    model: Any
    encode_page: Callable[[Image.Image], Any]
    encode_query: Callable[[str], Any]


def library_of(checkpoint: Checkpoint) -> str:
    """Name the library that saved the checkpoint."""
    if weights.separate_head(checkpoint):
        return SENTENCE_TRANSFORMERS
    return CLASSES[checkpoint.config["model_type"]][0]


def load(checkpoint: Checkpoint, recipe: Recipe) -> Reference:
    """Load the checkpoint with its library, in float32, and apply the recipe as MTEB would.

    No code from the checkpoint is run. Raises whatever the library does, if it is not installed
    or cannot load every weight.
    """
    if library_of(checkpoint) == SENTENCE_TRANSFORMERS:
        return _load_sentence_transformers(checkpoint, recipe)
    library, model_class, processor_class = CLASSES[checkpoint.config["model_type"]]
    classes = import_module(MODULES[library])
    model = _load_model(getattr(classes, model_class), checkpoint)
    set_attention(model, recipe.attention)
    folder = checkpoint.require("tokenizer.json").parent
    processor = getattr(classes, processor_class).from_pretrained(folder, trust_remote_code=False)
    _set_up_images(processor, recipe)
    if model_class == "SiglipModel":
        return _siglip(model, processor)
    if recipe.query_prefix is not None:
        processor.query_prefix = recipe.query_prefix

    def run(inputs: Any) -> Any:
        inputs.pop("labels", None)
        output = model(**inputs)
        return getattr(output, "embeddings", output)[0]

    return Reference(
        model,
        lambda page: run(processor.process_images([page])),
        lambda query: run(processor.process_queries([query])),
    )


def _load_model(model_class: Any, checkpoint: Checkpoint) -> Any:
    model, report = model_class.from_pretrained(
        checkpoint.base, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it would leave {missing[0]} random")
    if checkpoint.adapter:
        import peft

        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")
            model = peft.PeftModel.from_pretrained(model, checkpoint.adapter)
    return model.eval()


def _load_sentence_transformers(checkpoint: Checkpoint, recipe: Recipe) -> Reference:
    from sentence_transformers import MultiVectorEncoder

    if checkpoint.adapter:
        raise ValueError("it would download the adapter's base by itself")
    model = MultiVectorEncoder(
        str(checkpoint.base),
        device="cpu",
        local_files_only=True,
        model_kwargs={"dtype": torch.float32, "use_safetensors": True},
    )
    set_attention(model, recipe.attention)
    _set_up_images(model.processor, recipe)
    return Reference(model, model.encode_document, model.encode_query)


def _set_up_images(processor: Any, recipe: Recipe) -> None:
    """Apply the recipe's budget, and resize with Pillow as we do: torchvision rounds otherwise."""
    name = type(processor.image_processor).__name__.removesuffix("Pil") + "Pil"
    images = getattr(transformers, name).from_dict(processor.image_processor.to_dict())
    if recipe.visual_tokens and hasattr(images, "merge_size"):
        token_area = (images.patch_size * images.merge_size) ** 2
        images.size["longest_edge"] = recipe.visual_tokens * token_area
    processor.image_processor = images


def _siglip(model: Any, processor: Any) -> Reference:
    length = model.config.text_config.max_position_embeddings

    def encode_page(page: Image.Image) -> Any:
        pixels = processor.image_processor(page, return_tensors="pt").pixel_values
        return model.vision_model(pixels).pooler_output

    def encode_query(query: str) -> Any:
        padding = {"padding": "max_length", "max_length": length, "truncation": True}
        ids = processor.tokenizer([query], return_tensors="pt", **padding).input_ids
        return model.text_model(ids).pooler_output

    return Reference(model, encode_page, encode_query)
