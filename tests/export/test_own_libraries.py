"""st: and mteb: with the real libraries, on tiny checkpoints."""

import io
import multiprocessing
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import sentence_transformers as st
import tiny
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask

from support import builders, results, texts
from support.command import ask, run
from vdrfreeze.models.libraries import process

TEXTS = {"a": "red barn in a field", "b": "blue sky", "c": "a green hill, far away"}
QUERIES = {"q1": "barn", "q2": "which hill is green"}
TEMPLATE = """{% for part in messages[0].content %}{% if part.type == 'image' %}<image>\
{% else %}Query: {{ part.text }}{% endif %}{% endfor %}"""
SILENCED = ("o_proj", "out_proj", "down_proj", "fc2", "Wo", "attn.proj", "position_embedding")


class Forked:
    """Runs the worker's script in a copy of this process, which has imported the libraries."""

    def __init__(self, command, stderr, cwd, env, **_):
        requests, replies = os.pipe(), os.pipe()

        def child():
            for source, target in ((requests[0], 0), (replies[1], 1), (stderr.fileno(), 2)):
                os.dup2(source, target)
            os.environ.update(env)
            runpy.run_path(command[1], run_name="__main__")

        self._child = multiprocessing.get_context("fork").Process(target=child)
        self._child.start()
        os.close(requests[0])
        os.close(replies[1])
        self.stdin, self.stdout = os.fdopen(requests[1], "wb"), os.fdopen(replies[0], "rb")
        self.kill = self._child.kill

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.join()
        self.stdin.close()
        self.stdout.close()


@pytest.fixture(autouse=True)
def forked(monkeypatch):
    monkeypatch.setattr(process, "subprocess", SimpleNamespace(Popen=Forked, PIPE=None))


def evaluate(model, *flags, code=0):
    arguments = ["eval", "bench", "--encoder", model, "--index=full", "--threads=1", *flags]
    return ask(*arguments) if code == 0 else run(*arguments, code=code).err


def text_benchmark():
    texts.beir(TEXTS, QUERIES, {"q1": "a", "q2": "c"})


def image_benchmark(query="x" * 30):
    """One page has a black square, right of the middle and near the top."""
    pages = {name: Image.new("RGB", (96, 64), "white") for name in ("marked", "blank")}
    pages["marked"].paste("black", (64, 16, 80, 32))
    for name, page in pages.items():
        page.save(file := io.BytesIO(), "PNG")
        builders.write("bench", {f"{name}.png": file.getvalue()})
    builders.write("bench", {"questions.csv": f"query,document,pages\n{query},marked.png,1\n"})
    return pages


def scores(result):
    return {
        (line["query"], page): score / 32767**2
        for line in results.lines(result, "rankings")
        for page, score in zip(line["pages"], line["scores"], strict=True)
    }


def library_scores(model):
    found = model.similarity(
        model.encode_query(list(QUERIES.values())), model.encode_document(list(TEXTS.values()))
    )
    pairs = {(q, p): float(found[i, j]) for i, q in enumerate(QUERIES) for j, p in enumerate(TEXTS)}
    return pytest.approx(pairs, abs=2e-3)


def save_bert(folder, architecture=hf.BertModel, **config):
    torch.manual_seed(0)
    model = architecture(hf.BertConfig(**tiny.TEXT, initializer_range=0.2, **config))
    return tiny.Tiny(model, tiny.tokenizer()).save(folder)


def late_interaction(folder):
    head = Dense(32, 16, False, torch.nn.Identity(), module_input_name="token_embeddings")
    modules = [MultiVectorMask(), Normalize(module_input_name="token_embeddings")]
    return st.MultiVectorEncoder(modules=[Transformer(folder), head, *modules], device="cpu")


def make_x_mean_black(model, processor):
    """Leave each patch to itself, and give the letter x the vector of a black one."""
    for name, parameter in model.named_parameters():
        if name.rpartition(".")[0].endswith(SILENCED):
            torch.nn.init.zeros_(parameter)
    (first_layer,) = (
        module
        for name, module in model.named_modules()
        if name.endswith(("language_model.layers.0", "text_model.layers.0"))
    )
    seen = []
    hook = first_layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    prompt = {"text": ["<image>"]} if isinstance(processor, hf.Idefics3Processor) else {}
    inputs = processor(images=[Image.new("RGB", (96, 64))], return_tensors="pt", **prompt)
    with torch.no_grad():
        model(**inputs)
        black = seen[0][inputs["input_ids"] == processor.image_token_id][0]
        model.get_input_embeddings().weight[processor.tokenizer.convert_tokens_to_ids("x")] = black
    hook.remove()


