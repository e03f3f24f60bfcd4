"""A signer with a trusted key lies about what a system read, stores or is scored on."""

import csv
from pathlib import Path

import msgspec
import numpy as np
import pytest

from support import builders, lies, results, texts
from support.command import ask, run
from support.gates import gate
from support.results import Forger
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.formats import manifest
from vdrfreeze.models.encoding import EncoderSource

pytestmark = pytest.mark.usefixtures("key")
SIGNING = ["--key=key", "--out=result"]
PINNED = 'lockfiles = ["lockfiles/bench.lock.json"]\n'


@pytest.fixture
def bench():
    """A pinned PDF with a text layer, and the package `words`, which reads that layer."""
    lies.write_package()
    run("fetch", builders.write("bench", lies.benchmark_files(pages=4, queries=4)))
    return "./bench"


def sample(path, *options):
    (verdict,) = ask("verify", path, "--key=key.pub", "--depth=encoder", *options)["results"]
    return verdict["sample"]["tasks"]


@pytest.mark.parametrize("system", ["bm25", "words"])
def test_a_simulated_scan_that_was_scored_from_the_clean_text_layer(bench, monkeypatch, system):
    with monkeypatch.context() as patch:
        for refuser in (TextStage, EncoderSource):
            patch.setattr(refuser, "check", lambda *_: None)
        signed = ask("eval", bench, "--encoder", system, "--degrade=skew:pitch", *SIGNING)
    assert results.metrics(signed, task=1) == results.metrics(signed, task=0)
    assert "did not read the changed pixels" in gate(PINNED + 'sample = "all"', 1)


def test_a_policy_says_where_the_text_must_come_from(bench):
    fusion = ["--encoder=bm25", "--encoder=words", "--index=full", "--fuse=rrf"]
    run("eval", bench, *fusion, "--text=layer", *SIGNING)
    assert "text --text layer" in gate(PINNED + 'text = "layer"', 0, result="result/rrf")
    assert "bm25 read --text layer" in gate(PINNED + 'text = "ocr"', 1, result="result/rrf")
    run("eval", bench, *fusion, *SIGNING)
    assert "words read --text auto" in gate(PINNED + 'text = "layer"', 1, result="result/rrf")


def test_a_rule_on_text_is_not_met_by_a_system_that_reads_none(encoder):
    run("eval", builders.documents(), "--encoder", encoder, "--index=full", *SIGNING)
    assert "no system of the result read text" in gate('allow_unpinned = true\ntext = "ocr"', 1)


def test_the_full_vectors_that_rescoring_reads_cannot_be_hidden(bench):
    index = "mean:bits=1,rescore=4"
    fusion = ["--encoder=bm25", "--encoder=words", "--index", index, "--fuse=rrf"]
    signed = ask("eval", bench, *fusion, *SIGNING)["results"]
    bm25, words, fused = (one["tasks"][0]["results"][0] for one in signed)
    assert fused["bytes"] == bm25["bytes"] + words["bytes"] + words["full_bytes"]
    ceiling = f"ceilings = [{{ at_most = {bm25['bytes_per_page'] + words['bytes_per_page']} }}]"
    assert "bytes a page >" in gate(PINNED + ceiling, 1, result="result/rrf")

    forger = Forger("result/words", "key")
    forger.claims["tasks"][0]["results"][0]["full_bytes"] = None
    forger.sign()
    assert "full_bytes" in gate(PINNED + 'depth = "scores"', 1, result="result/words")


def test_two_stages_need_every_page_since_a_false_one_can_crowd_out_the_candidates():
    """Under rescore=1, a page that truly wins the first stage leaves no other in the ranking."""
    words = lies.WORDS[:13]
    pages = [f"{word} w99" for word in words[:12]] + ["w99"]
    rows = "".join(f"{word} w99 w99 w99 w99,a.pdf,{n + 1}\n" for n, word in enumerate(words[:2]))
    files = {"a.pdf": builders.text_pdf(*pages), "questions.csv": "query,document,pages\n" + rows}
    index = ["--index=mean:rescore=1", "--dpi=8"]
    evaluate = ["eval", builders.write("hub", files), "--encoder", lies.write_package(), *index]
    honest = results.metrics(ask(*evaluate))["ndcg@10"]

    def turn_the_last_page_away(task):
        task.pages[-1] = -task.pages[-1]

    with lies.editing(turn_the_last_page_away):
        signed = results.metrics(ask(*evaluate, *SIGNING))["ndcg@10"]
    assert (honest, signed) == (0, 1)
    auditor = lies.Auditor("result")
    assert [auditor.sample(seed, size=1) for seed in range(4)] == [None] * 4


