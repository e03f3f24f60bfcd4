"""Training data in its many forms: what is scanned, and what a filter leaves as it was."""

import base64
import csv
import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest

from support import builders, toy
from support.command import ask, run
from vdrfreeze.leakage import minhash

QUERY = "How long is the warranty on the pump?"
IMAGE = "data:image/png;base64," + base64.b64encode(toy.png(2)).decode()


@pytest.fixture(autouse=True)
def bench():
    builders.write("b", {"a.png": toy.png(1), "questions.csv": f"query,document\n{QUERY},a.png\n"})


def scan(name, content, *flags, code):
    builders.write("train", {name: content})
    return ask("leakage", "scan", "b", "--train", "train", *flags, code=code)


def as_csv(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


TURNS = [{"from": "human", "value": f"<image>\n{QUERY}"}, {"from": "gpt", "value": "Two years."}]
PARTS = [
    {"type": "image_url", "image_url": {"url": IMAGE}},
    {"type": "text", "text": f"Read the page and answer briefly. {QUERY} Use one word or phrase."},
]
CHATS = {
    "llava.jsonl": lines({"image": IMAGE, "conversations": TURNS}),
    "openai.jsonl": lines({"messages": [{"role": "user", "content": PARTS}]}),
    "written.json": json.dumps([{"messages": [{"role": "assistant", "content": QUERY}]}]),
    "lists.jsonl": lines(TURNS, TURNS[1:]),
    "cauldron.parquet": builders.parquet([{"texts": [{"user": QUERY, "assistant": "Two."}]}]),
    "cells.csv": as_csv(["id", "conversations"], ["7", json.dumps(TURNS)]),
    "alpaca.jsonl.gz": gzip.compress(lines({"instruction": QUERY, "output": "Two."}).encode()),
}


@pytest.mark.parametrize("name", CHATS)
def test_a_query_in_a_chat_turn_is_a_leak(name):
    audit = scan(name, CHATS[name], code=1)
    assert [m["train_row"] for m in audit["matches"] if m["kind"] == "query"] == [0]
    assert audit["training"]["unread"] == []


def test_a_scan_that_found_no_query_column_is_not_clean():
    table = lines({"image": IMAGE, "frage": QUERY})
    assert scan("t.jsonl", table, code=3)["training"]["unread"] == [
        "t.jsonl has no query column, only image, frage"
    ]
    assert scan("t.jsonl", table, "--query-column", "Frage", code=1)["counts"]["query"]["matches"]
    assert (
        "no column farge"
        in scan("t.jsonl", table, "--query-column", "farge", code=2)["error"]["problem"]
    )
    shown = run("leakage", "scan", "b", "--train", "train", "--pages-only").out
    assert "no query was scanned" in shown


def test_a_leak_is_found_in_another_code_page():
    asked = "Где лежит годовой отчёт компании за прошлый год"
    builders.write("b", {"questions.csv": f"query,document\n{asked},a.png\n"})
    table = "query,note\n" + "plain words,x\n" * 50 + f"{asked},x\n"
    assert scan("t.csv", table.encode("cp1251"), code=1)["counts"]["query"]["matches"] == 1


def test_a_row_of_data_is_not_taken_for_the_header():
    table = as_csv(
        ["query", "split"], [QUERY, "train"], ["And what is the other question", "valid"]
    )
    assert scan("t.csv", table, code=1)["training"]["rows"] == 2


KEPT = 'query;note\r\n"what is ""x"" ; really";  indented\r\n\r\nété;="007"\r\n'
LEAKED = f'{QUERY};"two\r\nlines"\r\n'
ROW = json.dumps({"query": QUERY})
# Each table is what stands before the leaked row, that row, what follows, and the encoding.
TABLES = {
    "excel.csv": ("\ufeffOur set;\r\n" + KEPT, LEAKED, 'last;"a\r\nb"', "utf-8"),
    "western.csv": (KEPT, LEAKED, "", "cp1252"),
    "wide.tsv": (KEPT.replace(";", "\t"), LEAKED.replace(";", "\t"), "", "utf-16"),
    "lines.jsonl": ("\ufeff", f"{ROW}\r\n", ' {"query":"été",  "n": 1.10}\r\n', "utf-16-be"),
    "array.json": (
        '[\n  {"query": "été", "n": 1.10},\n  ',
        f"{ROW},\n  ",
        '{"query":"b"}\n]\n',
        "utf-8",
    ),
    "packed.csv.gz": (KEPT, LEAKED, "", "utf-8"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_filter_changes_nothing_but_the_rows_that_it_removes(name):
    before, leaked, after, encoding = TABLES[name]
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith("gz") else (bytes, bytes)
    builders.write("train", {name: pack((before + leaked + after).encode(encoding))})
    run("leakage", "filter", "b", "--train", f"train/{name}", "--out", name)
    assert unpack(Path(name).read_bytes()) == (before + after).encode(encoding)


def test_a_filter_that_could_not_read_a_page_exits_3():
    builders.write("train", {"t.jsonl": lines({"query": "Why?", "image": "gone.png"})})
    record = ask("leakage", "filter", "b", "--train", "train", "--out", "clean", code=3)
    assert (len(record["training"]["unread"]), record["filtered"]["kept"]) == (1, 1)


def test_a_crowded_lookup_gives_what_comparing_with_each_sketch_gives():
    draw = random.Random(0)
    words = ["pump", "valve", "belt", "motor", "fan", "2019", "2020", "seal", "hose"]
    texts = [f"what is the life of the {' '.join(draw.choices(words, k=5))}" for _ in range(300)]
    sketches = [minhash.sketch(minhash.normalise(text)) for text in texts]
    known = np.frombuffer(b"".join(sketches[:250]), "<u2").reshape(250, 32, 4)
    lookup = minhash.QueryLookup(sketches[:250])
    for sketch in sketches[250:]:
        agrees = known == np.frombuffer(sketch, "<u2").reshape(32, 4)
        sharing = [(n, one.mean()) for n, one in enumerate(agrees) if one.all(axis=1).any()]
        best = sorted((pair for pair in sharing if pair[1] >= 0.4), key=lambda pair: -pair[1])
        assert lookup.nearest(sketch, 0.4, 200) == best[:200]