def save_tiled(folder):
    """A checkpoint in the library's own layout, whose chat template gives a query its prefix."""
    torch.manual_seed(0)
    processor = tiny.tiles(hf.Idefics3Processor, chat_template=TEMPLATE)
    built = tiny.Tiny(hf.Idefics3Model(tiny.idefics3()).eval(), processor)
    make_x_mean_black(*built)
    late_interaction(built.save("backbone")).save(folder, create_model_card=False)


@pytest.mark.parametrize("name", ["colpali-hf", "colqwen2-hf", "tiled"])
def test_the_heat_maps_peak_lies_on_the_matching_patch(name):
    pages = image_benchmark()
    if name == "tiled":
        save_tiled("model")
    else:
        built = tiny.build(name)
        make_x_mean_black(*built)
        built.save("model")
    result = evaluate("st:model", "--set=queries.prefix=Query: ")
    assert result["encoder"]["settings"]["prompts"]["query"].replace(" ", "").count("Query") == 1

    model = st.MultiVectorEncoder("model", device="cpu")
    model.processor.query_prefix = "Query: "
    expected = model.similarity(
        model.encode_query(["x" * 30]), model.encode_document([pages["marked"]])
    )
    (line,) = results.lines(result, "rankings")
    assert line["scores"][0] / 32767**2 == pytest.approx(float(expected), abs=5e-3)
    x, y = ask("explain", result["path"], "--query", line["query"])["indexes"][0]["hottest"]
    assert 64 / 96 <= x <= 80 / 96
    assert 16 / 64 <= y <= 32 / 64


def test_a_recipes_prefix_and_a_token_budget_reach_the_processor(hub):
    image_benchmark()
    built = tiny.build("colqwen2-hf")
    built.processor.query_prefix = "Question: "
    hub.repositories["vidore/colqwen2-v1.0"] = {
        path.name: path.read_bytes() for path in built.save(Path("model")).iterdir()
    }
    result = evaluate("st:vidore/colqwen2-v1.0", "--set=pages.most_tokens=6")
    settings = result["encoder"]["settings"]
    assert settings["prompts"]["query"].replace(" ", "").startswith("Query:")
    assert settings["pages.most_tokens"] == 6
    inputs = built.processor(images=[Image.new("RGB", (96, 64))])["input_ids"][0]
    others = sum(int(token) != built.processor.image_token_id for token in inputs)
    assert result["tasks"][0]["results"][0]["vectors"] == 2 * (6 + others)
    run("verify", result["path"], "--depth=encoder", "--threads=1")


def test_evies_attention_is_that_of_mtebs_wrapper(hub):
    from mteb.models.model_implementations.evie_models import _enable_bidirectional_attention

    text_benchmark()
    torch.manual_seed(0)
    config = tiny.qwen(hf.Qwen3_5Config, tiny.LINEAR | {"initializer_range": 0.2}, **tiny.TABLE)
    tiny.Tiny(hf.Qwen3_5Model(config), tiny.patches()).save("backbone")
    model = late_interaction("backbone")
    model.save("model", create_model_card=False)
    hub.repositories["tencent/EVIE-8B"] = {
        str(path.relative_to("model")): path.read_bytes() for path in Path("model").rglob("*.*")
    }
    causal = library_scores(model)
    _enable_bidirectional_attention(model[0].auto_model)
    found = scores(evaluate("st:tencent/EVIE-8B", "--set=reads=text", "--set=pages.most_tokens=99"))
    assert found == library_scores(model)
    assert found != causal


def test_an_adapter_runs_over_its_pinned_base(hub):
    text_benchmark()
    model = late_interaction(save_bert("base"))
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["value"], init_lora_weights=False))
    model.save("adapter", create_model_card=False)
    config = Path("adapter/adapter_config.json")
    config.write_text(config.read_text().replace('"base"', '"maker/base"'))
    hub.repositories["maker/base"] = {p.name: p.read_bytes() for p in Path("base").iterdir()}
    result = evaluate("st:adapter")
    assert scores(result) == library_scores(model)
    assert "@base/model.safetensors" in [pin["path"] for pin in result["encoder"]["files"]]


def test_a_single_vector_model_uses_its_prompts():
    text_benchmark()
    prompts = {"query": "query: ", "document": "passage: "}
    model = st.SentenceTransformer(save_bert("base"), prompts=prompts, device="cpu")
    model.save("model", create_model_card=False)
    result = evaluate("st:model")
    assert scores(result) == library_scores(model)
    assert result["encoder"]["settings"]["pages.prefix"] == "passage: "


