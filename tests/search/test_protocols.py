"""Protocols, variants and imported runs."""

import hashlib
from math import log2

import pytest

from support import builders, results
from support.builders import paired_rows, parquet
from support.command import ask, run

NAMES = ("standard", "mteb", "evie", "vidore-legacy")
ALL = [word for name in NAMES for word in ("--protocol", name)]
SECOND = 1 / log2(3)


def paired(*rows):
    return builders.write("bench", {"test.parquet": parquet(paired_rows(*rows))})


def scored(bench, text, *options):
    builders.write(".", {"run.trec": text})
    result = ask("score", bench, "--run", "run.trec", *options)
    run("verify", result["path"])
    return result


def each(result, read):
    return {score["protocol"]: read(score) for score in result["tasks"][0]["results"]}


def test_repeated_query_text():
    vectors = builders.vectors("v", {"p1": [(1, 0)], "p2": [(1, 1)]}, dict.fromkeys("01", [(1, 0)]))
    result = ask(
        "eval", paired(("q", "p1"), ("q", "p2")), "--embeddings", vectors, "--index", "full", *ALL
    )
    assert each(result, lambda score: score["metrics"]["ndcg@10"]) == pytest.approx(
        {"standard": (1 + SECOND) / 2, "mteb": 1, "evie": (1 + SECOND) / 2, "vidore-legacy": SECOND}
    )
    run("verify", result["path"])


def test_what_counts_as_an_empty_query(encoder):
    bench = paired(("why", "a"), (None, "b"), (" ", "c"), ("None", "d"))
    result = ask("eval", bench, "--encoder", encoder, "--index", "full", *ALL)
    assert list(each(result, lambda s: s["counts"]["queries"]).values()) == [2, 3, 1, 3]
    assert set(each(result, lambda s: s["counts"]["pages"]).values()) == {4}
    assert result["run"]["computed"]["encoding_pages"] == 4


def test_two_rows_with_one_page_are_one_page_and_two_judgments():
    assert results.counts(ask("inspect", paired(("q", "a"), ("r", "a")))["tasks"][0]) == (2, 1, 2)


def test_results_follow_the_order_of_indexes_and_then_of_protocols():
    options = ["--index", "hac:k=2", "--index", "full", "--protocol", "evie", "--protocol", "mteb"]
    scores = ask(*builders.random_vectors(), *options)["tasks"][0]["results"]
    assert [f"{score['index']} {score['protocol']}" for score in scores] == [
        *("hac:k=2 evie", "hac:k=2 mteb", "full evie", "full mteb")
    ]


def test_the_legacy_evaluator_raises_negative_scores_and_breaks_mrr_ties_by_row():
    bench = paired((None, "a"), ("q", "b"), (None, "c"))
    pages = {"a": [(-1, 1)], "b": [(-1, 0)], "c": [(-2, 1)]}
    vectors = builders.vectors("v", pages, {"1": [(1, 0)]})
    own = ask("eval", bench, "--embeddings", vectors, "--index", "full", *ALL)
    imported = scored(bench, "1 Q0 a 1 -0.7 x\n1 Q0 c 2 -0.9 x\n1 Q0 b 3 -1 x", *ALL)
    for result in (own, imported):
        found = each(result, lambda s: (s["metrics"]["ndcg@10"], s["metrics"]["mrr@10"]))
        assert found["standard"] == pytest.approx((1 / 2, 1 / 3))
        assert found["vidore-legacy"] == pytest.approx((SECOND, 1))


def test_the_legacy_evaluator_scores_each_row_of_a_repeated_file_name(encoder):
    bench = paired(("q", "a", 1), (None, "a", 2), (None, "b", 3))
    result = ask("eval", bench, "--encoder", encoder, "--index", "full", *ALL)
    assert list(each(result, lambda score: score["vectors"]).values()) == [2, 2, 2, 3]
    assert sorted(results.lines(result, "rankings", score=3)[0]["pages"]) == ["a", "b"]
    run("verify", result["path"])


