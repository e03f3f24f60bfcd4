"""Every file that a folder holds is in the pool, or is named."""

import io
import json
from pathlib import Path

import pyarrow as pa
import pymupdf
import pytest
from PIL import Image, TiffImagePlugin
from test_pages import pixel_hash

from support import builders, results, toy
from support.command import ask, run
from support.reading import HEAD, named, png, read, refusal

PDF = toy.pdf("a1", "a2")
ONE = {"a.pdf": PDF, "questions.csv": HEAD + "pump,a.pdf,2\n"}


def test_files_beside_a_folder_named_documents_are_named_in_the_terminal(encoder):
    files = {"Documents/a.pdf": PDF, "Invoices/b.pdf": toy.pdf("b"), "c.pdf": toy.pdf("c")}
    files |= {"Notes.txt": "", "questions.csv": ONE["questions.csv"], ".old/d.pdf": PDF}
    task = read(files | {".DS_Store": "", "._c.pdf": ""})
    assert task.pool == ["a.pdf#page=1", "a.pdf#page=2"]
    assert task.findings == {
        "unused-files": ["Invoices/b.pdf", "c.pdf", "Notes.txt"],
        "hidden-files": [".old"],
    }
    assert "Invoices/b.pdf" in run("eval", "bench", "--encoder", encoder).out


def test_a_cited_file_outside_the_pool_gets_advice_that_works():
    files = {"documents/a.pdf": PDF, "more/b.pdf": PDF, "questions.csv": HEAD + "x,b.pdf,1\n"}
    error = refusal(files)
    assert "more/b.pdf is in the folder" in error
    setting = error.split("or set ")[1].split(" in benchmark.toml")[0]
    task = read({"benchmark.toml": f'[b]\nlayout = "documents"\n{setting}\n'})
    assert task.grades == {"0": {"more/b.pdf#page=1": 1}}


def test_loose_files_of_other_types_are_named_also_through_a_lockfile():
    others = ["deck.pptx", "photo.heic", "sub/scan.jp2"]
    assert read(ONE | dict.fromkeys(others, "x")).findings == {"unused-files": others}
    (task,) = ask("inspect", "lockfiles/bench.lock.json")["tasks"]
    assert named(task) == {"unused-files": others}


def test_a_cited_file_of_another_type_is_not_called_missing():
    error = refusal(ONE | {"p.heic": "x", "questions.csv": HEAD + "pump,p.heic,1\n"})
    assert "format that is not read" in error
    assert "Convert each" in error
    assert "missing" not in error


def test_a_file_that_another_task_reads_is_not_left_over():
    toml = '[b]\nlayout = "documents"\n' + "".join(
        f'[b.tasks.{n}]\nfiles = {{questions = ["{n}/*.csv"], documents = ["{n}/*.pdf"]}}\n'
        for n in "xy"
    )
    files = {f"{n}/{name}": data for n in "xy" for name, data in ONE.items()}
    bench = builders.write("bench", files | {"benchmark.toml": toml, "z/a.pdf": PDF})
    assert list(map(named, ask("fetch", bench)["tasks"])) == [{"unused-files": ["z/a.pdf"]}, {}]


def test_pdfs_that_wrap_their_content_are_named():
    bundle, form = (pymupdf.open(stream=builders.text_pdf(text)) for text in ("cover", "wait"))
    bundle.embfile_add("inner.pdf", PDF)
    bundle.xref_set_key(bundle.pdf_catalog(), "Collection", "<</Type/Collection>>")
    form.xref_set_key(form.pdf_catalog(), "NeedsRendering", "true")
    task = read(ONE | {"bundle.pdf": bundle.tobytes(), "form.pdf": form.tobytes()})
    assert task.findings == {
        "wrapper-pdfs": ["bundle.pdf is a portfolio", "form.pdf is a dynamic XFA form"],
        "attachments": ["inner.pdf in bundle.pdf"],
    }