def test_weights_that_the_library_would_invent_are_refused():
    text_benchmark()
    save_bert("model")
    assert "random projection" in evaluate("st:model", code=2)
    assert "random projection" in evaluate("st:model", "--set=layout=multi-vector", code=2)
    headless = ["--rerank=st:model", "--set=rerank:layout=cross-encoder"]
    assert "weights that the files lack" in evaluate("bm25", *headless, code=2)


def test_a_cross_encoder_reranks_as_its_library_does_by_name_and_exported():
    text_benchmark()
    save_bert("model", hf.BertForSequenceClassification, num_labels=1)
    run("encoder", "export", "model", "--out", "package")
    model = st.CrossEncoder("model", device="cpu")
    for name in ("st:model", "package"):
        every_page = ["--encoder=bm25", "--set=pages.terms=mteb", "--threads=1"]
        _, result = ask("eval", "bench", *every_page, "--rerank", name)["results"]
        for line in results.lines(result, "rankings"):
            ranked = model.rank(QUERIES[line["query"]], list(TEXTS.values()))
            assert line["pages"] == [list(TEXTS)[hit["corpus_id"]] for hit in ranked]
        run("verify", result["path"], "--depth=encoder", "--threads=1")


def test_an_mteb_wrapper_runs_from_the_pinned_files(hub):
    import mteb

    name = "google/siglip-base-patch16-224"
    pages = image_benchmark("a black square")
    model, processor = built = tiny.build("siglip")
    processor.tokenizer.model_max_length = 16
    hub.repositories[name] = {p.name: p.read_bytes() for p in built.save(Path("model")).iterdir()}
    result = evaluate(f"mteb:{name}")
    source = result["encoder"]["origin"]["sources"]["model"]
    assert source["revision"] == mteb.get_model_meta(name).revision
    inputs = processor(
        text=["a black square"], images=[*pages.values()], padding="max_length", return_tensors="pt"
    )
    with torch.no_grad():
        output = model(**inputs)
    cosines = (output.image_embeds @ output.text_embeds[0]).numpy()
    assert sorted(scores(result).values()) == pytest.approx(np.sort(cosines), abs=1e-3)
    wrong = run("eval", "bench", f"--encoder=mteb:{name}", "--set=arguments.device=cuda", code=3)
    assert "its wrapper has no argument device" in wrong.err


def serve_tiny_minilm(hub):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    st.SentenceTransformer(save_bert("base"), device="cpu").save("model", create_model_card=False)
    hub.repositories[name] = {
        str(path.relative_to("model")): path.read_bytes() for path in Path("model").rglob("*.*")
    }
    return name


def test_a_wrapper_with_a_vector_a_token_is_compressed_and_its_size_is_foreseen(hub, monkeypatch):
    import mteb

    def by_token(self, inputs, **_):
        texts = [text for batch in inputs for text in batch["text"]]
        return self.model.encode(texts, output_value="token_embeddings")

    name = serve_tiny_minilm(hub)
    monkeypatch.setattr(mteb.get_model_meta(name).loader, "encode", by_token)
    command = ["eval", f"--encoder=mteb:{name}", "--threads=1"]
    result = ask(*command, texts.beir(TEXTS, QUERIES, {"q1": "a"}))
    assert [score["index"] for score in result["tasks"][0]["results"]] == ["full", "hac:k=32"]

    pages = {f"p{number}": f"page {number}" for number in range(10)}
    plan = ask(*command, texts.beir(pages, QUERIES, {"q1": "p1"}), "--dry-run")
    one_vector_a_page = len(pages) * result["encoder"]["settings"]["width"] * 2
    assert plan["systems"][0]["forecast"]["vector_bytes"] > 100 * one_vector_a_page


def test_a_wrapper_gets_its_arguments_and_its_requirements_are_checked_first(hub):
    name = serve_tiny_minilm(hub)
    bench = texts.beir({"a": "red barn", "b": "blue sky"}, {"q": "red"})
    result = ask(
        "eval", bench, f"--encoder=mteb:{name}", "--set=arguments.embed_dim=8", "--threads=1"
    )
    assert result["encoder"]["settings"]["width"] == 8
    assert [score["index"] for score in result["tasks"][0]["results"]] == ["full"]

    hub.requests.clear()
    refused = run("eval", bench, "--encoder=mteb:vidore/colpali-v1.3", code=3)
    assert "needs torchvision" in refused.err and "pip install" in refused.err and not hub.requests


