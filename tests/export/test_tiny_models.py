"""Every family: export, parity with the makers' libraries, and eval."""

from pathlib import Path

import numpy as np
import oracle
import peft
import pytest
import tiny
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from support import builders
from support.command import ask, run
from vdrfreeze.onnx_export import vision

SIZES = [(120, 170), (333, 61), (40, 40), (9, 700)]
QUERIES = ["tea", "Wie hoch war der Umsatz im Jahr 2023, und wer hat ihn geprüft?"]


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    )


def assert_agrees(folder, model, processor, cosine=0.99999):
    """Ours are in one padded batch, and theirs are alone."""
    ours, images = oracle.start(Path(folder)), [noise(*size) for size in SIZES]
    pages = ours.encode_pages([ours.prepare(image) for image in images])
    for image, found in zip(images, pages, strict=True):
        assert oracle.least_cosine(found, oracle.embed_page(model, processor, image)) > cosine
    for text, found in zip(QUERIES, ours.encode_queries(QUERIES), strict=True):
        assert oracle.least_cosine(found, oracle.embed_query(model, processor, text)) > cosine


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_export_parity_and_eval(name):
    made = tiny.build(name)
    made.save("checkpoint")
    if name.startswith("colqwen") and not name.endswith("hf"):
        settings = ["--set", "queries.prefix="]  # the stand-in processor saved transformers' own
    else:
        settings = []
    if name == "colqwen3.5":
        settings.append("--attention=causal")
    exported = ask("encoder", "export", "checkpoint", "--out", "package", *settings)
    assert exported["checks"][0]["status"] == "passed"
    assert_agrees("package", *made)

    checks = ask("encoder", "check", "package")["checks"]
    assert [check["status"] for check in checks] == ["passed"] * 4
    result = ask(
        "eval", builders.documents(), "--encoder", "package", "--index=full", "--index=hac:k=4"
    )
    full, compressed = result["tasks"][0]["results"]
    assert compressed["vectors"] == (5 if name == "siglip" else 20) <= full["vectors"]


@pytest.mark.parametrize("name", ["colidefics3", "colpali-hf", "colqwen2-hf"])
def test_preprocessing_is_the_processors_to_the_bit(name):
    made = tiny.build(name)
    run("encoder", "export", made.save("checkpoint"), "--out", "package")
    ours = oracle.start(Path("package"))
    for size in np.random.default_rng(1).integers(5, 400, (40, 2)):
        prompt, theirs = ours.prepare(noise(*size)), made.processor.process_images([noise(*size)])
        assert prompt.ids.tolist() == theirs["input_ids"][0].tolist()
        assert np.array_equal(prompt.pixels["pixel_values"].ravel(), theirs["pixel_values"].ravel())


@pytest.mark.parametrize("name", ["siglip", "colmodernvbert", "colpali", "colqwen3.5"])
def test_float16(name):
    made = tiny.build(name)
    made.save("checkpoint")
    settings = ["--set", "queries.prefix=", "--attention=causal"] * name.startswith("colqwen")
    run("encoder", "export", "checkpoint", "--out", "half", "--float16", *settings)
    assert_agrees("half", *made, cosine=0.99)
    run("encoder", "export", "checkpoint", "--out", "whole", *settings)
    half, whole = (Path(folder, "vision.onnx_data").stat().st_size for folder in ("half", "whole"))
    assert half < 0.6 * whole


@pytest.mark.parametrize("options", [{}, {"use_rslora": True, "alpha_pattern": {"v_proj": 3}}])
def test_an_adapter_from_the_hub_is_merged_into_its_base(hub, options):
    model, processor = made = tiny.build("colidefics3")
    made.save("base")
    targets = ["q_proj", "v_proj", "down_proj", "linear"]
    config = peft.LoraConfig(
        r=4, lora_alpha=8, target_modules=targets, init_lora_weights=False, **options
    )
    adapted = peft.get_peft_model(model, config).eval()
    adapted.peft_config["default"].base_model_name_or_path = "acme/base"
    adapted.save_pretrained("adapter", save_embedding_layers=False)
    for name in ("base", "adapter"):
        hub.repositories[f"acme/{name}"] = {p.name: p.read_bytes() for p in Path(name).iterdir()}

    origin = ask("encoder", "export", "acme/adapter", "--out", "package")["encoder"]["origin"]
    assert (origin["model"]["hub"], origin["base"]["revision"]) == ("acme/adapter", "ab" * 20)
    assert_agrees("package", adapted, processor)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: weights.pop("linear.weight"), "missing projection.weight"),
        (lambda weights: weights.update({"model.gate": torch.ones(2)}), "not used gate"),
    ],
)
def test_a_weight_that_was_not_loaded_is_an_error(change, cause):
    tiny.build("colidefics3").save("checkpoint")
    change(weights := load_file("checkpoint/model.safetensors"))
    save_file({name: w.clone() for name, w in weights.items()}, "checkpoint/model.safetensors")
    assert cause in run("encoder", "export", "checkpoint", "--out", "package", code=2).err
    assert {path.name for path in Path().iterdir()} == {"checkpoint", "home"}


def test_a_graph_that_differs_from_pytorch_is_not_kept(monkeypatch):
    monkeypatch.setattr(vision.Patches, "_windows", lambda *_: None)
    tiny.build("colqwen2.5").save("checkpoint")
    assert (
        "a tall page differs"
        in run("encoder", "export", "checkpoint", "--out", "package", code=1).err
    )
    assert not Path("package").exists()
