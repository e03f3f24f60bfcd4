"""A parser's output or a table of chunks as a system's text, and chunks that we cut."""

import json
import shutil
from pathlib import Path

import pytest

from support import builders, texts, toy
from support.command import ask, run
from support.results import findings, lines, metrics

TEXT = {"a": ["red barn", "blue sky", "blue sky oak"], "b": ["", "green hill"]}


def docling(name, pages):
    items = [
        {"self_ref": f"#/texts/{n}", "text": text, "prov": [{"page_no": n + 1, "charspan": [0, 9]}]}
        for n, text in enumerate(pages)
    ]
    body = {"children": [{"$ref": item["self_ref"]} for item in items]}
    origin = {"filename": f"{name}.pdf"}
    return f"{name}.json", json.dumps(
        {"schema_name": "DoclingDocument", "origin": origin, "body": body, "texts": items}
    )


def mineru(name, pages):
    blocks = [
        {"type": "table", "table_body": f"<td>{text}</td>", "page_idx": n}
        for n, text in enumerate(pages)
    ]
    return f"{name}/auto/{name}_content_list.json", json.dumps(blocks)


def marker(name, pages):
    children = [
        {
            "id": f"/page/{n}/Page/9",
            "block_type": "Page",
            "html": f"<content-ref src='/page/{n}/Text/0'></content-ref>",
            "children": [{"id": f"/page/{n}/Text/0", "html": f"<p>{text}</p>"}],
        }
        for n, text in enumerate(pages)
    ]
    return f"{name}/{name}.json", json.dumps({"block_type": "Document", "children": children})


def marker_markdown(name, pages):
    return f"{name}/{name}.md", "".join(
        f"\n\n{{{n}}}{'-' * 48}\n\n{text}" for n, text in enumerate(pages)
    )


def pymupdf4llm(name, pages):
    about = {"file_path": f"/data/{name}.pdf", "page_count": len(pages)}
    chunks = [
        {"metadata": about | {"page_number": n}, "text": text} for n, text in enumerate(pages, 1)
    ]
    return f"{name}.json", json.dumps(chunks)


def langchain(name, pages):
    rows = (
        {"page_content": t, "metadata": {"source": f"{name}.pdf", "page": n}}
        for n, t in enumerate(pages)
        if t
    )
    return f"{name}.jsonl", texts.jsonl(rows)


def table(name, pages):
    return f"{name}.csv", "document,pages,text\n" + "".join(
        f"{name}.pdf,{n},{text}\n" for n, text in enumerate(pages, 1)
    )


def chunks(*rows):
    Path("chunks.csv").write_text("document,pages,text\n" + "".join(f"{row}\n" for row in rows))
    return ["eval", builders.documents(), "--encoder=bm25", "--text=chunks.csv"]


@pytest.mark.parametrize(
    "parser", [docling, mineru, marker, marker_markdown, pymupdf4llm, langchain, table]
)
def test_each_parsers_pages_are_counted_its_own_way(parser):
    builders.write("parsed", dict(parser(*document) for document in TEXT.items()))
    result = ask("eval", builders.documents(), "--encoder=bm25", "--text=parsed")
    assert metrics(result)["ndcg@10"] == 1
    assert findings(result["tasks"][0]) == {"pages-without-text": 1}
    shutil.rmtree("parsed")  # it is pinned
    run("verify", result["path"], "--depth=encoder")
    run("rerun", result["path"])


def test_a_chunk_that_spans_pages_takes_a_place_for_each():
    result = ask(*chunks("a.pdf,1-3,red barn", "b.pdf,2,green hill"))
    assert lines(result, "rankings")[0]["pages"] == [f"a.pdf#page={n}" for n in (3, 2, 1)]
    assert metrics(result)["mrr@10"] == pytest.approx((1 / 3 + 0 + 1) / 3)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a.pdf,0,red", "counts pages from 1"),
        ("a.pdf,4,red", "which has 3"),
        ("c.pdf,1,red", "c.pdf"),
    ],
)
def test_text_for_a_page_that_is_not_there_is_refused(row, words):
    assert words in run(*chunks(row), code=2).err


def test_parsers_stand_in_one_table_with_other_systems_and_travel_in_a_bundle(new_home):
    parsed = ask(*chunks("a.pdf,1,red barn", "a.pdf,1,oak"), "--name=parser")
    run("eval", "bench", "--encoder", toy.write_package(Path("toy")), "--index=full")
    assert [row["table"] for row in ask("show")["rows"]] == [1, 1]
    run("pack", parsed["path"], "--out=bundle")
    key = next(Path("home/keys").glob("*.pub"))
    new_home()
    run("verify", "bundle", "--key", key, "--depth=encoder")


PAGES = {"long": "red barn " + "oak fox mill pond " * 20, "short": "red gull barn fern"}


@pytest.mark.parametrize("kind", ["bm25", "dense"])
def test_a_page_scores_as_its_best_chunk(kind):
    encoder = "bm25" if kind == "bm25" else texts.write_dense_package(Path("dense"))
    command = ["eval", texts.beir(PAGES, {"q": "red barn"}), "--encoder", encoder]
    assert lines(ask(*command), "rankings")[0]["pages"] == ["short", "long"]
    result = ask(*command, "--set=pages.chunk=2", "--set=pages.overlap=1")
    assert lines(result, "rankings")[0]["pages"] == ["long", "short"]
    assert result["tasks"][0]["results"][0]["counts"]["pages"] == 2
    run("verify", result["path"], "--depth=encoder")
    assert ask("search", result["path"], "oak fox")["hits"][0]["page"] == "long"


def test_chunk_sizes_sweep_in_an_experiment():
    texts.beir(PAGES, {"q": "red barn"})
    system = '[systems.a]\nencoder = "bm25"\nset = { "pages.chunk" = [2, 200] }\n'
    Path("e.toml").write_text(f'version = 1\nbenchmarks = ["./bench"]\n{system}')
    scores = {one["run"]["name"]: metrics(one)["mrr@10"] for one in ask("run", "e.toml")["results"]}
    assert scores == {"a chunk=2": 1, "a chunk=200": 0.5}