@pytest.mark.parametrize(
    ("rename", "evidence"),
    [
        (lambda key: key.replace("encoder.layer", "trunk.layer"), "not loaded: 4,"),
        (lambda key: key.replace("encoder.layer.1", "trunk.layer.1"), "not loaded: 2,"),
        (lambda key: None if "layer.1" in key else key, "left untrained: 2,"),
    ],
)
def test_an_adapter_that_was_not_loaded_whole_is_refused(rename, evidence):
    text_benchmark()
    model = st.SentenceTransformer(save_bert("base"), device="cpu")
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["value"], init_lora_weights=False))
    model.save("tuned", create_model_card=False)
    path = "tuned/adapter_model.safetensors"
    save_file({rename(k): one.clone() for k, one in load_file(path).items() if rename(k)}, path)
    assert evidence in evaluate("st:tuned", code=2)
    assert not Path("manifests").exists()


@pytest.mark.parametrize("similarity", ["dot", "euclidean", "manhattan"])
def test_another_similarity_is_refused_unless_it_ranks_as_the_cosine_does(similarity):
    text_benchmark()
    model = st.SentenceTransformer(save_bert("base"), similarity_fn_name=similarity, device="cpu")
    model.save("model", create_model_card=False)
    model.append(Normalize())
    model.save("unit", create_model_card=False)
    assert f"ranks by {similarity}" in evaluate("st:model", code=2)
    if similarity == "manhattan":
        assert "ranks by manhattan" in evaluate("st:unit", code=2)
        return
    theirs = model.similarity(model.encode([*QUERIES.values()]), model.encode([*TEXTS.values()]))
    expected = [[list(TEXTS)[page] for page in row.argsort(descending=True)] for row in theirs]
    for result in (evaluate("st:unit"), evaluate("st:model", "--set=similarity=cosine")):
        assert [line["pages"] for line in results.lines(result, "rankings")] == expected
        run("verify", result["path"], "--depth=encoder", "--threads=1")


def test_an_mteb_model_gets_each_tasks_own_instruction_and_counts_what_it_cuts(hub):
    import mteb

    name = "intfloat/multilingual-e5-large-instruct"
    model = st.SentenceTransformer(save_bert("base"), device="cpu")
    model.max_seq_length = 200
    model.save("model", create_model_card=False)
    hub.repositories[name] = {
        str(path.relative_to("model")): path.read_bytes() for path in Path("model").rglob("*.*")
    }
    pages = TEXTS | {"long": "x" * 300}
    tables = {
        "corpus": [{"_id": page, "text": text} for page, text in pages.items()],
        "queries": [{"_id": "q", "text": "barn"}],
        "qrels": [{"query-id": "q", "corpus-id": "a", "score": 1}],
    }
    hub.repositories["mteb/scifact"] = hub.repositories["mteb/arguana"] = {
        f"{role}/test-00000-of-00001.parquet": builders.parquet(rows)
        for role, rows in tables.items()
    }
    command = ["eval", "hub:mteb/scifact", "hub:mteb/arguana", f"--encoder=mteb:{name}"]
    command += ["--index=full", "--threads=1"]

    def found(result):
        for task in result["tasks"]:
            (line,) = results.lines(result | {"tasks": [task]}, "rankings")
            yield {p: s / 32767**2 for p, s in zip(line["pages"], line["scores"], strict=True)}

    def expected(task):
        instruction = mteb.get_task(task).metadata.prompt["query"]
        asked = model.encode("barn", prompt=f"Instruct: {instruction}\nQuery: ")
        cosines = model.similarity(asked, model.encode([*pages.values()]))[0].tolist()
        return pytest.approx(dict(zip(pages, cosines, strict=True)), abs=1e-3)

    outcome = run(*command, "--json")
    result = outcome.json
    assert list(found(result)) == [expected("SciFact"), expected("ArguAna")]
    assert next(found(result)) != expected("ArguAna")
    assert "MTEB's task ArguAna" in " ".join(outcome.err.split())
    lost = len(model.tokenizer(pages["long"]).input_ids) - 200
    (cut,) = [one for one in result["tasks"][0]["findings"] if one["kind"] == "cut-pages"]
    assert (cut["examples"], f" {lost} tokens" in cut["message"]) == (["long"], True)
    run("verify", result["path"], "--depth=encoder", "--threads=1")
    assert ask("rerun", result["path"], "--threads=1")["same_id"]
    hits = ask("search", result["path"], "barn", "--task=hub:mteb/arguana", "--threads=1")["hits"]
    assert {hit["page"]: hit["score"] for hit in hits} == expected("ArguAna")

    fixed = ask(*command, "--set=task=MSMARCO")
    assert list(found(fixed)) == [expected("MSMARCO")] * 2
    run("verify", fixed["path"], "--depth=encoder", "--threads=1")
