"""What gc does about vectors and bundled pages when the cache, or the vectors, are gone."""

import os
import shutil
from pathlib import Path

import pytest

from support import builders
from support.command import ask, run
from support.results import Forger


def store():
    return Path(os.environ["VDRFREEZE_HOME"]) / "store"


def blobs():
    return sorted(store().glob("blobs/*/*"))


def shards():
    return [path for path in blobs() if b"vdrfreeze-vectors" in path.read_bytes()]


@pytest.fixture
def result(encoder, key):
    """A result in manifests/made. Its pages and its queries lie in separate shards."""
    bench = builders.documents()
    return ask("eval", bench, "--encoder", encoder, "--key", key, "--out", "manifests/made")["path"]


def require_refusal():
    before = blobs()
    for flags in ([], ["--dry-run"]):
        error = run("store", "gc", *flags, code=3).err
        assert "manifests/made" in error
        assert "eval again" in error
    assert blobs() == before
    assert "missing vectors" in [one["kind"] for one in ask("store", "check", code=1)["damage"]]


def test_vectors_are_kept_without_the_cache(result):
    (store() / "steps.sqlite").unlink()
    assert ask("store", "gc")["paths"]
    run("store", "check")
    run("verify", result, "--key", "key.pub", "--depth", "scores")


def test_gc_refuses_while_vectors_that_were_made_here_are_gone(result, encoder):
    for shard in shards():
        shard.unlink()
    require_refusal()
    run("eval", "bench", "--encoder", encoder)
    run("store", "gc")
    run("store", "check")


def test_gc_refuses_while_only_some_vectors_are_gone(result):
    shutil.rmtree(store() / "kept")
    shards()[0].unlink()
    require_refusal()


def test_gc_refuses_while_a_damaged_shard_may_hold_the_vectors(result):
    shutil.rmtree(store() / "kept")
    (store() / "steps.sqlite").unlink()
    for shard in shards():
        data = shard.read_bytes()
        shard.unlink()
        shard.write_bytes(data[: len(data) // 2])
    require_refusal()


def test_gc_refuses_while_vectors_that_a_bundle_brought_are_gone(result, new_home):
    run("pack", result, "--vectors", "--out", "b")
    new_home()
    run("unpack", "b")
    for shard in shards():
        shard.unlink()
    require_refusal()


@pytest.mark.parametrize("by_bundle", [False, True])
@pytest.mark.parametrize("shares_pages", [False, True])
def test_a_result_that_came_without_vectors_is_no_damage(result, new_home, by_bundle, shares_pages):
    run("pack", result, "--out", "b")
    new_home()
    if by_bundle:
        run("unpack", "b")
    if shares_pages:
        header, first, *_ = builders.QUESTIONS.splitlines()
        Path("bench/questions.csv").write_text(f"{header}\n{first}\n")
        run("eval", "bench", "--encoder", "toy")
    run("store", "gc")
    run("store", "check")


def test_pages_that_a_bundle_brought_are_kept_without_the_cache(result, new_home):
    run("pack", result, "--pages", "--out", "b")
    new_home()
    run("unpack", "b")
    size = ask("store", "usage")["bytes"]["pages"]
    (store() / "steps.sqlite").unlink(missing_ok=True)
    run("store", "gc")
    assert ask("store", "usage")["bytes"]["pages"] == size > 0

    shutil.rmtree("manifests")
    run("store", "gc")
    assert not list(store().glob("pages/*"))


def test_a_list_of_query_vectors_that_a_result_leaves_to_the_store_is_kept(result, key):
    forger = Forger(result, key)
    subjects = forger.statement["subject"]
    (listing,) = [one for one in subjects if one["name"].startswith("query-vectors")]
    subjects.remove(listing)
    Path(result, listing["name"]).unlink()
    forger.sign()
    run("store", "gc")
    run("verify", result, "--key", "key.pub", "--depth", "scores")
