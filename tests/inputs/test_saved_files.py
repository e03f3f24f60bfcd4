"""Tables and runs give the same result however they were saved, or a message that says why not."""

import gzip

import pytest

from support.command import ask
from vdrfreeze import limits

BENCHMARK = {
    "corpus.jsonl": '{"_id": "d1"}\n{"_id": "d2"}\n{"_id": "d3"}\n',
    "queries.csv": "query-id,query\nq1,pump\n",
    "qrels.txt": "q1 0 d2 1\n",
}
RUN = "q1 Q0 d1 1 3 t\nq1 Q0 d2 2 2 t\n"


def save(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def mrr(result):
    return result["tasks"][0]["results"][0]["metrics"]["mrr@10"]


def test_gzipped_tables_and_runs_are_read(tmp_path):
    packed = {f"{name}.gz": gzip.compress(text.encode()) for name, text in BENCHMARK.items()}
    save(tmp_path, {"run.trec.gz": gzip.compress(RUN.encode())})
    assert mrr(ask("score", save(tmp_path / "b", packed), "--run", tmp_path / "run.trec.gz")) == 0.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(RUN.encode())[:-9], "incomplete gzip"),
        (gzip.compress(RUN.encode() * 100), "unpacks to more than 1,000 bytes"),
    ],
    ids=["cut short", "too large"],
)
def test_a_gzip_file_that_cannot_be_unpacked_is_refused(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "TABLE_BYTES", 1000)
    save(tmp_path, {"run.gz": content})
    refusal = ask("score", save(tmp_path / "b", BENCHMARK), "--run", tmp_path / "run.gz", code=2)
    assert cause in refusal["error"]["problem"]