def tiff(*frames):
    """Each frame is its side and its NewSubfileType."""
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for side, kind in frames:
            Image.new("L", (side, side)).save(writer, "TIFF", tiffinfo={254: kind})
            writer.newFrame()
        return file.getvalue()


def test_thumbnails_and_masks_are_not_pages():
    files = {"s.tif": tiff((50, 2), (5, 1), (60, 2), (6, 4)), "one.tif": tiff((7, 1), (70, 0))}
    bench = builders.write("bench", files | {"questions.csv": HEAD + "pump,s.tif,2\n"})
    (task,) = ask("render", bench)["tasks"]
    widths = {page["id"]: page["width"] for page in task["pages"]}
    assert widths == {"one.tif": 70, "s.tif#page=1": 50, "s.tif#page=2": 60}
    assert named(task) == {"not-pages": ["one.tif, frame 1", "s.tif, frame 2", "s.tif, frame 4"]}


def test_identical_documents_are_named_and_a_zip_of_the_same_files_adds_nothing():
    task = read(ONE | {"copy.pdf": PDF, "z.zip": builders.zipped({"a.pdf": PDF, ".x.pdf": PDF})})
    assert len(task.pool) == 4
    assert task.findings["hidden-members"] == [".x.pdf in z.zip"]
    assert task.findings["identical-documents"] == [
        "copy.pdf repeats a.pdf; both are in the pool",
        "a.pdf in z.zip repeats a.pdf; they are one in the pool",
    ]
    assert "they differ" in refusal({"z.zip": builders.zipped({"a.pdf": toy.pdf("other")})})


def test_one_name_for_two_images_is_named():
    rows = builders.paired_rows(("x", "a"), ("y", "a"), ("z", "a", "other"))
    task = read({"test.parquet": builders.parquet(rows)})
    assert task.findings["conflicting-images"] == ["a (test.parquet, row 2)"]


def described(questions, documents):
    files = {"m/a.pdf": PDF, "d/b.pdf": toy.pdf("b"), "questions.csv": HEAD + "z,a.pdf,1\n"}
    files |= {"q1.csv": HEAD + "x,a.pdf,2\n", "q2.tsv": "query\tdocument\tpage\ny\tb.pdf\t1\n"}
    patterns = f"files = {{questions = {questions}, documents = {documents}}}"
    return files | {"benchmark.toml": f'[b]\nlayout = "documents"\n{patterns}\n'}


def test_all_patterns_of_a_role_count():
    task = read(described(["q1.csv", "q2.tsv"], ["m/*.pdf", "d/*.pdf", "**.pdf"]))
    assert task.grades == {"0": {"m/a.pdf#page=2": 1}, "1": {"d/b.pdf#page=1": 1}}
    assert task.findings == {"unused-files": ["questions.csv"]}


@pytest.mark.parametrize("patterns", [(["q11.csv"], ["**.pdf"]), (["q1.csv"], ["m/*", "q11/*"])])
def test_a_pattern_that_matches_nothing_is_an_error(patterns):
    assert "the pattern q11" in refusal(described(*patterns))


def test_a_misspelt_role_is_an_error():
    toml = '[b]\nlayout = "documents"\nfiles = {document = ["a.pdf"]}\n'
    assert "no files named document" in refusal(ONE | {"benchmark.toml": toml})


