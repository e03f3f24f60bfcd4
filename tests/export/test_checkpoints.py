"""An export runs a checkpoint as its makers do: by its recipe, its config or its layout."""

import json
from pathlib import Path

import oracle
import pytest
import tiny
import torch
import transformers as hf
from mteb.models.model_implementations.evie_models import EvieWrapper
from sentence_transformers import MultiVectorEncoder
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask

from support.colpali import engine
from support.command import ask, run
from vdrfreeze.models import recipes

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}: {% for part in message.content %}"
    "{{ '<image>Read it.' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}"
    "{{ '<eos><eos>' if task == 'query' else '<end_of_utterance>' }}"
)


def change_json(path, **changes):
    changed = json.loads(Path(path).read_text()) | changes
    Path(path).write_text(json.dumps({k: v for k, v in changed.items() if v is not None}))


def save_evie(**config):
    """EVIE's config.json is Qwen3.5's with `dim` and `head_dims`. It is silent on attention."""
    made = tiny.build("colqwen3.5")
    made.save("evie")
    change_json("evie/config.json", dim=128, head_dims=[32, 64, 128], **config)
    change_json("evie/processor_config.json", query_prefix=None)
    return made


def mtebs_evie(monkeypatch, processor):
    """Load it with MTEB's wrapper. Its own processor needs torchvision, so a twin stands in."""
    monkeypatch.setattr(engine.ColQwen3_5Processor, "from_pretrained", lambda *_, **__: processor)
    return EvieWrapper("evie", device="cpu").model


def test_evie_by_name_is_bidirectional_as_in_mteb(hub, monkeypatch):
    causal, processor = save_evie()
    tiny.publish(hub, "tencent/EVIE-8B", "evie")
    assert ask("encoder", "export", "tencent/EVIE-8B", "--out", "package")["recipe"] == {
        "page_prefix": "",
        "published": True,
        "revision": recipes.find("tencent/EVIE-8B").revision,
        "attention": "bidirectional",
        "query_prefix": "",
        "page_tokens": 1024,
        "trained_widths": [32, 64],
    }
    processor.image_processor.size["longest_edge"] = 1024 * 64
    oracle.assert_agrees("package", mtebs_evie(monkeypatch, processor), processor, cosine=0.9999)
    with pytest.raises(AssertionError):
        oracle.assert_agrees("package", causal, processor, cosine=0.9)


@pytest.mark.parametrize(
    ("config", "options"), [({"is_causal": False}, []), ({}, ["--attention=bidirectional"])]
)
def test_attention_comes_from_the_config_or_the_user(monkeypatch, config, options):
    _, processor = save_evie(**config)
    assert "bidirectional" in run("encoder", "export", "evie", "--out", "package", *options).out
    oracle.assert_agrees("package", mtebs_evie(monkeypatch, processor), processor, cosine=0.9999)


def test_a_classic_checkpoint_gets_its_query_prefix(hub):
    made = tiny.build("colidefics3")
    tiny.publish(hub, "vidore/colSmol-256M", made.save("checkpoint"))
    printed = run("encoder", "export", "vidore/colSmol-256M", "--out", "package").out
    assert "the published one" in printed
    assert '"Query: "' in printed
    made.processor.query_prefix = "Query: "
    oracle.assert_agrees("package", *made)


@pytest.mark.parametrize(
    ("config", "modules", "cause"),
    [
        ({"model_type": "colqwen3"}, [], "is a colqwen3 model"),
        ({"model_type": ["bert"]}, [], "cannot be exported"),
        ({"model_type": "qwen3_5"}, [], "--attention causal or --attention bidirectional"),
        ({"model_type": "bert"}, [], "does not say how its tokens become vectors"),
        ({"model_type": "bert"}, [{"type": "custom.Pooling"}], "the module custom.Pooling"),
        ({"model_type": "bert"}, [{"type": "pylate.Dense", "path": "../x"}], "the folder '../x'"),
        ({"model_type": "bert"}, [{"path": 1}], "damaged modules.json"),
    ],
)
def test_a_checkpoint_is_refused_before_its_weights_are_downloaded(hub, config, modules, cause):
    hub.repositories["acme/model"] = {
        "config.json": json.dumps(config).encode(),
        "modules.json": json.dumps(modules).encode(),
        "tokenizer.json": b"{}",
        "model.safetensors": b"many gigabytes",
    }
    assert cause in run("encoder", "export", "acme/model", "--out", "package", code=2).err
    assert "config.json" in hub.downloads
    assert "model.safetensors" not in hub.downloads


def save_in_modules():
    """Save a visual model as sentence-transformers does: the head in 1_Dense, and a template."""
    torch.manual_seed(0)
    tiny.enlarged(hf.Idefics3Model(tiny.idefics3())).save_pretrained("base")
    tiny.tiles(hf.Idefics3Processor, chat_template=TEMPLATE).save_pretrained("base")
    on_tokens = {"module_input_name": "token_embeddings"}
    head = Dense(32, 24, activation_function=torch.nn.Identity(), **on_tokens)
    modules = [Transformer("base"), head, Normalize(**on_tokens), MultiVectorMask()]
    model = MultiVectorEncoder(modules=modules, prompts={"query": "Find it.", "document": "Page."})
    model.save("checkpoint", create_model_card=False)
    return model


def test_sentence_transformers_layout_brings_its_head_and_prompts(hub):
    model = save_in_modules()
    tiny.publish(hub, "acme/model", "checkpoint")
    exported = ask("encoder", "export", "acme/model", "--out", "package")
    assert exported["checks"][0]["detail"].endswith("against sentence-transformers")
    assert "Find it." in exported["recipe"]["query_prefix"]
    ours, page = oracle.start(Path("package")), oracle.noise(120, 170)
    (found,) = ours.encode_pages([ours.prepare(page)])
    assert oracle.least_cosine(found, model.encode_document(page).numpy()) > 0.9999
    for query, found in zip(oracle.QUERIES, ours.encode_queries(oracle.QUERIES), strict=True):
        assert oracle.least_cosine(found, model.encode_query(query).numpy()) > 0.9999


def test_prompts_that_only_sentence_transformers_knows_are_not_guessed(monkeypatch):
    def fail(*_, **__):
        raise ImportError("it requires torchvision")

    save_in_modules()
    monkeypatch.setattr(MultiVectorEncoder, "__init__", fail)
    refusal = run("encoder", "export", "checkpoint", "--out", "package", code=3).err
    assert "it requires torchvision" in refusal
