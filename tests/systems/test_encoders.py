"""Encoder packages: their identity, their checks, and the published single-graph models."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from support import builders, toy
from support.command import ask, run
from vdrfreeze.formats import vectors
from vdrfreeze.models import checking
from vdrfreeze.models.packages import families
from vdrfreeze.models.running import Package
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.runtime.graph import CPU

ZERO = "zero = Constant<value_float = 0.0>()\n"
FLAT = "flat = Flatten(pixel_values)\n"
BROKEN = {
    "pixels may be ignored": FLAT + ZERO + "none = Mul(flat, zero)\nout = Exp(none)",
    "has NaN": FLAT + ZERO + "none = Mul(flat, zero)\nout = Div(none, none)",
    "batch invariance": FLAT + "axis = Constant<value_int = 0>()\nout = CumSum(flat, axis)",
}


def computed(result):
    return tuple(result["run"]["computed"][f"encoding_{kind}"] for kind in ("pages", "queries"))


def start(folder):
    return families.start(Package(families.find(str(folder))[0], Path(folder), CPU))


def test_a_new_prefix_changes_the_id_encodes_only_queries_and_is_applied_once(encoder):
    command = ["eval", builders.documents(), "--encoder", encoder]
    plain, prefixed = ask(*command), ask(*command, "--set", "queries.prefix=Q: ")
    assert plain["encoder"]["id"] != prefixed["encoder"]["id"]
    assert computed(prefixed) == (0, 3)
    questions = builders.QUESTIONS.replace("\n", "\nQ: ").removesuffix("Q: ")
    by_hand = ask("eval", builders.documents("typed", questions), "--encoder", encoder)
    digests = [result["tasks"][0]["results"][0]["digests"] for result in (prefixed, by_hand)]
    assert digests[0] == digests[1]


@pytest.mark.parametrize("name", ["tokenizer.json", "text.onnx_data"])
def test_every_file_is_part_of_the_id(encoder, name):
    before = ask("encoder", "check", encoder)["id"]
    data = (encoder / name).read_bytes()
    (encoder / name).write_bytes(
        data.replace(b"\n", b" ", 1) if "json" in name else b"\1" + data[1:]
    )
    assert ask("encoder", "check", encoder)["id"] != before


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_graph_fails_before_the_pool_is_encoded(cause):
    package = toy.write_package(Path("broken"), vision=BROKEN[cause])
    assert cause in run("encoder", "check", package, code=1).out
    assert cause in run("eval", builders.documents(), "--encoder", package, code=1).err
    assert not Path("manifests").exists()
    assert not any(b.read_bytes().startswith(b"ARROW") for b in Path("home").glob("*/blobs/*/*"))


def test_nan_for_one_page_names_it_and_is_never_cached():
    """The logarithm of (value + 1) is finite for all but pure black."""
    graph = FLAT + "one = Constant<value_float = 1.0>()\nup = Add(flat, one)\nout = Log(up)"
    package = toy.write_package(Path("toy"), vision=graph)
    Image.new("RGB", (2, 2)).save(builders.documents() / "black.png")
    for _ in range(2):
        assert "page black.png has NaN" in run("eval", "bench", "--encoder", package, code=1).err


def test_an_encoder_that_misses_its_probe_vectors_fails(encoder):
    outputs = checking.probe(start(encoder), "pixels").alone
    (encoder / "probes.arrow").write_bytes(vectors.encode_shard([*map(fixed.quantize, outputs)]))
    spec = (encoder / "encoder.toml").read_text()
    spec += next("probes." + line for line in spec.splitlines() if line.startswith("pages"))
    (encoder / "encoder.toml").write_text(spec)
    run("eval", builders.documents(), "--encoder", encoder, "--set", "queries.prefix=Q: ")

    negated = toy.graph("float[N,3,2,2] pixel_values", FLAT + "out = Neg(flat)")
    onnx.save(negated, encoder / "vision.onnx")
    assert "probe vectors: probe page 1" in run("eval", "bench", "--encoder", encoder, code=1).err


@pytest.mark.parametrize(
    "name", [pytest.param("ocr-minilm", marks=pytest.mark.slow), "text-minilm"]
)
def test_the_text_baselines_pass_every_check(minilm, name):
    assert [c["status"] for c in ask("encoder", "check", name)["checks"]] == ["passed"] * 4


@pytest.mark.parametrize("setting", ["prefix=x", "pages.sides=3", "pages.side=0", "queries.x=1"])
def test_a_bad_setting_is_refused(encoder, setting):
    run("eval", builders.documents(), "--encoder", encoder, "--set", setting, code=2)


def test_export_without_its_extra_says_how_to_install_it():
    assert "--extra export" in run("encoder", "export", "a/b", "--out", "x", code=3).err


def published(graph_name, pixels, preprocessor):
    """Qdrant's files. A token's vector is a wave of its id, and of its page's mean pixel."""
    axes = ", ".join(map(str, range(1, pixels.count(",") + 1)))
    graph = toy.graph(
        f"int64[N,L] input_ids, int64[N,L] attention_mask, {pixels} pixel_values",
        f"""last = Constant<value_ints = [2]>()
            within = Constant<value_ints = [{axes}]>()
            column = Constant<value_ints = [-1, 1, 1]>()
            waves = Constant<value_floats = {[n / 7 for n in range(1, 129)]}>()
            wide = Cast<to = 1>(pixel_values)
            mean = ReduceMean(wide, within)
            shade = Reshape(mean, column)
            ids = Cast<to = 1>(input_ids)
            tall = Unsqueeze(ids, last)
            both = Add(tall, shade)
            angles = Mul(both, waves)
            out = Sin(angles)""",
        "float[N,L,128]",
    )
    letters = {letter: n for n, letter in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    tokenizer = Tokenizer(models.BPE(letters, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.add_special_tokens(["<image>", "<pad>", "<s>", "<end_of_utterance>"])
    shades = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    return {
        graph_name: graph.SerializeToString(),
        "model.onnx_data": b"weights",
        "tokenizer.json": tokenizer.to_str().encode(),
        "preprocessor_config.json": json.dumps(preprocessor | shades).encode(),
    }


PUBLISHED = {
    "colpali": (
        "Qdrant/colpali-v1.3-fp16",
        ("model.onnx", "float16[N,3,448,448]", {"size": {"height": 448, "width": 448}}),
        1024,
    ),
    "colmodernvbert": (
        "Qdrant/colmodernvbert",
        ("model_v2.onnx", "float[M,T,3,512,512]", {"size": {"longest_edge": 1024}}),
        5 * 64,
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_is_pinned_on_its_first_fetch(hub, new_home, name):
    repository, shape, image_tokens = PUBLISHED[name]
    hub.repositories[repository] = published(*shape)
    command = ["eval", builders.documents(), "--encoder", name, "--index", "hac:k=2000"]
    assert "--locked forbids" in run(*command, "--locked", code=3).err
    first = run(*command, "--json")
    assert "no hashes were known" in first.err
    assert first.json["tasks"][0]["results"][0]["vectors"] == 5 * image_tokens
    pins = tomllib.loads(Path(f"lockfiles/encoders/{name}/encoder.toml").read_text())["files"]
    assert pins["model"]["source"]["revision"] == "ab" * 20

    new_home()
    hub.repositories[repository]["tokenizer.json"] += b" "
    assert "tokenizer.json does not match its pin" in run(*command, "--locked", code=1).err


def test_tiles_are_placed_on_one_grid_and_the_prompt_is_context():
    files = published(*PUBLISHED["colmodernvbert"][1])
    files["encoder.toml"] = families.built_in()["colmodernvbert"].read_text()
    prompt = start(builders.write("package", files)).prepare(Image.new("RGB", (1000, 400)))
    places = prompt.positions[prompt.is_image]
    assert len(places) == 3 * 64 < len(prompt.ids)
    corners = [(0, 0), (7 / 15, 1), (8 / 15, 0), (1, 1), (0, 0), (1, 1)]
    assert np.allclose(places[[0, 63, 64, 127, 128, 191]], corners)
