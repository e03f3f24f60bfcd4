"""What happens in a result's folder: no signature is lost, and nothing half-read is signed."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import time
from itertools import islice
from pathlib import Path

import pytest

from support import builders
from support.command import ask, run, run_forked
from support.results import Forger
from vdrfreeze import files, locks
from vdrfreeze.benchmarks import embeddings
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.results import seal

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
PAGES_FILE = Path("bench-vectors/pages.parquet")
PEOPLE = ["ann", "bob", "cat", "dan"]


@pytest.fixture
def command():
    """An eval of 12 pages and 5 queries into the folder r. Each of PEOPLE has a key."""
    for name in PEOPLE:
        run("keygen", name)
    return [*builders.random_vectors(), "--index=full", "--out", "r"]


def signers(folder):
    """Return those of PEOPLE under whose key the result verifies."""
    codes = {name: run("verify", folder, "--key", f"{name}.pub", code=None).code for name in PEOPLE}
    assert set(codes.values()) <= {0, 1}
    return [name for name, code in codes.items() if code == 0]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def superseded():
    return sorted(Path("r").glob(".superseded/*"))


def payload(folder):
    return json.loads(Path(folder, FILE_NAME).read_text())["payload"]


def before_writing_envelope(action):
    """Make this process, a forked one, do something each time it is about to write an envelope."""
    real_write = files.write

    def write(path, *arguments):
        if path.name == FILE_NAME:
            action()
        real_write(path, *arguments)

    files.write = write


def run_together(commands):
    """Run commands at once. Each pauses between reading the envelope and writing it."""
    barrier = multiprocessing.get_context("fork").Barrier(len(commands))

    def prepare():
        before_writing_envelope(lambda: time.sleep(0.3))
        barrier.wait()

    processes = [run_forked(*command, before=prepare) for command in commands]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(commands)


def test_the_same_eval_again_keeps_a_reviewers_signature(command):
    run(*command, "--key=ann")
    run("sign", "r", "--key=bob")
    signed = payload("r")
    assert "other signatures, which are kept" in run(*command, "--key=ann").err
    assert signers("r") == ["ann", "bob"]
    assert payload("r") == signed
    assert not superseded()


def test_a_result_that_another_replaces_is_kept_whole_and_is_not_ranked(command):
    run(*command, "--index=mean", "--key=ann")
    first = contents("r")
    Path("r/notes.txt").write_text("mine")
    noted = run(*command, "--key=ann").err
    run(*command[:-1], "fresh", "--key=ann")
    assert contents("r").keys() == contents("fresh").keys() | {"notes.txt"}
    (kept,) = superseded()
    assert f"is kept in {kept}" in noted
    assert contents(kept) == first
    assert "mean" not in {row["index"] for row in ask("show", "r", "--key=ann.pub")["rows"]}
    assert ask("verify", "r", "--key=ann.pub")["results"][0]["extra_files"] == ["notes.txt"]


def test_the_same_result_again_is_no_other_result_but_another_name_is(command):
    run(*command, "--key=ann")
    run(*command, "--key=ann")
    assert not superseded()
    run(*command, "--key=ann", "--name=second")
    assert len(superseded()) == 1


def test_a_cosigned_result_is_kept_with_its_signatures_and_vectors(command):
    run(*command, "--key=ann")
    run("sign", "r", "--key=bob")
    cosigned = contents("r")
    builders.random_vectors(seed=1)
    run(*command, "--key=ann")
    (kept,) = superseded()
    assert contents(kept) == cosigned
    assert signers("r") == ["ann"]
    run("store", "gc")
    run("verify", kept, "--key=bob.pub", "--depth=scores")

    run(*command, "--index=mean", "--key=ann")
    assert len(superseded()) == 2
    assert contents(kept) == cosigned


def test_a_wait_for_another_hosts_lock_is_announced(command, monkeypatch):
    builders.write("r", {".signing.lock": "1\nanother-host\n"})
    monkeypatch.setattr(locks, "QUIET_SECONDS", 0)
    monkeypatch.setattr(seal, "LOCK_WAIT_SECONDS", 0)
    assert "perhaps on another host" in " ".join(run(*command, code=3).err.split())
    Path("r/.signing.lock").unlink()
    assert "waiting" not in run(*command).err


@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_committed_result_survives_gits_line_ends_or_says_what_happened(command, has_attributes):
    run(*command, "--key=ann")
    if not has_attributes:  # as earlier releases wrote it
        Path("r/.gitattributes").unlink()
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "core.autocrlf=true"]
    for step in (["init"], ["add", "r"], ["commit", "-m", "r"], ["clone", ".", "clone"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    shown = run("verify", "clone/r", "--key=ann.pub", code=0 if has_attributes else 1).out
    assert ("line ends converted" in " ".join(shown.split())) != has_attributes


def test_the_users_own_git_attributes_stay(command):
    builders.write("r", {".gitattributes": "*.pdf filter=lfs"})
    run(*command)
    run(*command)
    rules = Path("r/.gitattributes").read_text()
    assert rules.startswith("*.pdf filter=lfs\n")
    assert rules.count("manifest.dsse.json -text") == 1


def test_an_envelope_that_cannot_be_read_is_moved_aside_too(command):
    run(*command, "--key=ann")
    envelope = Path("r", FILE_NAME)
    envelope.write_bytes(b"<<<<<<< HEAD\n" + envelope.read_bytes())
    damaged = contents("r")
    run(*command, "--key=ann")
    assert list(map(contents, superseded())) == [damaged]
    assert signers("r") == ["ann"]


def test_without_out_a_cosigned_result_is_left_alone(command):
    command = [*command[:-2], "--key=ann"]
    first = ask(*command)["path"]
    run("sign", first, "--key=bob")
    cosigned = contents(first)
    assert ask(*command)["path"] == f"{first}-2"
    assert contents(first) == cosigned


def test_a_second_person_with_the_same_result_adds_a_signature(command, new_home):
    run(*command, "--key=ann")
    signed = payload("r")
    new_home()
    run(*command, "--key=bob")
    assert signers("r") == ["ann", "bob"]
    assert payload("r") == signed


def test_a_second_person_does_not_sign_other_statements_under_the_same_id(command, new_home):
    honest = ask(*command, "--key=ann")
    forger = Forger("r", "ann")
    forger.statement["predicate"]["encoder"]["name"] = "a-famous-model"
    forger.sign()
    forged = contents("r")
    assert forger.statement["predicate"]["result_id"] == honest["result_id"]
    new_home()
    assert ask(*command, "--key=bob")["result_id"] == honest["result_id"]
    assert list(map(contents, superseded())) == [forged]
    assert signers(*superseded()) == ["ann"]
    assert signers("r") == ["bob"]


def test_people_who_sign_at_once_all_end_up_in_the_envelope(command):
    run(*command, "--key=ann")
    run_together([["sign", "r", "--key", name] for name in PEOPLE[1:]])
    assert signers("r") == PEOPLE


def test_people_who_evaluate_into_one_folder_at_once_all_end_up_in_the_envelope(command):
    run_together([[*command, "--key", name] for name in PEOPLE])
    assert signers("r") == PEOPLE
    assert not Path("r.old").exists()


@pytest.mark.parametrize("killed", ["eval", "sign"])
def test_a_process_that_is_killed_with_the_lock_does_not_block_the_next(
    command, killed, monkeypatch
):
    def prepare():
        before_writing_envelope(lambda: os.kill(os.getpid(), signal.SIGKILL))

    run(*command, "--key=ann")
    clean = contents("r").keys()
    arguments = command if killed == "eval" else ["sign", "r"]
    process = run_forked(*arguments, "--key=bob", before=prepare)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    monkeypatch.setattr(seal, "LOCK_WAIT_SECONDS", 5)
    run(*arguments, "--key=cat")
    assert signers("r") == ["ann", "cat"]
    assert contents("r").keys() == clean


@pytest.mark.parametrize("restored", [False, True], ids=["left changed", "changed back"])
def test_vectors_that_are_rewritten_during_an_import_are_neither_signed_nor_cached(
    command, restored, new_home, monkeypatch
):
    builders.random_vectors(seed=1, folder="other")
    before = PAGES_FILE.read_bytes()
    after = Path("other-vectors/pages.parquet").read_bytes()
    real_read = embeddings.read

    def read_while_rewritten(path, width):
        if path.name != PAGES_FILE.name:
            yield from real_read(path, width)
            return
        PAGES_FILE.write_bytes(after)  # it has been hashed by now
        yield from real_read(path, width)
        if restored:
            PAGES_FILE.write_bytes(before)

    with monkeypatch.context() as patch:
        patch.setattr(embeddings, "read", read_while_rewritten)
        assert "pages.parquet changed while" in run(*command, code=3).err
    assert not Path("r").exists()

    def evaluate(version):
        if PAGES_FILE.read_bytes() != version:
            PAGES_FILE.write_bytes(version)
        return ask(*command)["result_id"]

    later = [evaluate(before), evaluate(after)]
    shutil.rmtree("r")
    new_home()
    assert later == [evaluate(before), evaluate(after)]
    assert later[0] != later[1]


def test_an_interrupted_import_resumes(command, new_home):
    real_read = embeddings.read

    def read_seven_pages(path, width):
        yield from islice(real_read(path, width), 7)
        if path.name == PAGES_FILE.name:
            raise KeyboardInterrupt

    process = run_forked(*command, before=lambda: setattr(embeddings, "read", read_seven_pages))
    process.join()
    assert process.exitcode == 130
    assert not Path("r").exists()
    resumed = ask(*command)
    assert resumed["run"]["computed"]["importing"] == 12 - 7
    new_home()
    assert ask(*command)["result_id"] == resumed["result_id"]
