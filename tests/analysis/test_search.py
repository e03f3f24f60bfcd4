"""`search`, of results of every kind and of folders with no questions."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import builders, results, texts, toy
from support.command import ask, run, run_in_terminal
from vdrfreeze.workflows import search

PAGES = {"a": "red barn red door", "b": "blue sky", "c": "a barn owl", "d": "green hill, red sky"}
QUERIES = {"q1": "red barn", "q2": "blue sky"}


def scores(found):
    return {hit["page"]: hit["score"] for hit in found["hits"]}


def test_a_result_answers_a_new_query_from_its_own_vectors_and_index(encoder, new_home):
    flags = ["--encoder", encoder, "--index=full", "--index=full:d=8,bits=1,query_bits=1"]
    result = ask("eval", builders.documents(), *flags)
    found = ask("search", result["path"], "a new query", "--top=3")
    keys = {"a.pdf": ["a1", "a2", "a3"], "b.pdf": ["b1", "b2"]}
    expected = {
        f"{name}#page={number}": toy.score("a new query", key)
        for name, pages in keys.items()
        for number, key in enumerate(pages, 1)
    }
    best = sorted(expected, key=expected.get, reverse=True)[:3]
    assert list(scores(found)) == best
    assert scores(found) == pytest.approx({page: expected[page] for page in best}, abs=0.01)
    assert found["result_id"] == result["result_id"]

    signed = results.lines(result, "rankings", score=1)[0]
    again = ask("search", result["path"], "red barn", "--index=full:d=8,query_bits=1,bits=1")
    assert list(scores(again).items()) == list(zip(signed["pages"], signed["scores"], strict=True))
    assert "has no index mean" in run("search", result["path"], "x", "--index=mean", code=2).err
    assert "own system" in run("search", result["path"], "x", "--encoder=bm25", code=2).err
    assert "blank" in run("search", result["path"], " ", code=2).err
    assert "positions" in run("search", result["path"], "x", "--out=heat.png", code=2).err
    new_home()
    assert "--from" in run("search", result["path"], "x", code=3).err


def test_bm25_a_dense_model_and_their_fusion_answer_as_they_were_signed(tmp_path):
    dense = texts.write_dense_package(tmp_path / "dense")
    flags = ["--encoder=bm25", "--encoder", dense, "--fuse=minmax"]
    for result in ask("eval", texts.beir(PAGES, QUERIES), *flags)["results"]:
        signed = results.lines(result, "rankings")[1]
        hits = ask("search", result["path"], QUERIES["q2"])["hits"]
        assert [hit["page"] for hit in hits] == signed["pages"]
        assert [hit["snippet"] for hit in hits] == [PAGES[page] for page in signed["pages"]]
        ratios = [hit["score"] / hits[0]["score"] for hit in hits]
        assert ratios == pytest.approx([score / signed["scores"][0] for score in signed["scores"]])
        assert 0.5 < hits[0]["score"] < 2


def test_imported_vectors_answer_only_their_own_queries():
    result = ask(*builders.random_vectors())
    found = ask("search", result["path"], "about q1")
    assert list(scores(found)) == results.lines(result, "rankings")[1]["pages"][:10]
    assert "cannot encode a query" in run("search", result["path"], "another", code=2).err


def test_a_folder_needs_no_questions_and_the_best_page_gets_a_heat_map():
    pages = {"notes.pdf#page=1": "red barn", "notes.pdf#page=2": "blue sky gull [b]"}
    pdf = builders.text_pdf(*pages.values())
    folder = builders.write("docs", {"notes.pdf": pdf, "questions.csv": "not,a\ntable of ours"})
    command = ["search", folder, "gull", "--encoder=bm25"]
    expected = texts.bm25("gull", {page: text.replace("[b]", "b") for page, text in pages.items()})
    assert expected.pop("notes.pdf#page=1") == 0
    assert scores(ask(*command)) == pytest.approx(expected, abs=1e-6)

    shown = run_in_terminal(*command, "--top=1", "--out=heat.png").out
    assert "1. notes.pdf#page=2" in shown
    assert "blue sky gull [b]" in shown
    assert "page=1" not in shown
    assert "questions.csv" in shown  # as a file that was not searched
    red, green, _ = np.asarray(Image.open("heat.png").convert("RGB"), int).transpose(2, 0, 1)
    _, columns = np.nonzero(red - green > 100)
    assert (columns.mean() / 1.5 - 16) / 520 * 200 == pytest.approx(62, abs=3)  # where gull is
    assert not Path("manifests").exists()
    assert not Path("lockfiles").exists()


def test_a_folder_is_encoded_only_by_its_first_search(encoder):
    folder = builders.write("docs", {"a.png": toy.png("a"), "b.png": toy.png("b")})
    ask("search", folder, "red", "--encoder", encoder)
    second = run("search", folder, "blue", "--encoder", encoder, "--json", "--verbose")
    assert "Encoding queries" in second.err
    assert "Encoding pages" not in second.err
    expected = {f"{key}.png": toy.score("blue", key) for key in "ab"}
    assert scores(second.json) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "query", "wanted"),
    [
        ("pump " + "filler " * 60 + "Replace the pumps'\nseals", "pump seal", "seals"),
        ("天" * 400 + "水泵" + "地" * 400, "水泵", "水泵"),
        ("nothing " * 60, "pump", "nothing"),
    ],
)
def test_a_snippet_is_the_short_passage_with_the_most_terms(text, query, wanted):
    passage = search.snippet(text, query)
    assert wanted in passage
    assert len(passage) <= search.CHARACTERS + 8
