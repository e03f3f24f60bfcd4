"""Every family: export, and parity with the makers' libraries."""

import sys
from pathlib import Path

import numpy as np
import onnx
import oracle
import peak_memory
import peft
import pytest
import tiny
import torch
import transformers as hf
from oracle import assert_agrees, noise
from safetensors.torch import load_file, save_file

from support import builders
from support.command import ask, run
from vdrfreeze.formats.encoder import QuerySettings
from vdrfreeze.models.export import vision
from vdrfreeze.models.export.architectures import ARCHITECTURES

EVALUATED = ("siglip", "colqwen2.5")  # one of each kind, since an evaluation takes seconds
SAME_PROCESSOR = ("colidefics3", "colpali-hf", "colqwen2-hf")


def export(name, *options):
    made = tiny.build(name)
    made.save("checkpoint")
    if name.startswith("colqwen") and not name.endswith("hf"):
        # The stand-in processor saved transformers' own prefix.
        options = (*options, "--set", "queries.prefix=", "--attention=causal")
    return made, run("encoder", "export", "checkpoint", "--out", "package", "--json", *options)


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_export_and_parity(name):
    made, exported = export(name)
    (parity,) = exported.json["checks"]
    assert parity["status"] == "passed"
    if isinstance(made.processor, hf.ColQwen2Processor) and not name.endswith("hf"):
        assert_names_its_reference(exported)
    else:
        library = "transformers" if name.endswith(("hf", "siglip")) else "colpali-engine"
        assert parity["detail"].endswith(f"against {library}")
    assert_agrees("package", *made)
    checks = ask("encoder", "check", "package")["checks"]
    assert [check["status"] for check in checks] == ["passed"] * 4

    if name in SAME_PROCESSOR:
        assert_preprocesses_to_the_bit(made.processor)
    if name in ("colqwen2.5", "colqwen3") and sys.platform == "linux":
        # Scores for every pair of 12,288 patches would take 600 MB a head, 16 times those of 3,072.
        small, large = (peak_memory.measure("package/vision.onnx", n) for n in (768, 3072))
        assert large < min(6 * small, 200e6)
    if name in EVALUATED:
        indexes = ["--index=full", "--index=hac:k=4"]
        result = ask("eval", builders.documents(), "--encoder", "package", *indexes)
        full, compressed = result["tasks"][0]["results"]
        assert compressed["vectors"] == (5 if name == "siglip" else 20) <= full["vectors"]


def assert_names_its_reference(exported):
    """colpali-engine cannot load a Qwen's processor without torchvision, and the export says so."""
    is_makers = exported.json["checks"][0]["detail"].endswith("against colpali-engine")
    assert is_makers != ("colpali-engine cannot run checkpoint here" in exported.err)


def assert_preprocesses_to_the_bit(processor):
    ours = oracle.start(Path("package"))
    for size in np.random.default_rng(1).integers(5, 400, (40, 2)):
        prompt, theirs = ours.prepare(noise(*size)), processor.process_images([noise(*size)])
        assert prompt.ids.tolist() == theirs["input_ids"][0].tolist()
        assert np.array_equal(prompt.pixels["pixel_values"].ravel(), theirs["pixel_values"].ravel())


@pytest.mark.parametrize("name", ["siglip", "colmodernvbert", "colqwen2.5", "colqwen3.5"])
def test_float16(name):
    made, exported = export(name, "--float16")
    assert [check["status"] for check in exported.json["checks"]] == ["passed"] * 2
    assert_agrees("package", *made, cosine=0.99)
    weights = onnx.load("package/vision.onnx").graph.initializer
    assert {one.data_type for one in weights if len(one.dims) > 1} == {onnx.TensorProto.FLOAT16}


def test_a_model_that_would_overflow_float16_is_refused():
    """Its weights all fit, and a later norm hides the large numbers from a check in float32."""
    made = tiny.build("colidefics3")
    feed_forward = made.model.model.text_model.layers[0].mlp
    for layer in (feed_forward.gate_proj, feed_forward.up_proj):
        layer.weight.data *= 300
    made.save("checkpoint")
    refusal = run("encoder", "export", "checkpoint", "--out", "package", "--float16", code=1).err
    assert "layers.0.mlp.down_proj reaches" in refusal
    assert "without --float16" in refusal
    assert not Path("package").exists()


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
        tiny.publish(hub, f"acme/{name}", name)

    exported = ask("encoder", "export", "acme/adapter", "--out", "package")
    assert exported["checks"][0]["detail"].endswith("against colpali-engine")
    origin = exported["encoder"]["origin"]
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


def test_a_prompt_that_is_not_the_makers_is_caught(monkeypatch):
    wrong = ARCHITECTURES["idefics3"]._replace(queries=QuerySettings("Q: "))
    monkeypatch.setitem(ARCHITECTURES, "idefics3", wrong)
    tiny.build("colidefics3").save("checkpoint")
    refusal = run("encoder", "export", "checkpoint", "--out", "package", code=1).err
    assert "probe query 1 differs" in refusal


def test_a_graph_that_differs_from_pytorch_is_not_kept(monkeypatch):
    monkeypatch.setattr(vision.Patches, "_windows", lambda *_: None)
    tiny.build("colqwen2.5").save("checkpoint")
    assert (
        "a tall page differs"
        in run("encoder", "export", "checkpoint", "--out", "package", code=1).err
    )
    assert not Path("package").exists()
