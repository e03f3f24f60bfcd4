"""Text models of the BERT kind, in each library's layout, against sentence-transformers."""

import json
import re
import string
from pathlib import Path

import numpy as np
import oracle
import pytest
import sentence_transformers as st
import tiny
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

from support import builders, results, texts
from support.command import ask, run
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.task import Word
from vdrfreeze.models.packages import families
from vdrfreeze.models.packages.cross_encoder import CrossEncoder
from vdrfreeze.models.running import Package, PageInput
from vdrfreeze.workspace.runtime.graph import CPU

MARKERS = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = [*MARKERS, *string.punctuation, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
SHAPE = tiny.SHAPE | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 66}
MODERN = {"local_attention": 8, "cls_token_id": 4, "sep_token_id": 5, "pad_token_id": 0}
PAGES = ["Tea,\nor coffee?", "", "Größe [SEP] 9 " * 30]


def save(model_class, config, folder="checkpoint"):
    torch.manual_seed(0)
    tiny.enlarged(model_class(config)).save_pretrained(folder)
    vocabulary = {token: number for number, token in enumerate(VOCABULARY)}
    hf.BertTokenizer(vocabulary, model_max_length=64).save_pretrained(folder)
    return folder


def write_json(path, **changes):
    path = Path("checkpoint", path)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def stanford_colbert():
    save(hf.BertModel, hf.BertConfig(**SHAPE))
    weights = {f"bert.{k}": v.clone() for k, v in load_file("checkpoint/model.safetensors").items()}
    save_file(weights | {"linear.weight": torch.randn(16, 32)}, "checkpoint/model.safetensors")
    write_json("config.json", architectures=["HF_ColBERT"])
    write_json("artifact.metadata", doc_maxlen=40, query_maxlen=20)
    return st.MultiVectorEncoder("checkpoint")


def pylate_colbert():
    config = hf.ModernBertConfig(**SHAPE, **MODERN, bos_token_id=4, eos_token_id=5)
    backbone = Transformer(save(hf.ModernBertModel, config, "base"))
    head = Dense(32, 16, bias=False, activation_function=torch.nn.Identity())
    st.SentenceTransformer(modules=[backbone, head]).save("checkpoint", create_model_card=False)
    write_json("1_Dense/config.json", module_input_name="token_embeddings")
    write_json("1_Dense/config.json", module_output_name="token_embeddings")
    write_json(
        "config_sentence_transformers.json",
        model_type="ColBERT",
        query_prefix="[unused0]",
        document_prefix="[unused1]",
        query_length=24,
        attend_to_expansion_tokens=True,
        skiplist_words=["?"],
    )
    return st.MultiVectorEncoder("checkpoint")


def bi_encoder(config, pooling="mean", **options):
    backbone = Transformer(save(hf.AutoModel.from_config, config, "base"), max_seq_length=48)
    modules = [backbone, Pooling(32, pooling), Dense(32, 16)]
    prompts = {"query": "query: ", "document": "passage: "}
    model = st.SentenceTransformer(modules=modules, prompts=prompts, **options)
    model.save("checkpoint", create_model_card=False)
    return model


MODELS = {
    "stanford": stanford_colbert,
    "pylate": pylate_colbert,
    "mpnet": lambda: bi_encoder(hf.MPNetConfig(**SHAPE)),
    "xlm-roberta": lambda: bi_encoder(hf.XLMRobertaConfig(**SHAPE), "cls"),
    "distilbert": lambda: bi_encoder(hf.DistilBertConfig(**SHAPE, hidden_dim=48), "max"),
}


def provided(text):
    return PageInput("", PageText(source="provided", text=text))


@pytest.mark.parametrize("name", MODELS)
def test_vectors_are_those_of_sentence_transformers(name):
    model = MODELS[name]()
    (parity,) = ask("encoder", "export", "checkpoint", "--out", "package")["checks"]
    assert parity["detail"].endswith("against sentence-transformers")
    ours = oracle.start(Path("package"))
    found = ours.encode_pages([ours.prepare(provided(page)) for page in PAGES])
    found += ours.encode_queries(oracle.QUERIES)
    expected = [*map(model.encode_document, PAGES), *map(model.encode_query, oracle.QUERIES)]
    for one, theirs in zip(found, expected, strict=True):
        assert oracle.least_cosine(one, np.atleast_2d(np.asarray(theirs))) > 0.99999


def test_a_colbert_keeps_positions_and_is_evaluated_and_verified():
    stanford_colbert()
    run("encoder", "export", "checkpoint", "--out", "package", "--float16")
    ours = oracle.start(Path("package"))
    text = PageText.of_words("layer", [Word("ab,", 0, 0.5), Word("c", 0.01, 0.5)])
    (page,) = ours.encode_pages([ours.prepare(PageInput("", text))])
    # [CLS], the marker, a, ##b, c and [SEP]. The comma is dropped.
    np.testing.assert_equal(page.positions[:, 0], [np.nan, np.nan, 0, 0, 0.01, np.nan])

    command = ["eval", builders.documents(), "--encoder", "package", "--index=full"]
    run("verify", ask(*command)["path"], "--depth=encoder")
    assert "model's limit of 66" in run(*command, "--set=pages.most_tokens=67", code=2).err