def test_a_fusion_is_sampled_by_the_index_that_it_fused_whatever_the_order_of_the_scores(bench):
    builders.write("second", lies.benchmark_files(pages=12, queries=8))
    fusion = ["--encoder=words", "--encoder=bm25", "--fuse=rrf", "--weights=9,1", "--dpi=8"]
    run("eval", "./bench", "./second", *fusion, "--index=mean:d=1", "--index=full", *SIGNING)
    forger = Forger("result/rrf", "key")
    parent = forger.claims["parents"][0]
    parent["tasks"][1]["results"].reverse()
    reordered = msgspec.convert(parent, manifest.Manifest)
    parent["result_id"] = manifest.result_id(reordered.system, reordered.tasks)
    forger.sign()
    assert [task["fresh"] - task["signed"] for task in sample("result/rrf")] == [0, 0]


def test_a_baseline_whose_queries_were_read_from_another_column():
    table = "query,hint,document,pages\nw1,w2,a.pdf,2\n"
    files = {"a.pdf": builders.text_pdf("w2 w3", "w2 w2"), "questions.csv": table}
    evaluate = ["eval", builders.write("bench", files), "--encoder=bm25", "--key=key"]
    run(*evaluate, "--out=shipped")
    toml = '[bench]\nlayout = "documents"\ncolumns = { query = "hint" }\n'
    builders.write("bench", {"benchmark.toml": toml})
    run(*evaluate, "--out=result")
    baseline = 'allow_unpinned = true\nbaseline = { result = "shipped", max_regression = 0 }'
    assert "other data than the baseline" in gate(baseline, 1)


def test_another_tasks_score_is_not_the_headline_of_a_benchmark():
    pages = {"p1": "red barn", "p2": "blue sky"}
    hard = texts.beir(pages, {"q": "blue sky red"}, folder="hard")
    run("eval", hard, texts.beir(pages, {"q": "red"}, folder="easy"), "--encoder=bm25", *SIGNING)
    forger = Forger("result", "key")
    easy = forger.claims["tasks"][1]["results"][0]
    scores = [{field: easy[field] for field in ("index", "protocol", "metrics")}]
    mean = {"tasks": 1, "expected": 2, "parts": [["easy"]], "suite_protocol": None}
    forger.claims["summary"] = {"1 of 2 tasks of hard": mean | {"results": scores}}
    forger.sign()
    shown = run("verify", "result", "--key=key.pub").out
    assert f"nDCG@10 {1 / np.log2(3):.4f} on hard" in shown


def test_a_report_calls_no_finding_checked_that_nothing_counted():
    run("eval", texts.beir({"p1": "red", "p2": ""}, {"q": "red"}), "--encoder=bm25", *SIGNING)
    forger = Forger("result", "key")
    findings = forger.claims["tasks"][0]["findings"]
    findings[0]["message"] = "pages that experts approved"
    findings.append({"kind": "unused-files", "count": 9, "message": "audits passed"})
    findings.append({"kind": "leaks", "count": 0, "message": "leaked queries"})
    forger.sign()
    run("report", "result", "--key=key.pub", "--depth=scores", "--out=report.md")
    _, _, rest = Path("report.md").read_text().partition("Findings, checked")
    checked, _, stated = rest.partition("Findings, stated by the signer")
    assert "pages-without-text" in checked and "in the signer's words" in checked
    assert "audits passed" in stated and "leaked queries" in stated


def test_a_flag_that_the_depth_does_not_use_is_not_passed_over_in_silence():
    run("eval", texts.beir({"p": "red"}, {"q": "red"}), "--encoder=bm25", *SIGNING)
    verify = ["verify", "result", "--key=key.pub", "--from=bench", "--sample=all"]
    warned = run(*verify).err
    assert "--from was not used" in warned and "--sample was not used" in warned
    assert "was not used" not in run(*verify, "--depth=encoder").err


@pytest.mark.parametrize(("name", "is_borrowed"), [("vidore-v3", True), ("acme", False)])
def test_export_and_explain_say_that_a_name_is_borrowed(name, is_borrowed):
    folder = builders.write(name, lies.benchmark_files(pages=2, queries=2))
    signed = ask("eval", f"./{folder}", "--encoder", lies.write_package(), "--dpi=8", *SIGNING)
    for kind in ("trec", "csv"):
        warned = run("export", "result", "--format", kind, "--out", kind).err
        assert ("not the catalog's" in warned) == is_borrowed
    with Path("csv/queries.csv").open(encoding="utf-8-sig") as file:
        assert {row["borrowed_name"] for row in csv.DictReader(file)} == {str(is_borrowed)}
    query = results.lines(signed, "judgments")[0]["query"]
    assert ask("explain", "result", "--query", query)["borrowed_name"] == is_borrowed
