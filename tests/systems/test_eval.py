"""The main job, from files to a signed result."""

import json
import signal
import time
from pathlib import Path

import pymupdf
import pytest

from support import builders, results, toy
from support.command import ask, run, run_apart, start


@pytest.mark.slow
def test_the_demo_with_the_default_encoder(minilm):
    shown = run_apart("eval", "demo").out
    for expected in ("nDCG@10", "hac:k=32", "GiB/million pages", "20 queries, 16 pages, 23 qrels"):
        assert expected in shown
    (offered,) = (line for line in shown.splitlines() if line.startswith("Verify"))
    run(*offered.split()[2:])

    again = ask("eval", "demo", "--offline")
    assert again["result_id"] in shown
    assert again["run"]["computed"]["encoding_pages"] == 0
    assert not {"rendering", "reading_by_ocr"} & again["run"]["computed"].keys()
    full, compressed = again["tasks"][0]["results"]
    assert 0.8 < full["metrics"]["ndcg@10"] < 1
    assert compressed["bytes_per_page"] < full["bytes_per_page"]

    by_text = run("eval", "demo", "--text=layer", "--json")
    assert results.findings(by_text.json["tasks"][0])["pages-without-text"] == 1
    assert results.metrics(by_text.json)["ndcg@10"] < full["metrics"]["ndcg@10"]


def test_a_long_page_is_encoded_whole(minilm):
    with pymupdf.open() as document:
        document.new_page().insert_textbox((20, 20, 580, 820), "the " * 700 + "zebra", fontsize=8)
        files = {"a.pdf": document.tobytes(), "questions.csv": "query,document,pages\nzebra,a,1"}
    result = ask("eval", builders.write("bench", files), "--encoder", "text-minilm")
    assert [score["vectors"] for score in result["tasks"][0]["results"]] == [701, 32]


def test_metrics_are_those_worked_out_without_the_tool(encoder):
    result = ask("eval", builders.documents(), "--encoder", encoder)
    pages = {f"{k[0]}.pdf#page={k[1]}": k for k in ("a1", "a2", "a3", "b1", "b2")}
    qrels = {
        "red barn": {"a.pdf#page=1": 1},
        "blue sky": {"a.pdf#page=2": 1, "a.pdf#page=3": 1},
        "green hill": {"b.pdf#page=2": 1},
    }
    scores = {q: {page: toy.score(q, key) for page, key in pages.items()} for q in qrels}
    assert results.counts(result["tasks"][0]) == (3, 5, 4)
    assert results.metrics(result) == results.expected_metrics(scores, qrels)
    assert [score["index"] for score in result["tasks"][0]["results"]] == ["full", "hac:k=32"]


def test_the_id_is_the_same_in_other_stores_folders_and_thread_counts(encoder, new_home):
    files = builders.document_files() | {"long.pdf": toy.pdf(*range(30))}
    first = ask("eval", builders.write("one", files), "--encoder", encoder, "--threads", 1)
    new_home()
    copy = toy.write_package(Path("copy"))
    second = ask("eval", builders.write("x/two", files), "--encoder", copy, "--threads", 3)
    assert second["run"]["computed"]["encoding_pages"] == 35
    assert first["result_id"] == second["result_id"]


@pytest.mark.parametrize("options", [("--dpi", 72), ("--index", "full"), ("--protocol", "evie")])
def test_the_id_follows_the_settings(encoder, options):
    command = ["eval", builders.documents(), "--encoder", encoder]
    assert ask(*command)["result_id"] != ask(*command, *options)["result_id"]


def test_a_result_holds_no_page_or_query_content(encoder):
    result = ask("eval", builders.documents(), "--encoder", encoder)
    files = [path.read_text() for path in Path(result["path"]).iterdir()]
    assert "barn" not in json.dumps([result, files])


def test_damaged_vectors_are_encoded_again(encoder):
    command = ["eval", builders.documents(), "--encoder", encoder, "--json"]
    first = run(*command).json
    for blob in Path("home/store/blobs").glob("*/*"):
        if (data := blob.read_bytes()).startswith(b"ARROW"):
            blob.unlink()
            blob.write_bytes(data[:-40] + b"\1" + data[-39:])
    again = run(*command)
    assert "is damaged" in again.err
    assert again.json["run"]["computed"]["encoding_pages"] == 5
    assert again.json["result_id"] == first["result_id"]


def test_ctrl_c_keeps_finished_work(encoder):
    bench = builders.write(builders.documents(), {"long.pdf": toy.pdf(*range(200))})
    command = ["eval", bench, "--encoder", encoder, "--dpi", 400, "--threads", 1]
    process = start(*command)
    while len(list(Path("home/store/blobs").glob("*/*"))) < 40 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    _, error = process.communicate()
    assert (process.returncode, "Traceback" in error) == (130, False)
    assert "run it again to resume" in error
    assert 0 < ask(*command)["run"]["computed"]["rendering"] < 205


def test_names_with_markup_and_escapes_stay_text(encoder):
    name = "[bold]\x1b[31mx.pdf"
    bench = builders.documents(questions=f"query,document,pages\nred,{name},1\n")
    error = run("eval", bench, "--encoder", encoder, code=2).err
    assert "[bold]\\x1b[31mx.pdf" in error


def test_an_error_is_one_json_document_too():
    error = ask("eval", "vidore-3", code=2)["error"]
    assert "Did you mean vidore-v3" in error["advice"]


def test_help_is_grouped_by_job_and_imports_nothing_heavy(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    shown = run_apart("--help")
    assert "Check a result:" in shown.out
    imported = {line.rpartition("|")[2].strip() for line in shown.err.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pyarrow", "rich", "msgspec", "cryptography"}


def test_real_pdfs_with_real_faults():
    (task,) = ask("fetch", builders.real_data("mmlongbench-odd"))["tasks"]
    assert results.counts(task) == (73, 342, 143)
    found = results.findings(task)
    assert (found["unanswerable"], found["no-evidence"], found["bad-evidence-pages"]) == (20, 8, 5)
