"""--rerank, through the stand-in library: the order, the cache, bundles, and forgeries."""

import json
from pathlib import Path

import numpy as np
import pytest

import vdrfreeze
from support import builders, library, results, stand_in, texts, toy
from support.command import ask, run

TEXTS = {
    "a": "red barn, red door, red roof and a red barn owl",
    "b": "a red barn",
    "c": "the barn",
    "d": "blue sky above the red hills of the far south",
    "e": "sky",
    "f": "sky",
}
QUERIES = {"q1": "red barn", "q2": "blue sky"}
QRELS = {"q1": {"a": 1}, "q2": {"d": 1}}


@pytest.fixture
def python():
    texts.beir(TEXTS, QUERIES, {"q1": "a", "q2": "d"}, "texts")
    builders.write("model", library.reranker_files())
    return library.interpreter()


def rerank(python, *flags, top=3):
    model = ["--rerank=st:model", "--top", top, "--python", python]
    every_page = "--set=bm25:pages.terms=mteb"
    return ask("eval", "texts", "--encoder=bm25", every_page, *model, *flags)["results"]


def expected_order(parent, top):
    query = QUERIES[parent["query"]]
    best = parent["pages"][:top]
    best.sort(key=lambda page: (stand_in.relevance(query, TEXTS[page]), page), reverse=True)
    return best + parent["pages"][top:]


def test_the_top_is_reranked_and_the_rest_keep_their_order(python):
    parent, reranked = rerank(python, "--protocol=standard", "--protocol=mteb")
    before = results.lines(parent, "rankings")
    after = results.lines(reranked, "rankings")
    assert [line["pages"] for line in after] == [expected_order(line, 3) for line in before]
    assert all(new["pages"] != old["pages"] for new, old in zip(after, before, strict=True))
    logit = stand_in.relevance("red barn", TEXTS[after[0]["pages"][0]])
    assert after[0]["scores"][0] == round(float(np.float32(logit)) * 10**9)
    ranks = {line["query"]: {p: -n for n, p in enumerate(line["pages"])} for line in after}
    assert results.metrics(reranked) == results.expected_metrics(ranks, QRELS)
    assert [one["result_id"] for one in reranked["parents"]] == [parent["result_id"]]
    assert reranked["run"]["computed"]["reranking"] == 5  # e and f have one text
    shown = run("verify", reranked["path"], "--depth=encoder", "--python", python).out
    assert "12 pairs were scored again, 12 to the bit" in shown

    deeper = vdrfreeze.evaluate(
        "texts", "bm25", rerank="st:model", top=4, python=python, settings=["pages.terms=mteb"]
    )
    assert deeper["results"][1]["run"]["computed"]["reranking"] == 2
    assert deeper["results"][1]["encoder"]["id"] != reranked["encoder"]["id"]


@pytest.mark.slow
def test_search_reranks_a_new_query(python):
    parent, reranked = rerank(python)
    first = [hit["page"] for hit in ask("search", parent["path"], "barn red")["hits"]]
    hits = ask("search", reranked["path"], "barn red", "--python", python)["hits"]
    relevance = {page: stand_in.relevance("barn red", TEXTS[page]) for page in first[:3]}
    assert {hit["page"]: hit["score"] for hit in hits[:3]} == pytest.approx(relevance, abs=1e-5)
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
    assert [hit["page"] for hit in hits[3:]] == first[3:]


@pytest.mark.slow
def test_an_experiment_reranks_a_fusion_and_its_bundle_verifies_elsewhere(python, key, new_home):
    builders.write("dense", library.model_files(modality="text"))
    Path("trial.toml").write_text("""version = 1
benchmarks = ["./texts"]
systems.bm25 = { encoder = "bm25" }
systems.dense = { encoder = "st:dense", indexes = ["full"] }
systems.hybrid = { fuse = ["bm25", "dense"] }
systems.best = { rerank = "hybrid", model = "st:model", top = 4 }
""")
    *_, hybrid, best = ask("run", "trial.toml", "--python", python, "--key", key)["results"]
    expected = [expected_order(line, 4) for line in results.lines(hybrid, "rankings")]
    assert [line["pages"] for line in results.lines(best, "rankings")] == expected
    run("store", "gc")
    run("pack", best["path"], "--vectors", "--out", "bundle.tar.zst")
    new_home()
    run("verify", "bundle.tar.zst", "--depth=encoder", "--python", python, "--key", f"{key}.pub")


@pytest.mark.slow
def test_a_reranker_may_read_pixels(python, encoder):
    builders.write("seeing", library.reranker_files(modality="image"))
    flags = ["--encoder", encoder, "--rerank=st:seeing", "--python", python]
    _, reranked = ask("eval", builders.documents(), *flags)["results"]
    keys = {f"{key[0]}.pdf#page={key[1]}": key for key in ("a1", "a2", "a3", "b1", "b2")}
    seen = {page: toy.colours(key).transpose(2, 0, 1).ravel() for page, key in keys.items()}
    expected = sorted(keys, key=lambda page: -stand_in.letters("red barn") @ seen[page])
    assert results.lines(reranked, "rankings")[0]["pages"] == expected
    run("verify", reranked["path"], "--depth=encoder", "--python", python)


@pytest.mark.slow
def test_a_rerankers_own_code_needs_the_flag_under_verify_too(python):
    config = {"architectures": ["BertForSequenceClassification"], "auto_map": {"AutoModel": "a.B"}}
    builders.write("model", {"config.json": json.dumps(config)})
    _, reranked = rerank(python, "--trust-remote-code")
    started = library.starts(python)
    shown = run("verify", reranked["path"], "--depth=encoder", "--python", python, code=3).out
    assert "--trust-remote-code" in shown
    assert library.starts(python) == started


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--top=3"], "Add --rerank"),
        (["--rerank=st:model", "--top=101"], "from 1 to 100"),
        (["--rerank=st:encoder"], "cannot score pairs"),
        (["--rerank=text-minilm"], "cannot score pairs"),
        (["--rerank=bm25"], "cannot score pairs"),
    ],
)
def test_bad_flags_are_refused_before_any_work(python, flags, message):
    builders.write("encoder", library.model_files())
    assert message in run("eval", "texts", "--encoder=bm25", *flags, code=2).err
    assert not Path("manifests").exists()


def swap(first, second):
    def change(lines):
        pages = lines[0]["pages"]
        pages[first], pages[second] = pages[second], pages[first]

    return change


def as_float(lines):
    lines[0]["scores"][0] += 0.5


def cut_short(lines):
    del lines[0]["pages"][-1], lines[0]["scores"][-1]


def test_forgeries_fail(python, key):
    _, honest = rerank(python, "--key", key)
    saved = {path: path.read_bytes() for path in Path(honest["path"]).iterdir()}

    def forged(change, depth, code):
        for path, data in saved.items():
            path.write_bytes(data)
        forger = results.Forger(honest["path"], key)
        forger.rewrite("rankings", change)
        forger.mend_metrics()
        forger.sign()
        flags = ["--depth", depth, "--python", python, "--key", f"{key}.pub"]
        return run("verify", honest["path"], *flags, code=code).out

    for change in (swap(0, 3), swap(3, 4), as_float, cut_short):
        assert "parent" in forged(change, "metrics", 1)
    forged(swap(0, 2), "scores", 0)  # the pair scores are the signer's word until the model runs
    assert "not this reranker's" in forged(swap(0, 2), "encoder", 1)
