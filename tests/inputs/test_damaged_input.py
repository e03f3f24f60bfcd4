"""Our parsers, fed damaged and oversized input. `run` fails on any exception that escapes."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders, toy
from support.command import ask, run
from support.parsed_page import truth
from support.results import Forger, leaves

ODD = st.sampled_from(
    [None, -1, 0, 2**70, 1.5, "", "x", "../x", "\0", [], {}, [[]], {"a": 1}, True]
)


def with_one_value_changed(data, document):
    *path, last = data.draw(
        st.sampled_from(
            [
                path
                for path, _ in leaves(document, ())
                if "metrics" not in path[:-1] or path[-1] == "hit@1"
            ]
        )
    )
    steps = [*path, last][: data.draw(st.integers(max(1, len(path) - 1), len(path) + 1))]
    for step in steps[:-1]:
        document = document[step]
    document[steps[-1]] = data.draw(ODD)


@pytest.fixture
def result(encoder, key):
    run("fetch", builders.documents())
    return ask("eval", "bench", "--encoder", encoder, "--key", key, "--out", "result")


def test_a_signed_manifest_with_any_odd_value(result):
    honest = Path("result/manifest.dsse.json").read_bytes()

    @given(st.data())
    def check(data):
        Path("result/manifest.dsse.json").write_bytes(honest)
        forger = Forger("result", "key")
        with_one_value_changed(data, forger.statement)
        forger.sign(mend_id=False)
        assert run("verify", "result", "--key=key.pub", "--depth=encoder", code=None).code <= 3

    check()


@pytest.mark.parametrize("kind", ["score", "leakage"])
def test_signed_answers_or_an_audit_with_any_odd_value(kind, key):
    builders.documents(questions="query,document,pages,answer\nred barn,a.pdf,1,x")
    builders.write(".", {"a.csv": "id,query,answer\n0,red barn,x"})
    command = ["bench", "--answers"] if kind == "score" else ["scan", "bench", "--train"]
    run(kind, *command, "a.csv", "--key", key, "--out", "result", code=int(kind == "leakage"))
    honest = Path("result/manifest.dsse.json").read_bytes()

    @given(st.data())
    def check(data):
        Path("result/manifest.dsse.json").write_bytes(honest)
        forger = Forger("result", key)
        with_one_value_changed(data, forger.statement)
        forger.sign(mend_id=False)
        assert run("verify", "result", "--key=key.pub", "--depth=inputs", code=None).code <= 3

    check()


def test_a_blocklist_or_ground_truth_with_any_odd_value():
    run("leakage", "blocklist", builders.documents(), "--out", "list.json")
    builders.write(".", {"out/a.md": "Harbour fees"})
    originals = {"list.json": Path("list.json").read_text(), "omnidoc.json": truth("a")}
    commands = {
        "list.json": ["leakage", "scan", "list.json", "--train", "bench"],
        "omnidoc.json": ["score", "omnidoc.json", "--answers", "out"],
    }

    @given(st.data(), st.sampled_from(list(commands)))
    def check(data, name):
        with_one_value_changed(data, document := json.loads(originals[name]))
        Path(name).write_text(json.dumps(document))
        assert run(*commands[name], code=None).code <= 3

    check()


def test_an_argument_that_is_not_utf_8():
    builders.write(".", {"a.csv": "id,query,answer\n0,red barn,x"})
    assert "UTF-8" in run("score", "a.csv", "--answers", "a.csv", "--generator=\udcff", code=2).err


def test_a_lockfile_with_any_odd_value(result):
    @given(st.data())
    def check(data):
        document = json.loads(Path("lockfiles/bench.lock.json").read_text())
        with_one_value_changed(data, document)
        Path("odd.lock.json").write_text(json.dumps(document))
        assert run("inspect", "odd.lock.json", "--offline", code=None).code <= 3

    check()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("bench/a.pdf", marks=pytest.mark.slow),
        pytest.param("bench/c.png", marks=pytest.mark.slow),
        "toy/encoder.toml",
        "key.pub",
    ],
)
def test_damaged_bytes(result, name):
    Path("bench/c.png").write_bytes(toy.png("c"))
    original = Path(name).read_bytes()
    command = (
        ["verify", "result", "--key", name]
        if "key" in name
        else ["eval", "bench", "--encoder", "toy"]
    )

    @given(st.integers(0, len(original)), st.integers(0, 30), st.binary(max_size=6))
    def check(start, length, filling):
        Path(name).write_bytes(original[:start] + filling + original[start + length :])
        assert run(*command, code=None).code <= 3

    check()


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("result/manifest.dsse.json", 2**29),
        ("lockfiles/bench.lock.json", 2**27),
        ("bench/a.pdf", 2**32),
    ],
)
def test_a_file_past_its_limit_is_refused_unread(result, name, size):
    with Path(name).open("ab") as file:
        file.truncate(size)
    command = ["verify", "result"] if "result" in name else ["inspect", name.removesuffix("/a.pdf")]
    assert "the limit is" in run(*command, code=2).err


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_nesting_is_refused(result, depth):
    nested = "[" * depth + "]" * depth
    Path("deep.lock.json").write_text(f'{{"name": {nested}}}')
    Path("deep.toml").write_text(f"keys = {nested}")
    run("inspect", "deep.lock.json", code=2)
    run("verify", "result", "--policy", "deep.toml", code=2)
    pdf = toy.pdf("a1", "a2", "a3").replace(b"/Type/Page/", f"/X{nested}/Type/Page/".encode())
    assert nested.encode() in pdf
    Path("bench/a.pdf").write_bytes(pdf)
    assert run("render", "bench", code=None).code in (0, 2)
