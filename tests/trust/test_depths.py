"""A dishonest signer with a trusted key, and the depth at which each lie is caught."""

import json
import shutil
from pathlib import Path

import pytest
from scipy.stats import hypergeom

import vdrfreeze
from support import builders
from support.command import ask
from support.results import Forger
from support.toy import Mine
from vdrfreeze import version
from vdrfreeze.choices import DEPTHS
from vdrfreeze.models.packages.siglip import SiglipEncoder
from vdrfreeze.reproduce.encoder import bound
from vdrfreeze.reproduce.encoder.sample import PageSample
from vdrfreeze.retrieval import exhaustive_search


def evaluate(encoder, *options):
    signing = ["--key", "key", "--out", "result"]
    return ask("eval", builders.documents(), "--encoder", encoder, *signing, *options)


@pytest.fixture
def result(encoder, key):
    return evaluate(encoder, "--index", "full")


def verify(*options, code):
    """Return the first level that did not pass, and the whole verdict as text."""
    command = ["verify", "result", "--key", "key.pub", "--depth", "encoder", *options]
    (verdict,) = ask(*command, code=code)["results"]
    stops = [level["depth"] for level in verdict["levels"] if level["status"] != "passed"]
    return next(iter(stops), None), json.dumps(verdict)


def forge(**changes):
    forger = Forger("result", "key")
    for kind, change in changes.items():
        forger.rewrite(kind, change)
    forger.mend_metrics()
    forger.sign()


def test_an_honest_result_passes_every_level_and_leaves_the_store_as_it_was(encoder, key):
    Path("fixes.csv").write_text("query-id,corpus-id,score\n0,b.pdf#page=1,2\n")
    options = ["--protocol=standard", "--protocol=vidore-legacy", "--variant=within-document"]
    evaluate(
        encoder,
        *options,
        "--corrections=fixes.csv",
        "--index=full:bits=1/8",
        "--index=hac:d=8",
        "--dpi=100",
    )
    before = set(Path("home/store").glob("blobs/*/*"))
    stop, verdict = verify("--sample", 2, "--seed", 7, code=0)
    assert stop is None
    sample = json.loads(verdict)["sample"]
    assert sample["exact"] == sample["encoded"] > 2
    assert {(*task["queries"], task["signed"] - task["fresh"]) for task in sample["tasks"]} == {
        (3, 3, 0)
    }
    assert set(Path("home/store").glob("blobs/*/*")) == before


def test_an_edited_metric_is_caught_at_metrics(result):
    forger = Forger("result", "key")
    forger.claims["tasks"][0]["results"][0]["metrics"]["ndcg@10"] = 0.99
    forger.sign()
    assert verify(code=1)[0] == "metrics"


def test_edited_judgments_are_caught_at_inputs(result):
    forge(judgments=lambda lines: lines[0]["grades"].append(["b.pdf#page=1", 1]))
    stop, verdict = verify(code=1)
    assert (stop, "query 0's judgments" in verdict) == ("inputs", True)


def test_a_shrunken_pool_is_caught_at_inputs(result):
    def drop(lines):
        for line in lines:
            del line["scores"][place := line["pages"].index("b.pdf#page=1")], line["pages"][place]

    forge(pool=lambda lines: lines.pop(3), rankings=drop)
    stop, verdict = verify(code=1)
    assert (stop, "page b.pdf#page=1 was left out" in verdict) == ("inputs", True)


def test_a_document_that_was_left_out_is_caught_against_a_copy(result):
    shutil.copy("bench/a.pdf", "bench/distractors.pdf")
    assert "distractors.pdf is left out" in verify("--from", "bench", code=1)[1]


def test_an_edited_ranking_is_caught_at_scores(result):
    forge(rankings=lambda lines: lines[0]["pages"].reverse())
    stop, verdict = verify(code=1)
    assert (stop, "query 0's ranking" in verdict) == ("scores", True)


def test_swapped_vectors_are_caught_at_encoder(encoder, key, monkeypatch):
    """The lie is in the signer's own cache too, and `verify` runs on that very store."""
    honest = SiglipEncoder.prepare
    with monkeypatch.context() as patch:
        patch.setattr(SiglipEncoder, "prepare", lambda self, page: honest(self, page.rotate(90)))
        evaluate(encoder)
    stop, verdict = verify(code=1)
    assert (stop, "page a.pdf#page=1 differs" in verdict) == ("encoder", True)


def test_a_cached_search_is_not_trusted(encoder, key, monkeypatch):
    honest = exhaustive_search.search

    def reversed_scan(*arguments):
        return [best._replace(rows=best.rows[::-1]) for best in honest(*arguments)]

    with monkeypatch.context() as patch:
        patch.setattr(exhaustive_search, "search", reversed_scan)
        evaluate(encoder)
    assert verify(code=1)[0] == "scores"


def test_what_cannot_be_reached_exits_3_and_is_never_shown_as_passed(result, new_home):
    new_home()
    stop, verdict = verify(code=3)
    assert (stop, "a.pdf" in verdict, "b.pdf" in verdict) == ("inputs", True, True)
    assert verify("--from", "bench", code=3)[0] == "scores"


def test_changed_data_and_a_changed_encoder_file_are_named(result, encoder):
    (encoder / "tokenizer.json").write_text((encoder / "tokenizer.json").read_text() + " ")
    stop, verdict = verify("--from", encoder, code=1)
    assert (stop, "tokenizer.json is changed data" in verdict) == ("encoder", True)
    Path("bench/b.pdf").write_bytes(Path("bench/a.pdf").read_bytes())
    assert "b.pdf is changed data" in verify("--from", "bench", code=1)[1]


def test_renderer_drift_is_told_from_a_false_claim(result, monkeypatch):
    forge(pool=lambda lines: lines[0].update(pixels="0" * 64))
    assert "the same renderer and files give other pixels" in verify(code=1)[1]
    installed = version.installed
    monkeypatch.setattr(version, "installed", lambda *names: installed(*names) | {"pymupdf": "9"})
    stop, verdict = verify(code=3)
    assert (stop, "renderer drift" in verdict, verdict.count('"passed"')) == ("inputs", True, 4)


def test_imports_reach_as_deep_as_they_can(key):
    ask(*builders.random_vectors(), "--key", key, "--out", "result")
    assert verify(code=3)[0] == "encoder"
    Path("run.trec").write_text("q0 Q0 p0 1 2.5 mine\n")
    ask("score", "bench", "--run", "run.trec", "--key", key, "--out", "result")
    assert verify(code=3)[0] == "scores"


def test_an_external_encoder_is_checked_through_python():
    path = vdrfreeze.evaluate(builders.documents(), Mine())["path"]
    levels = vdrfreeze.verify(path, depth="encoder", encoder=Mine())["levels"]
    assert [level["depth"] for level in levels if level["status"] == "passed"] == list(DEPTHS)
    with pytest.raises(vdrfreeze.CheckFailed, match="query 0 differs"):
        vdrfreeze.verify(path, depth="encoder", encoder=Mine(prefix="something else: "))


@pytest.mark.parametrize(("drawn", "total"), [(32, 33), (32, 84), (300, 19252), (1, 50), (9, 9)])
def test_what_a_sample_could_miss_is_hypergeometric(drawn, total):
    false = bound.pages_taken_out(PageSample(set(), ["page"] * drawn, total - drawn))
    assert hypergeom.cdf(0, total, false + 1, drawn) <= 0.05
    assert hypergeom.cdf(0, total, false, drawn) > 0.05
