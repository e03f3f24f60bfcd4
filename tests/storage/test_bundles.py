"""Packing and unpacking. Python's tarfile is the independent reader and writer."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from support import builders, toy
from support.command import ask, run


def members(path):
    reader = zstandard.ZstdDecompressor().stream_reader(
        Path(path).read_bytes(), read_across_frames=True
    )
    with tarfile.open(fileobj=io.BytesIO(reader.read())) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def rewrite(path, contents):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, content in contents.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    Path(path).write_bytes(zstandard.compress(data.getvalue()))


@pytest.fixture
def result(encoder, key):
    return ask("eval", builders.documents(), "--encoder", encoder, "--key", key, "--out", "made")


@pytest.fixture
def cross_the_gap(new_home, monkeypatch, tmp_path):
    def cross():
        new_home()
        for name in ("bench", "toy", "made"):
            shutil.rmtree(name, ignore_errors=True)
        Path("inside").mkdir()
        monkeypatch.chdir("inside")

    return cross


def test_a_benchmark_and_an_encoder_give_the_same_id_offline(result, cross_the_gap, hub):
    run("pack", "bench", "--encoder", "toy", "--out", "b.tar.zst")
    cross_the_gap()
    offered = run("unpack", "../b.tar.zst").out.splitlines()[-1].split()[2:]
    assert ask(*offered)["result_id"] == result["result_id"]
    run(
        "verify",
        ask("eval", "bench", "--encoder", "toy", "--offline")["path"],
        "--depth",
        "encoder",
    )
    assert hub.requests == []


def test_a_result_travels_with_all_that_verifies_it(result, cross_the_gap):
    run("pack", "made", "--vectors", "--pages", "--out", "b.tar.zst")
    cross_the_gap()
    done = ask("unpack", "../b.tar.zst")
    assert (done["results"], done["lockfiles"]) == (
        ["manifests/made"],
        ["lockfiles/bench.lock.json"],
    )
    run("store", "gc")
    run("verify", "manifests/made", "--key", "../key.pub", "--depth", "encoder")
    again = ask("eval", *done["lockfiles"], "--encoder", *done["encoders"], "--offline")
    assert again["result_id"] == result["result_id"]
    assert again["run"]["computed"]["encoding_pages"] == 5  # a bundle cannot fill our cache


def test_the_same_content_gives_the_same_bytes(result, new_home, monkeypatch):
    run("pack", "bench", "made", "--vectors", "--out", "first")
    new_home()
    monkeypatch.setattr("vdrfreeze.workspace.store.vector_store.SHARD_SECONDS", 0)
    monkeypatch.setattr("vdrfreeze.parallel.cores", lambda: 5)
    run("eval", builders.documents("elsewhere/bench"), "--encoder", "toy")
    run("pack", "made", "elsewhere/bench", "--vectors", "--out", "second")
    assert Path("first").read_bytes() == Path("second").read_bytes()
    for name, content in list(members("first").items())[1:]:
        assert name == f"blobs/{hashlib.sha256(content).hexdigest()}"


def test_an_incomplete_encoder_is_not_packed(encoder):
    (encoder / "text.onnx_data").unlink()
    error = run("pack", builders.documents(), "--encoder", encoder, "--out", "b", code=2).err
    assert "encoder toy is incomplete" in error
    assert not Path("b").exists()


def test_a_taken_name_is_refused_before_anything_is_read(encoder):
    Path("b.002").write_text("mine")
    error = run("pack", builders.documents(), "--split", "3kB", "--out", "b", code=2).err
    assert "b.002" in error
    assert not list(Path("home").glob("store/blobs/*"))


def test_a_plus_in_a_benchmarks_name_is_not_taken_for_a_variant(encoder, cross_the_gap):
    tasks = [f'["c++".tasks.{name}]\nfiles.questions = ["questions.csv"]' for name in ("a", "b")]
    description = "\n".join(['["c++"]\nlayout = "documents"', *tasks])
    builders.write(builders.documents(), {"benchmark.toml": description})
    made = ask("eval", "bench", "--encoder", encoder, "--variant", "within-document")
    assert list(made["summary"]) == ["c++", "c+++within-document"]
    run("pack", made["path"], "--out", "b")
    cross_the_gap()
    (lockfile,) = ask("unpack", "../b")["lockfiles"]
    assert [group["name"] for group in json.loads(Path(lockfile).read_text())["groups"]] == ["c++"]


def test_parts_and_a_later_bundle_that_leaves_out_the_earlier_one(result, cross_the_gap):
    parts = ask("pack", "bench", "--encoder", "toy", "--split", "3kB", "--out", "one")["parts"]
    assert len(parts) > 2
    assert {Path(part).stat().st_size for part in parts[:-1]} == {3000}
    later = ask("pack", "made", "--without", "one", "--out", "two")
    assert later["left_out"] >= 7
    assert toy.pdf("b1", "b2") not in members("two").values()
    cross_the_gap()
    assert "earlier bundle first" in run("unpack", "../two", code=3).err
    Path("../one.002").rename("../aside")
    assert "one.002" in run("unpack", "../one.001", code=3).err
    Path("../aside").rename("../one.002")
    run("unpack", "../one")
    run("verify", *ask("unpack", "../two")["results"], "--key", "../key.pub", "--depth", "inputs")


def test_all_damage_is_reported_in_one_pass(result, cross_the_gap):
    run("pack", "made", "--out", "b")
    names, frames = list(members("b")), Path("b").read_bytes().split(zstandard.FRAME_HEADER)[1:]
    for number in (2, 5):
        frames[number] = frames[number][:8] + b"\xff" * 9 + frames[number][17:]
    Path("b").write_bytes(b"".join(zstandard.FRAME_HEADER + frame for frame in frames[:-2]))
    cross_the_gap()
    evidence = ask("unpack", "../b", code=1)["error"]["evidence"]
    assert [line.split()[0] for line in evidence] == [names[2], names[5], names[-1]]
    assert not any(Path().iterdir())
    run("store", "check")


def test_no_name_inside_chooses_a_path(result, cross_the_gap, tmp_path):
    run("pack", "made", "--out", "b")
    contents = members("b")
    index = json.loads(contents["bundle.json"])
    for kind in ("lockfiles", "encoders", "results"):
        index[kind][0]["name"] = "../../escaped"
    rewrite("names", contents | {"bundle.json": json.dumps(index).encode()})
    rewrite("member", contents | {"../escaped": b"x"})
    cross_the_gap()
    assert "../escaped is not in the index" in run("unpack", "../member", code=1).err
    run("unpack", "../names")
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("escaped*")} == {
        "inside"
    }


def test_a_different_lockfile_is_never_overwritten(result):
    run("pack", "bench", "--out", "b")
    builders.write("lockfiles", {"bench.lock.json": "mine"})
    assert ask("unpack", "b")["lockfiles"] == ["lockfiles/bench-2.lock.json"]
    assert Path("lockfiles/bench.lock.json").read_text() == "mine"


def test_what_is_past_a_limit_or_no_bundle_is_refused():
    header = tarfile.TarInfo("bundle.json")
    header.size = 2**40
    builders.write(
        ".", {"huge": zstandard.compress(header.tobuf(tarfile.GNU_FORMAT)), "text": "hi"}
    )
    rewrite("deep", {"bundle.json": b'{"a":' * 100 + b"1" + b"}" * 100})
    rewrite("greedy", {"bundle.json": json.dumps({"blobs": {"0" * 64: 2**52}}).encode()})
    assert "the limit is" in run("unpack", "huge", code=2).err
    assert "levels of nesting" in run("unpack", "deep", code=2).err
    assert "not a bundle" in run("unpack", "text", code=2).err
    assert "free" in run("unpack", "greedy", code=3).err


def test_a_damaged_bundle_never_gives_a_traceback_or_a_bad_blob(result, cross_the_gap):
    run("pack", "made", "--vectors", "--out", "b")
    cross_the_gap()
    data = Path("../b").read_bytes()

    @given(st.integers(0, len(data)), st.integers(0, 40), st.binary(max_size=8))
    def check(start, length, filling):
        Path("damaged").write_bytes(data[:start] + filling + data[start + length :])
        assert run("unpack", "damaged", code=None).code in (0, 1, 2, 3)

    check()
    run("store", "check")
