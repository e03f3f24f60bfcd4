import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from support import builders, toy
from support.command import ask, run

SHARD = "data/test-00000-of-00001.parquet"
ROWS = [
    row | {"answer": "secret", "language": "fr" if number == 13 else "en"}
    for number, row in enumerate(builders.paired_rows(*((f"q{n}", f"p{n}") for n in range(40))))
]


def sampled(*options):
    bench = builders.write("bench", {SHARD: builders.parquet(ROWS)})
    folder = Path(ask("sample", bench, "--size", 3, *options)["path"])
    return folder, [
        json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()
    ]


def test_an_export_is_marked_stratified_and_shows_the_right_pages():
    folder, records = sampled()
    assert "q13" in [record["query"] for record in records]  # the only French one
    for record in records:
        assert (record["evaluation_only"], record["answer_review_only"]) == (True, "secret")
        assert "answer" not in record
        shown = np.asarray(Image.open(folder / record["image"]))
        assert (shown == toy.colours(f"p{record['row']}")).all()


def test_the_seed_decides():
    assert sampled("--seed", 1)[1] == sampled("--seed", 1)[1] != sampled("--seed", 2)[1]


def test_git_ignores_it():
    subprocess.run(["git", "init", "-q"], check=True)
    folder, _ = sampled()
    assert subprocess.check_output(["git", "status", "--porcelain", folder]) == b""


def test_only_the_needed_row_groups_are_read():
    """The images of every other row group are overwritten, so reading one would fail."""
    _, records = sampled()
    data = bytearray(Path("bench", SHARD).read_bytes())
    metadata = pq.read_metadata(Path("bench", SHARD))
    for group in set(range(20)) - {record["row"] // 2 for record in records}:
        column = metadata.row_group(group).column(1)
        assert column.path_in_schema == "image.bytes"
        data[column.dictionary_page_offset : column.data_page_offset + 8] = b"\xff" * (
            column.data_page_offset + 8 - column.dictionary_page_offset
        )
    builders.write("bench", {SHARD: bytes(data)})
    run("sample", "bench", "--size", 3)
    run("inspect", "bench", code=2)


def test_sensitive_subsets_are_left_out_unless_asked(hub):
    names = ["jinavdr/docvqa", "jinavdr/medical-prescriptions"]
    for name in names:
        hub.repositories[name.replace("jinavdr", "jinaai")] = {SHARD: builders.parquet(ROWS[:2])}
    shown = ask("sample", *names)
    assert (shown["samples"], shown["left_out"]) == (2, names[1:])
    assert ask("sample", *names, "--sensitive")["samples"] == 4


def test_a_folder_of_other_files_is_not_written_to():
    assert (
        "not an empty folder" in run("sample", builders.documents(), "--out", "bench", code=2).err
    )
