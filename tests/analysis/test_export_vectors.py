"""`export --format vectors`, `vdrfreeze.compress`, and each index's overlap with `full`."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import vdrfreeze
from support import builders, results
from support.command import ask, run

SPECS = [
    "full",
    "hac:d=8,k=4",
    "pool:factor=2,bits=8",
    "rows:bits=1,query_bits=1",
    "muvera:k=2,p=4,r=3,rescore=11",
]


def rows(path):
    return {row["id"]: row for row in pq.read_table(path).to_pylist()}


def maxsim(query, page):
    return (np.array(query) @ np.array(page).T).max(axis=1).sum()


def test_the_export_is_the_measured_index_and_compress_gives_its_bits():
    command = builders.random_vectors(pages=14, tokens=12)
    result = ask(*command, *(f"--index={spec}" for spec in SPECS))
    given = {name: rows(f"bench-vectors/{name}.parquet") for name in ("pages", "queries")}
    for number, spec in enumerate(SPECS):
        run("export", result["path"], "--format=vectors", "--index", spec, "--out=out")
        pages, queries = rows("out/pages.parquet"), rows("out/queries.parquet")
        for name, page in given["pages"].items():
            later = vdrfreeze.compress(page["vectors"], spec, page["positions"])
            assert later.tolist() == pages[name]["vectors"]
        for name, query in given["queries"].items():
            later = vdrfreeze.compress(query["vectors"], spec, query=True)
            assert later.tolist() == queries[name]["vectors"]

        score = result["tasks"][0]["results"][number]
        assert sum(len(page["vectors"]) for page in pages.values()) == score["vectors"]
        signed = results.lines(result, "rankings", score=number)[0]
        column = "full_vectors" if "rescore" in spec else "vectors"
        found = [maxsim(queries["q0"][column], pages[page][column]) for page in signed["pages"]]
        scale = {"pool": 127 * 32767, "rows": 1}.get(spec[:4], 32767**2)
        assert found == pytest.approx(np.array(signed["scores"]) / scale, abs=1e-5)
        metadata = pq.read_schema("out/pages.parquet").metadata
        assert metadata[b"result_id"].decode() == result["result_id"]
        assert metadata[b"index"].decode() == spec


def test_eval_reads_an_export_back_and_other_files_are_never_replaced():
    result = ask(*builders.random_vectors(), "--index=full", "--index=hac:k=4")
    export = ["export", result["path"], "--format=vectors"]
    assert "the queries" in run(*export, "--out=out").err
    again = ask("eval", "bench", "--embeddings=out", "--index=full", "--index=hac:k=4")
    for score in (0, 1):
        before, after = (results.lines(one, "rankings", score=score) for one in (result, again))
        assert [line["pages"] for line in before] == [line["pages"] for line in after]
    assert "is no vectors export" in run(*export, "--out=bench-vectors", code=2).err


def test_pages_come_with_their_documents_and_numbers(encoder):
    result = ask("eval", builders.documents(), "--encoder", encoder)
    run("export", result["path"], "--format=vectors", "--out=out")
    places = [(p["id"], p["document"], p["page"]) for p in rows("out/pages.parquet").values()]
    assert places[2:4] == [("a.pdf#page=3", "a.pdf", 3), ("b.pdf#page=1", "b.pdf", 1)]
    assert rows("out/queries.parquet")["0"]["text"] == "red barn"


def test_an_export_of_version_1_is_still_read_and_replaced():
    sample = builders.SAMPLES / "2" / "index"
    shutil.copytree(sample, "out")
    command = builders.random_vectors(pages=3, queries=2, tokens=4, width=8)
    result = ask(*command, "--index=hac:k=2")
    again = ask("eval", "bench", "--embeddings=out", "--index=full")
    assert results.metrics(again) == results.metrics(result)
    run("export", result["path"], "--format=vectors", "--out=out")
    assert rows("out/pages.parquet") == rows(sample / "pages.parquet")


@pytest.mark.parametrize(
    ("vectors", "spec", "positions", "problem"),
    [
        ([[1, np.nan]], "full", None, "NaN"),
        ([[1, 0], [1]], "full", None, "not numbers"),
        (np.ones((2, 2, 2)), "full", None, "shape"),
        ([[1, 0]], "grid", [[0, 2]], "outside 0..1"),
        ([[1, 0]], "rows", None, "positions"),
        ([[1, 0]], "full:d=3", None, "they have 2"),
        ([[1, 0]], "hac:k=1/2", None, "sweep"),
    ],
)
def test_compress_refuses_what_eval_would(vectors, spec, positions, problem):
    with pytest.raises(vdrfreeze.BadInput, match=problem):
        vdrfreeze.compress(vectors, spec, positions)


def test_each_index_shows_its_overlap_and_two_stages_show_both_sizes():
    command = [*builders.random_vectors(pages=30), "--index=mean:rescore=0/15"]
    alone = ask(*command)["tasks"][0]["results"]
    assert [score["overlap_with_full"] for score in alone] == [None, None]

    result = ask(*command, "--index=full")
    scores = result["tasks"][0]["results"]
    top = [
        [set(line["pages"][:10]) for line in results.lines(result, "rankings", score=number)]
        for number in range(3)
    ]
    expected = [sum(map(len, map(set.intersection, own, top[2]))) / 50 for own in top]
    assert [score["overlap_with_full"] for score in scores] == pytest.approx(expected)
    assert expected[0] < expected[1] < 1
    sizes = [(score["bytes_per_page"], score["rescore_bytes_per_page"]) for score in scores]
    assert sizes == [(32, None), (32, 40 * 32), (40 * 32, None)]

    row = {row["index"]: row for row in ask("show", result["path"])["rows"]}["mean:rescore=15"]
    assert row["overlap_with_full"] == pytest.approx(expected[1])
    assert row["rescore_bytes_per_page"] == 1280
    line = next(
        x for x in run(*command, "--index=full").out.splitlines()[::-1] if "rescore=15" in x
    )
    assert line.split()[3:8] == [f"{expected[1]:.1%}", "32", "B", "1.28", "kB"]