@pytest.mark.parametrize("config", [hf.ElectraConfig, hf.RobertaConfig])
def test_a_cross_encoder_scores_as_sentence_transformers_does(config):
    save(hf.AutoModelForSequenceClassification.from_config, config(**SHAPE, num_labels=1))
    run("encoder", "export", "checkpoint", "--out", "package")
    pairs = [(query, page) for query in oracle.QUERIES for page in PAGES]
    ours = CrossEncoder(Package(families.find("package")[0], Path("package"), CPU))
    expected = st.CrossEncoder("checkpoint").predict(pairs)
    assert ours.score(pairs) == pytest.approx(expected, abs=1e-5)
    assert np.ptp(expected) > 1e-2

    checks = ask("encoder", "check", "package")["checks"]
    assert [check["status"] for check in checks] == ["passed"] * 4


def without_a_weight():
    bi_encoder(hf.BertConfig(**SHAPE))
    weights = {k: v.clone() for k, v in load_file("checkpoint/model.safetensors").items()}
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, "checkpoint/model.safetensors")


def classifier(**config):
    save(hf.BertForSequenceClassification, hf.BertConfig(**SHAPE, **config))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (without_a_weight, "missing encoder.layer.1.output.dense.weight"),
        (lambda: classifier(num_labels=3), "classifier with 3 labels"),
        (lambda: classifier(sbert_ce_default_activation_function="torch.seed"), "torch.seed"),
        (lambda: bi_encoder(hf.BertConfig(**SHAPE), similarity_fn_name="dot"), "lengths"),
    ],
)
def test_a_model_that_would_rank_otherwise_is_refused(make, cause):
    make()
    assert cause in run("encoder", "export", "checkpoint", "--out", "package", code=2).err
    assert not Path("package").exists()


def reranker():
    classifier(num_labels=1)
    return st.CrossEncoder("checkpoint")


@pytest.mark.parametrize("make", [stanford_colbert, MODELS["xlm-roberta"], reranker])
def test_a_long_page_is_read_in_the_same_windows_exported_and_by_name(make):
    """A letter is a token. The page's halves share the word that windows overlap in."""
    model = make()
    shared = {stanford_colbert: "", reranker: "wwwwww"}.get(make, "wwww")
    length = 40 if make is reranker else 24
    start, end = (" ".join([word] * (length // 4)) for word in ("abcd", "mnop"))
    page = " ".join(filter(None, (start, shared, end)))
    halves = [f"{start} {shared}".strip(), f"{shared} {end}".strip()]
    texts.beir({"long": page}, {"q": "mnop"})
    run("encoder", "export", "checkpoint", "--out", "package")

    def theirs(parts, name):
        if make is reranker:
            logits = {"activation_fn": torch.nn.Identity()} if name != "package" else {}
            return max(model.predict([("mnop", part) for part in parts], **logits))
        pages = model.encode_document(parts)
        if make is stanford_colbert:
            pages = [np.concatenate(pages)]
        return float(model.similarity(model.encode_query(["mnop"]), pages).max())

    for name in ("package", "st:checkpoint"):
        for windows, parts in (("all", halves), (1, [page])):
            if make is reranker:
                flags = [
                    "--encoder=bm25",
                    "--rerank",
                    name,
                    f"--set=rerank:pages.windows={windows}",
                ]
            else:
                flags = ["--encoder", name, "--index=full", f"--set=pages.windows={windows}"]
            output = ask("eval", "bench", "--threads=1", *flags)
            result = output.get("results", [output])[-1]
            (score,) = results.lines(result, "rankings")[0]["scores"]
            unit = 10**9 if make is reranker else 32767**2
            assert score / unit == pytest.approx(theirs(parts, name), abs=1e-3)
            kinds = [finding["kind"] for finding in result["tasks"][0]["findings"]]
            assert ("cut-pages" in kinds) == (windows == 1)


def test_the_tokens_of_a_later_window_keep_their_words_positions():
    stanford_colbert()
    run("encoder", "export", "checkpoint", "--out", "package", "--set=pages.windows=all")
    ours = oracle.start(Path("package"))
    text = PageText.of_words("layer", [Word("a", n / 100, 0.5) for n in range(100)])
    (page,) = ours.encode_pages([ours.prepare(PageInput("", text))])
    across = page.positions[:, 0]
    assert across[~np.isnan(across)] == pytest.approx(np.arange(100) / 100)


def test_an_export_takes_the_prefixes_that_a_known_model_lacks():
    model = st.SentenceTransformer(save(hf.BertModel, hf.BertConfig(**SHAPE), "base"))
    model.save("e5-small-v2", create_model_card=False)
    recipe = ask("encoder", "export", "e5-small-v2", "--out", "package")["recipe"]
    assert (recipe["query_prefix"], recipe["page_prefix"]) == ("query: ", "passage: ")
    ours = oracle.start(Path("package"))
    (page,) = ours.encode_pages([ours.prepare(provided("tea"))])
    assert oracle.least_cosine(page, model.encode(["passage: tea"])) > 0.99999


def test_an_int8_package_is_a_system_of_its_own_that_verifies():
    stanford_colbert()
    run("encoder", "export", "checkpoint", "--out", "exact")
    checks = ask("encoder", "export", "checkpoint", "--out", "small", "--int8")["checks"]
    assert 0.95 < float(re.search(r"cosine ([\d.]+)", checks[-1]["detail"])[1]) < 0.999999
    exact, small = (
        ask("eval", builders.documents(), "--encoder", one) for one in ("exact", "small")
    )
    assert small["encoder"]["name"] == exact["encoder"]["name"] + "-int8"
    assert small["encoder"]["settings"]["precision"] == "int8"
    run("verify", small["path"], "--depth=encoder")
