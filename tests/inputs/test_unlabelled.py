"""Folders of documents whose queries have no judgments, or that have no queries."""

import csv
from pathlib import Path

import pytest

import vdrfreeze
from support import builders, results, toy
from support.command import ask, run

DOCUMENTS = {"a.pdf": toy.pdf(*range(12)), "b.png": toy.png("b")}
KEYS = {("a.pdf", str(number + 1)): number for number in range(12)} | {("b.png", "1"): "b"}


def test_unlabelled_queries_get_sizes_overlaps_and_a_sheet_that_becomes_the_questions(
    encoder, monkeypatch
):
    folder = builders.write("docs", DOCUMENTS | {"queries.txt": "red, or blue?\n\nsky\n"})
    monkeypatch.chdir(folder)  # so that the sheet and its pictures lie among the documents
    command = ["eval", ".", "--encoder", encoder, "--index=full:d=2"]
    assert ask(*command, "--dry-run")["systems"][0]["forecast"]["pages"] == 13
    survey = ask(*command)
    small, full = survey["rows"]
    assert (small["index"], small["bytes_per_page"], full["bytes_per_page"]) == ("full:d=2", 4, 24)
    assert 0.7 <= small["overlap_with_full"] < full["overlap_with_full"] == 1
    assert (survey["queries"], survey["pages"], survey["measures_quality"]) == (2, 13, False)
    assert not Path("manifests").exists()

    sheet = Path(survey["sheet"])
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    pooled = [(row["document"], row["pages"]) for row in rows if row["query"] == "sky"]
    best = sorted(KEYS, key=lambda page: -toy.score("sky", KEYS[page]))
    assert set(best[:5]) <= set(pooled)
    assert len(pooled) == len(set(pooled)) <= 10
    assert all((sheet.parent / row["picture"]).is_file() for row in rows)

    shown = run(*command).out
    assert "no measure of quality" in shown
    assert "13 pages" in shown
    assert str(sheet) not in shown
    assert "may hold labels" in run(*command, "--out", sheet.parent, code=2).err
    assert "no judgments" in run(*command, "--variant=dedup", code=2).err

    for row in rows:
        row["relevance"] = int((row["document"], row["pages"]) == best[0])
    with Path("questions.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row for row in rows if row["query"] == "sky")
    result = ask("eval", ".", "--encoder", encoder)
    assert results.counts(result["tasks"][0]) == (1, 13, len(pooled))
    assert results.metrics(result)["ndcg@1"] == 1


def test_a_line_up_pools_the_pages_of_all_its_systems_from_python(encoder):
    files = {"a.pdf": builders.text_pdf("red barn", "sky"), "questions.csv": "id,query\nq,sky\n"}
    systems = ["bm25", encoder]
    survey = vdrfreeze.evaluate(builders.write("docs", files), systems, fuse="rrf", out="sheet")
    assert [row["system"] for row in survey["rows"]] == ["bm25", "toy", "toy"]
    lines = Path("sheet/to-label.csv").read_text().splitlines()
    assert [line.rpartition(",")[0] for line in lines[1:]] == ["q,sky,a.pdf,2,", "q,sky,a.pdf,1,"]


@pytest.mark.parametrize(
    ("questions", "queries"),
    [
        ({}, 0),
        ({"questions.csv": "query,document,pages\nred,,\n"}, 1),
        ({"queries.jsonl": '{"question": "red"}\n{"question": "sky"}\n'}, 2),
        ({"queries.txt": "query\nred\n"}, 1),
    ],
)
def test_render_and_inspect_need_no_judgments(questions, queries):
    folder = builders.write("docs", {"b.png": toy.png("b")} | questions)
    assert results.counts(ask("inspect", folder)["tasks"][0]) == (queries, 1, 0)
    assert [page["id"] for page in ask("render", folder)["tasks"][0]["pages"]] == ["b.png"]


@pytest.mark.parametrize("name", ["questions.csv", "questions.txt"])
def test_a_column_of_documents_under_an_unknown_name_is_still_an_error(name):
    folder = builders.write("docs", {"b.png": toy.png("b"), name: "query,where\nred,b.png\n"})
    for command in (["inspect"], ["eval", "--encoder=bm25"]):
        assert "document" in run(*command, folder, code=2).err