BENCHMARKS = {
    "questions": ONE,
    "any name": {"a.pdf": PDF, "mine.jsonl": '{"query": "pump", "document": "a.pdf", "page": 2}'},
    "ids": {"corpus.csv": "id\nd\n", "queries.csv": "id,query\n0,x\n", "qrels.txt": "0 0 d 1\n"},
    "paired": {"rows.parquet": builders.parquet(builders.paired_rows(("x", "a")))},
}
UNRELATED = {
    "prices.csv": "sku,eur\n1,2\n",
    "tsconfig.json": "{// a comment\n}",
    "stats.parquet": builders.parquet([{"mean": 1}]),
    "questions.txt": "Things to ask Sam\n",
    "old-qrels.txt": "see the wiki\n",
    "box_label.json": "{}",
    "README.md": "# Ours",
    "logo.png": png(9),
}


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_an_unrelated_file_breaks_nothing(benchmark):
    alone = read(BENCHMARKS[benchmark])
    for name, data in UNRELATED.items():
        if name == "logo.png" and "a.pdf" in BENCHMARKS[benchmark]:
            continue  # there it is a page
        task = read({name: data})
        assert (task.pool, task.grades) == (alone.pool, alone.grades), name
        assert list(task.findings.values()) == [[name]]
        Path("bench", name).unlink()


def arrow(rows):
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as stream:
        stream.write_table(table, max_chunksize=1)
    return file.getvalue()


def pixels_by_page(files):
    (task,) = ask("render", builders.write("hub", files))["tasks"]
    return results.counts(ask("inspect", "hub/")["tasks"][0]), {
        page["id"]: page["pixels"] for page in task["pages"]
    }


def rows_with(cell):
    return [{"query": n, "image": cell(n), "image_filename": f"{n}.png"} for n in "pq"]


SAVED = "data-00000-of-00001.arrow"
FILES = {f"images/{n}.png": png(n) for n in "pq"}
EMBEDDED = rows_with(lambda n: {"bytes": png(n), "path": f"{n}.png"})
METADATA = "".join(json.dumps({"file_name": f"{n}.png", "query": n}) + "\n" for n in "pq")
HUGGING_FACE = {
    "save_to_disk": {SAVED: arrow(EMBEDDED), "state.json": "{}", "cache-1.arrow": "x"},
    "splits": {f"test/{SAVED}": arrow(EMBEDDED), f"train/{SAVED}": arrow(EMBEDDED[:1])},
    "paths": FILES
    | {"test.parquet": builders.parquet(rows_with(lambda n: f"/home/me/images/{n}.png"))},
    "some paths": FILES
    | {
        "test.parquet": builders.parquet(
            rows_with(lambda n: {"bytes": png(n) if n == "p" else None, "path": f"images/{n}.png"})
        )
    },
    "imagefolder": {f"test/{n}.png": png(n) for n in "pq"}
    | {"test/metadata.jsonl": METADATA, "train/metadata.jsonl": METADATA, "train/p.png": png(0)},
    "saved beir": {
        f"corpus/{SAVED}": arrow([{"id": f"{n}.png", "image": png(n)} for n in "pq"]),
        f"queries/{SAVED}": arrow([{"id": n, "text": n} for n in "pq"]),
        f"qrels/test/{SAVED}": arrow([{"qid": n, "pid": f"{n}.png", "score": 1} for n in "pq"]),
        **{f"{role}/state.json": "{}" for role in ("corpus", "queries", "qrels/test")},
    },
}


@pytest.mark.parametrize("form", HUGGING_FACE)
def test_hugging_faces_folders_give_the_same_pages(form):
    counts, pixels = pixels_by_page(HUGGING_FACE[form])
    assert counts == (2, 2, 2)
    assert {page.removeprefix("test/"): value for page, value in pixels.items()} == {
        f"{n}.png": pixel_hash(Image.open(io.BytesIO(png(n)))) for n in "pq"
    }


def test_an_image_path_with_no_file_is_explained():
    error = refusal({"test.parquet": builders.parquet(rows_with(lambda n: f"images/{n}.png"))})
    assert "no file is at its path" in error
    assert "images/p.png" in error


def test_paired_rows_with_no_names_have_a_page_for_each_distinct_image():
    rows = [{"query": f"{n}{i}", "image": png(n)} for i, n in enumerate("pqp")]
    task = read({"test.parquet": builders.parquet(rows)})
    assert len(task.pool) == 2
    assert task.grades["0"] == task.grades["2"] != task.grades["1"]