def test_evie_reads_grade_0_as_1():
    command = builders.with_vectors({"a": [(1,)]}, {"q": [(1,)]}, {"q": {"a": 0}})
    result = ask(*command, "--index", "full", *ALL)
    assert list(each(result, lambda score: score["metrics"]["hit@1"]).values()) == [0, 0, 1, 0]


def test_an_ocr_column_changes_no_score(encoder):
    rows = paired_rows(("red", "a"), ("blue", "b"))
    with_text = [row | {"text_description": row["query"]} for row in rows]
    plain, other = (
        ask("eval", builders.write("bench", {"test.parquet": parquet(table)}), "--encoder", encoder)
        for table in (rows, with_text)
    )
    assert plain["tasks"][0]["results"] == other["tasks"][0]["results"]


def test_a_query_missing_from_a_run_scores_zero():
    result = scored(
        builders.documents(), "0 Q0 a.pdf#page=1 1 9.5 mine\n7 Q0 b.pdf#page=1 1 1 mine"
    )
    (task,) = result["tasks"]
    assert results.metrics(result)["ndcg@10"] == pytest.approx(1 / 3)
    assert results.findings(task) == {"unranked-queries": 2, "unknown-queries": 1}
    assert (result["encoder"]["kind"], results.counts(task)) == ("imported-run", (3, 5, 4))
    assert "an imported run" in run("score", "bench", "--run", "run.trec").out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 Q0 a.pdf#page=1 1 nan x", "line 1 is not a ranked page"),
        ("0 Q0 p 1 1 x\n0 Q0 p 2 0 x", "ranks p twice"),
        ("q1 Q0 d1 1 1 x", "shares no query or no page"),
    ],
)
def test_a_bad_run_is_explained(text, cause):
    builders.write(".", {"run.trec": text})
    assert cause in run("score", builders.documents(), "--run", "run.trec", code=2).err


def test_corrections_are_a_hashed_variant_beside_the_original():
    corrections = "query-id,corpus-id,score\n0,a.pdf#page=1,0\n0,a.pdf#page=3,1\n"
    builders.write(".", {"printed-numbers.csv": corrections})
    ranked = "0 Q0 a.pdf#page=3 1 1 x"
    result = scored(builders.documents(), ranked, "--corrections", "printed-numbers.csv")
    original, corrected = result["tasks"]
    assert (original["name"], corrected["name"]) == ("bench", "bench+corrected")
    assert [results.metrics(result, task)["hit@1"] for task in (0, 1)] == [0, 1 / 3]
    digest = hashlib.sha256(corrections.encode()).hexdigest()
    assert corrected["files"]["corrections"][0]["sha256"] == digest


def test_inspect_shows_both_counts_and_the_findings(hub):
    rows = paired_rows(("q", "a"), ("q", "b"), (None, "twin", "a"), (None, "bad"))
    rows[3]["image"]["bytes"] = b"not an image"
    hub.repositories["jinaai/docvqa"] = {"data/test-00000-of-00001.parquet": parquet(rows)}
    (task,) = ask("inspect", "jinavdr/docvqa")["tasks"]
    assert results.findings(task) == {
        "empty-rows": 2,
        "repeated-queries": 1,
        "undecodable-pages": 1,
        "identical-pages": 1,
    }
    shown = [" ".join(line.split()) for line in run("inspect", "jinavdr/docvqa").out.splitlines()]
    assert "jinavdr/docvqa 2 4 2 this copy" in shown
    assert "39 499 - official: the jina-vdr README" in shown


def test_a_dangling_qrel_is_a_finding_and_still_counts():
    command = builders.with_vectors({"a": [(1,)]}, {"q": [(1,)]}, {"q": {"a": 1, "gone": 1}})
    result = ask(*command, "--index", "full")
    assert results.findings(result["tasks"][0]) == {"dangling-qrels": 1}
    assert results.metrics(result)["recall@10"] == 1 / 2
