"""Vectors from the libraries' own processors and models, and from our package, side by side."""

from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image

from vdrfreeze.models.packages import families
from vdrfreeze.models.running import Package
from vdrfreeze.workspace.runtime.graph import CPU

SIZES = [(120, 170), (333, 61), (40, 40), (9, 700)]
QUERIES = ["tea", "Wie hoch war der Umsatz im Jahr 2023, und wer hat ihn geprüft?"]


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    )


def assert_agrees(folder, model, processor, cosine=0.99999):
    """Ours are in one padded batch, and theirs are alone."""
    ours, images = start(Path(folder)), [noise(*size) for size in SIZES]
    pages = ours.encode_pages([ours.prepare(image) for image in images])
    for image, found in zip(images, pages, strict=True):
        assert least_cosine(found, embed_page(model, processor, image)) > cosine
    for text, found in zip(QUERIES, ours.encode_queries(QUERIES), strict=True):
        assert least_cosine(found, embed_query(model, processor, text)) > cosine


def start(folder):
    spec, _ = families.find(str(folder))
    return families.start(Package(spec, folder, CPU))


def embed_page(model, processor, image):
    if isinstance(model, hf.SiglipModel):
        inputs = processor.image_processor(image, return_tensors="pt")
        return _run(lambda **given: model.vision_model(**given).pooler_output[None], inputs)
    inputs = dict(processor.process_images([image]))
    inputs.pop("labels", None)
    if "image_grid_thw" in inputs and not isinstance(model, hf.ColQwen2ForRetrieval):
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == model.config.image_token_id).long()
    return _run(model, inputs)


def embed_query(model, processor, text):
    if isinstance(model, hf.SiglipModel):
        padding = {"padding": "max_length", "max_length": 64, "truncation": True}
        inputs = {
            "input_ids": processor.tokenizer([text], return_tensors="pt", **padding).input_ids
        }
        return _run(lambda **given: model.text_model(**given).pooler_output[None], inputs)
    if type(model).__module__.startswith("colpali_engine.models.qwen"):
        inputs = processor.tokenizer([text + "<|endoftext|>" * 10], return_tensors="pt")
    else:
        inputs = processor.process_queries([text])
    if type(model).__name__ == "ColPali":  # without these, the mask depends on the batch
        inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    return _run(model, inputs)


def least_cosine(ours, theirs):
    assert ours.vectors.shape == theirs.shape
    a, b = (
        x / np.linalg.norm(x, axis=1, keepdims=True)
        for x in (ours.vectors.astype(float), theirs.astype(float))
    )
    return (a * b).sum(axis=1).min()


def _run(model, inputs):
    with torch.no_grad():
        output = model(**inputs)
    return getattr(output, "embeddings", output)[0].numpy()
