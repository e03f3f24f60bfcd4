"""Exports of BM25 and of hybrids, new pages and queries for them, and data that grows."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import vdrfreeze
from support import builders, texts, toy
from support.command import ask, run
from support.results import lines

PAGES = [" ".join(texts.text_of(key).split()[:5]) for key in range(9)]
QUESTIONS = "query,document,pages\nred barn red,a.pdf,1\nblue sky,a.pdf,2\n"


@pytest.fixture
def docs():
    return builders.write("docs", {"a.pdf": builders.text_pdf(*PAGES), "questions.csv": QUESTIONS})


def table(path):
    return pq.read_table(path).to_pylist()


def same(ours, exported):
    assert len(ours) == len(exported)
    for row, theirs in zip(ours, exported, strict=True):
        for key in theirs.keys() - {"id"}:
            assert np.array_equal(row[key], theirs[key]), key


@pytest.mark.parametrize(
    "flags",
    [[], ["--set=pages.chunk=3"], ["--set=pages.language=french,english"], ["--protocol=mteb"]],
)
def test_the_dot_products_of_bm25s_export_are_its_scores(docs, flags):
    made = ask("eval", docs, "--encoder=bm25", *flags)
    run("export", made["path"], "--format=vectors", "--out=index")
    pages, queries = table("index/pages.parquet"), table("index/queries.parquet")
    for query, ranking in zip(queries, lines(made, "rankings"), strict=True):
        weights = dict(zip(query["indices"], query["values"], strict=True))
        for name, score in zip(ranking["pages"], ranking["scores"], strict=True):
            own = (zip(p["indices"], p["values"], strict=True) for p in pages if p["id"] == name)
            assert max(sum(weights.get(i, 0) * v for i, v in one) for one in own) == pytest.approx(
                score / 1e9
            )
    same(vdrfreeze.encode(made["path"], pages=docs / "a.pdf"), pages)
    same(vdrfreeze.encode(made["path"], queries=[query["text"] for query in queries]), queries)


def test_encode_gives_the_exported_rows_for_files_images_and_objects(encoder):
    spec = "full:d=8,bits=1,rescore=3"
    made = ask("eval", builders.documents(), "--encoder", encoder, "--index=full", "--index", spec)[
        "path"
    ]
    run("export", made, "--format=vectors", "--index", spec, "--out=index")
    pages = table("index/pages.parquet")
    same(vdrfreeze.encode(made, pages=["bench/a.pdf", Path("bench/b.pdf")], index=spec), pages)
    same(vdrfreeze.encode(made, queries="red barn", index=spec), table("index/queries.parquet")[:1])
    (row,) = vdrfreeze.encode(made, pages=Image.open(io.BytesIO(toy.png("a1"))), index=spec)
    assert np.array_equal(row["vectors"], pages[0]["vectors"])
    with pytest.raises(vdrfreeze.BadInput, match="reads pixels"):
        vdrfreeze.encode(made, pages=["some text"])
    mine = vdrfreeze.evaluate("bench", toy.Mine())["path"]
    assert vdrfreeze.encode(mine, queries="red", encoder=toy.Mine())[0]["vectors"].shape == (1, 12)
    with pytest.raises(vdrfreeze.CheckFailed):
        vdrfreeze.encode(mine, queries="red", encoder=toy.Mine(prefix="Q: "))


def test_a_reranked_hybrid_is_exported_with_its_parts_and_settings(docs, server):
    dense = texts.write_dense_package(Path("dense"))
    command = [
        "eval",
        docs,
        "--encoder=bm25",
        "--encoder",
        dense,
        "--fuse=rrf",
        "--weights=3,1",
        "--top=4",
    ]
    made = ask(*command, *server.flags("cohere:toy", "--rerank"))["results"][-1]["path"]
    run("export", made, "--format=vectors", "--out=index")
    system = json.loads(Path("index/system.json").read_text())
    (fusion,) = system["parents"]
    assert (system["settings"]["top"], fusion["settings"]["weights"]) == (4, [0.75, 0.25])
    assert [row["text"] for row in table("index/text.parquet")] == PAGES
    encoded = vdrfreeze.encode(made, pages=PAGES)
    for part in fusion["parents"]:
        exported = [
            row | {"document": None, "page": None}
            for row in table(f"index/{part['folder']}/pages.parquet")
        ]
        same([page["parts"][part["folder"]][0] for page in encoded], exported)


def test_rerun_on_other_data_encodes_only_what_is_new_and_show_says_what_changed(docs):
    dense = texts.write_dense_package(Path("dense"))
    command = [
        "eval",
        docs,
        "--encoder=bm25",
        "--encoder",
        dense,
        "--fuse=minmax",
        "--set=pages.chunk=9",
    ]
    command += ["--variant=dedup", "--name=hybrid", "--column=query=query"]
    first = ask(*command)["results"][-1]["path"]
    builders.write(
        docs, {"b.pdf": builders.text_pdf("zebra"), "questions.csv": f"{QUESTIONS}zebra,b.pdf,1\n"}
    )
    again = ask("rerun", first, "--on", docs, "--out=later")
    assert (
        again["parents"][1]["run"]["computed"]["encoding_pages"] == 1
        and again["run"]["name"] == "hybrid"
    )
    assert again["result_id"] == ask(*command)["results"][-1]["result_id"]
    run("verify", "later", "--depth=encoder")
    newer, older = ask("show", first, "later")["tables"][:2]
    assert "version 2 of 2" in newer["benchmark"] and older["changes"] == []
    assert newer["changes"][:3] == ["added b.pdf", "changed questions.csv", "9 pages became 10"]


def test_an_import_cannot_be_run_on_other_data(docs):
    Path("run").write_text("0 Q0 a.pdf#page=1 1 1 x\n")
    made = ask("score", docs, "--run=run")["path"]
    assert "cannot rank other data" in run("rerun", made, "--on", docs, code=2).err


def test_a_path_is_never_taken_for_a_pages_text(docs):
    made = ask("eval", docs, "--encoder=bm25")["path"]
    for path in ("docs", "docs/questions.csv"):
        with pytest.raises(vdrfreeze.Unavailable, match="not a PDF or an image"):
            vdrfreeze.encode(made, pages=[path])
