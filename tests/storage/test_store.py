"""A healthy store, damaged in one named way for each test; and what gc may remove."""

import hashlib
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support import builders
from support.command import ask, run

STORE = Path("home/store")


def blob(data):
    digest = hashlib.sha256(data).hexdigest()
    return STORE / "blobs" / digest[:2] / digest


def overwrite(path, data):
    path.unlink()
    path.write_bytes(data)


def edit_a_record(_):
    with closing(sqlite3.connect(STORE / "steps.sqlite")) as database, database:
        database.execute("UPDATE steps SET value = x'00' WHERE rowid = 1")


@pytest.fixture
def command(hub, encoder):
    """A benchmark on the Hub, fetched and evaluated."""
    hub.repositories["acme/bench"] = {
        n: c if isinstance(c, bytes) else c.encode() for n, c in builders.document_files().items()
    }
    builders.write(
        "acme", {"benchmark.toml": '[acme]\nlayout = "documents"\nsource.hub = "acme/bench"'}
    )
    run("fetch", "./acme")
    run(*(arguments := ["eval", "lockfiles/acme.lock.json", "--encoder", encoder, "--offline"]))
    return arguments


DAMAGE = {
    "flipped": ("damaged blob", lambda path: overwrite(path, b"!" + path.read_bytes()[1:])),
    "emptied": ("damaged blob", lambda path: overwrite(path, b"")),
    "deleted": ("missing blob", Path.unlink),
    "a folder": ("unreadable blob", lambda path: (path.unlink(), path.mkdir())),
    "a stray": ("stray file", lambda path: path.with_name("Thumbs.db").write_text("x")),
    "misplaced": ("stray file", lambda path: shutil.copy(path, path.parent.parent)),
    "a record": ("damaged cache", edit_a_record),
    "the cache": ("damaged cache", lambda _: (STORE / "steps.sqlite").write_bytes(b"x" * 5000)),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_is_found_named_and_repaired(command, how):
    kind, damage = DAMAGE[how]
    before = ask(*command)
    run("store", "check")
    damage(blob(builders.QUESTIONS.encode()))
    (found,) = ask("store", "check", code=1)["damage"]
    assert found["kind"] == kind
    assert ("questions.csv" in found["detail"]) == (
        how in ("flipped", "emptied", "deleted", "a folder")
    )
    run("store", "check", "--repair")
    run("store", "check")
    run("store", "gc")
    run("verify", before["path"], "--depth", "scores")  # before an eval can make anything again
    assert ask(*command)["result_id"] == before["result_id"]


def test_what_cannot_be_fetched_again_stays_an_error(command):
    blob(builders.QUESTIONS.encode()).unlink()
    assert "cannot be reached" in run("store", "check", "--repair", "--offline", code=1).out


def test_gc_keeps_what_lockfiles_and_results_need_and_no_more(command):
    result = ask(*command)["path"]
    used, planned = ask("store", "usage")["bytes"], ask("store", "gc", "--dry-run")
    assert planned["bytes"] == used["cached work"] + used["unfinished"] > 0
    assert all(Path(path).exists() for path in planned["paths"])
    assert ask("store", "gc")["paths"] == planned["paths"]
    run("verify", result, "--depth", "encoder")
    assert ask(*command)["run"]["computed"]["encoding_pages"] == 0

    shutil.rmtree("manifests")
    run("store", "gc")
    assert {kind for kind, size in ask("store", "usage")["bytes"].items() if size} == {
        "data",
        "index",
    }
    shutil.rmtree("lockfiles")
    run("store", "gc")
    assert not list(STORE.glob("blobs/*/*"))


def test_gc_removes_nothing_while_it_cannot_read_a_lockfile(command):
    Path("lockfiles/acme.lock.json").write_text("<<<<<<< HEAD")
    assert "acme.lock.json" in run("store", "gc", code=3).err


@pytest.mark.parametrize("removing", [["gc"], ["check", "--repair"]])
def test_nothing_is_removed_while_a_job_runs(command, removing):
    stray = blob(builders.QUESTIONS.encode()).with_name("Thumbs.db")
    stray.write_text("x")
    script = "from vdrfreeze.cli.command import *; job = Services().open().store; print(); input()"
    with subprocess.Popen([sys.executable, "-uc", script], stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        assert "another job" in run("store", *removing, code=3).err
        run("store", "check", code=1)
        job.kill()
    assert stray.exists()
    run("store", *removing)
    assert not stray.exists()
