"""What leaves with a bundle, and a result's way back across the gap."""

import shutil
from pathlib import Path

import pytest

from support import builders
from support.command import ask, run


@pytest.fixture
def result(encoder, key):
    return ask("eval", builders.documents(), "--encoder", encoder, "--key", key, "--out", "made")


def stored(home):
    return {path.read_bytes() for path in Path(home).glob("store/blobs/*/*")}


def test_pack_lists_what_leaves(result):
    contents = ask("pack", "made", "--out", "b")["contents"]
    expected = {
        "documents": list(Path("bench").rglob("*.pdf")),
        "questions": [Path("bench/questions.csv")],
        "other_data": [],
        "models": [path for path in Path("toy").iterdir() if path.name != "encoder.toml"],
    }
    shown = run("pack", "made", "--vectors", "--pages", "--out", "b").out
    for kind, paths in expected.items():
        assert contents[kind]["count"] == len(paths)
        assert contents[kind]["bytes"] == sum(path.stat().st_size for path in paths)
        names = {Path(file["path"]).name for file in contents[kind]["files"]}
        assert names == {path.name for path in paths}
    for words in ("a.pdf", "questions.csv", "vision.onnx", "  pages ", "  vectors "):
        assert words in shown
    later = ask("pack", "made", "--without", "b", "--out", "c")
    assert not any(kind["count"] for kind in later["contents"].values())


def test_a_bundle_without_data_verifies_as_deep_as_the_auditors_own_copies_allow(result, new_home):
    packed = ask("pack", "made", "--no-data", "--vectors", "--out", "b")
    assert not any(kind["count"] for kind in packed["contents"].values())
    new_home()
    done = ask("unpack", "b", "--into", "inside")
    assert done["lockfiles"] == ["inside/lockfiles/bench.lock.json"]
    assert done["encoders"] == []
    private = [*Path("bench").rglob("*.*"), *Path("toy").iterdir()]
    assert stored("other-home").isdisjoint(path.read_bytes() for path in private)
    run("store", "gc")
    run("store", "check")
    verify = ["verify", *done["results"], "--key", "key.pub"]
    run(*verify)
    run(*verify, "--depth", "inputs", code=3)
    run(*verify, "--depth", "encoder", "--from", "bench", "--from", "toy")


def test_packing_without_data_needs_none(result, new_home):
    run("pack", "made", "--no-data", "--out", "first")
    new_home()
    run("pack", "made", "--no-data", "--out", "second")
    assert Path("first").read_bytes() == Path("second").read_bytes()


@pytest.mark.parametrize("flags", [["--pages"], ["--encoder", "toy"]])
def test_no_data_goes_with_no_flag_that_adds_data(flags):
    assert flags[0] in run("pack", "demo", "--no-data", *flags, "--out", "b", code=2).err


@pytest.mark.parametrize("gc", [False, True])
@pytest.mark.parametrize("flags", [[], ["--pages"]])
def test_a_result_returns_to_the_machine_that_made_the_first_bundle(
    encoder, key, new_home, gc, flags
):
    run("pack", builders.documents("data/bench"), "--encoder", encoder, *flags, "--out", "one")
    new_home("inside")
    there = ask("unpack", "one", "--into", "far/away/inside")
    scoring = [*there["lockfiles"], "--encoder", *there["encoders"], "--key", key]
    run("eval", *scoring, "--out", "made")
    assert ask("pack", "made", "--vectors", *flags, "--without", "one", "--out", "two")["left_out"]
    for name in ("far", "made"):
        shutil.rmtree(name)
    Path("one").unlink()

    new_home("home")
    if gc:
        run("store", "gc")
    done = ask("unpack", "two")
    assert done["lockfiles"] == ["lockfiles/bench.lock.json"]
    assert done["encoders"] == ["lockfiles/encoders/toy"]
    run("verify", *done["results"], "--key", "key.pub", "--depth", "encoder")
    run("store", "check")


def test_a_result_that_shares_files_and_vectors_with_the_first_bundle_returns(result, new_home):
    run("pack", "made", "--vectors", "--out", "one")
    new_home("inside")
    run("eval", "bench", "--encoder", "toy", "--index", "full:d=8", "--key", "key", "--out", "next")
    assert not ask("pack", "next", "--vectors", "--without", "one", "--out", "two")["vector_bytes"]
    new_home("home")
    run("store", "gc")
    (path,) = ask("unpack", "two", "--into", "back")["results"]
    run("verify", path, "--key", "key.pub", "--depth", "scores")

    new_home("empty")
    assert "earlier bundle first" in run("unpack", "two", code=3).err


@pytest.mark.parametrize(
    ("flags", "depth"),
    [(["--vectors"], "encoder"), ([], "inputs"), (["--vectors", "--no-data"], "metrics")],
)
def test_unpack_ends_with_the_deepest_verify_that_passes(result, new_home, flags, depth):
    run("pack", "made", *flags, "--out", "b")
    new_home()
    offered = run("unpack", "b").out.splitlines()[-1].split()[2:]
    assert offered == ["verify", "manifests/made", "--depth", depth, "--key", "SIGNER.pub"]
    run(*offered[:-1], "key.pub")


def test_the_users_own_key_needs_no_flag(encoder):
    run("eval", builders.documents(), "--encoder", encoder, "--out", "made")
    run("pack", "made", "--out", "b")
    offered = run("unpack", "b").out.splitlines()[-1].split()[2:]
    assert "--key" not in offered
    run(*offered)


def test_each_kind_of_result_has_its_own_deepest_level(new_home):
    shutil.copytree(builders.SAMPLES / "1", ".", dirs_exist_ok=True)
    run("eval", "imported", "--embeddings", "imported-vectors", "--out", "imported-made")
    shutil.copy("answerable.csv", "documents/questions.csv")
    run("score", "documents", "--answers", "answers.csv", "--scorer", "tokens", "--out", "answered")
    packed = ask("pack", "imported-made", "answered", "audit", "--vectors", "--out", "b")
    assert "answers.csv" in [file["path"] for file in packed["contents"]["other_data"]["files"]]
    new_home()
    assert ask("unpack", "b")["depths"] == {
        "manifests/answered": "inputs",
        "manifests/audit": "metrics",
        "manifests/imported-made": "scores",
    }
