"""Fetching and pinning, against a Hub and a web server on loopback."""

import hashlib
import json
import shutil
import socket
from pathlib import Path

import pytest

from support import builders, results
from support.command import ask, run
from support.hub import HEAD

TASK, REPOSITORY = "jinavdr/docvqa", "jinaai/docvqa"
SHARD = "data/test-00000-of-00001.parquet"
DATA = builders.parquet(builders.paired_rows(("red", "a"), ("blue", "b"), (None, "c")))
CHANGED = builders.parquet(builders.paired_rows(("red", "b"), ("blue", "b"), (None, "c")))
LOCKFILE = Path("lockfiles/jinavdr.lock.json")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def pinned():
    (task,) = json.loads(LOCKFILE.read_text())["tasks"]
    return task


@pytest.fixture(autouse=True)
def repository(hub):
    hub.repositories[REPOSITORY] = {".gitattributes": b"", "data/train-0.parquet": b"", SHARD: DATA}
    return hub.repositories[REPOSITORY]


def test_the_first_fetch_resolves_a_revision_pins_it_and_says_so(hub):
    assert f"no known revision, so {HEAD} is pinned" in run("fetch", TASK).err
    assert pinned()["spec"]["source"]["revision"] == HEAD
    assert pinned()["files"] == {
        "rows": [{"path": SHARD, "sha256": sha256(DATA), "size": len(DATA)}]
    }
    assert hub.downloads == [SHARD]


def test_a_listing_in_pages(hub):
    hub.page_size = 1
    assert results.counts(ask("fetch", TASK)["tasks"][0]) == (2, 3, 2)


def test_rate_limits_and_cut_transfers_are_retried_from_where_they_stopped(hub):
    hub.faults = [429, ("cut", 100), 503, ("cut", 50)]
    run("fetch", TASK)
    ranges = [asked for route, _, asked in hub.requests if route == "resolve"]
    assert ranges == [None, None, "bytes=100-", "bytes=100-", "bytes=150-"]


def test_a_download_resumes_in_a_later_run(hub):
    hub.faults = [("cut", 700), *[503] * 40]
    assert "run again to resume" in run("fetch", TASK, code=3).err
    assert not LOCKFILE.exists()
    hub.faults, hub.requests = [], []
    run("fetch", TASK)
    assert hub.requests == [("resolve", SHARD, "bytes=700-")]


def test_wrong_bytes_of_the_right_length_are_refused(hub):
    hub.swapped[SHARD] = wrong = DATA[:-1] + b"2"
    error = run("fetch", TASK, code=1).err
    assert sha256(DATA) in error
    assert sha256(wrong) in error
    assert "--update" not in error  # which would take the same hash from the listing
    assert not list(Path("home/store").glob("blobs/*/*"))


def test_data_that_changes_under_its_name_fails_until_it_is_accepted(repository, new_home):
    run("fetch", TASK)
    before = LOCKFILE.read_bytes()
    repository[SHARD] = CHANGED
    new_home()
    error = run("fetch", TASK, code=1).err
    assert sha256(DATA) in error
    assert sha256(CHANGED) in error
    assert "fetch --update" in error
    assert "--update" not in run("fetch", LOCKFILE, code=1).err
    assert LOCKFILE.read_bytes() == before
    run("fetch", TASK, "--update")
    assert pinned()["files"]["rows"][0]["sha256"] == sha256(CHANGED)


def test_update_is_not_advised_for_a_pin_that_the_source_still_lists(hub, new_home):
    run("fetch", TASK)
    hub.swapped[SHARD] = CHANGED
    new_home()
    assert "--update" not in run("fetch", TASK, code=1).err
    run("fetch", TASK, "--update", code=1)


def test_counts_are_checked_against_the_lockfile():
    run("fetch", TASK)
    LOCKFILE.write_text(LOCKFILE.read_text().replace('"queries": 2,', '"queries": 3,'))
    assert "differs from its lockfile" in run("inspect", TASK, code=1).err


def test_a_gated_repository_needs_the_token(hub, monkeypatch):
    hub.tokens[REPOSITORY] = "made-up"
    assert "is gated" in run("fetch", TASK, code=3).err
    monkeypatch.setenv("HF_TOKEN", "made-up")
    run("fetch", TASK)
    assert "made-up" not in LOCKFILE.read_text()


def test_a_dry_run_lists_files_sizes_and_licences(hub):
    (file,) = ask("fetch", TASK, "--dry-run")["files"]
    assert (file["path"], file["size"], file["license"]) == (SHARD, len(DATA), "cc-by-4.0")
    assert "cc-by-4.0" in run("fetch", TASK, "--dry-run").out
    assert (hub.downloads, LOCKFILE.exists()) == ([], False)


def test_locked_forbids_writing_a_lockfile(encoder):
    assert "--locked" in run("eval", TASK, "--encoder", encoder, "--locked", code=3).err
    run("fetch", TASK)
    run("eval", TASK, "--encoder", encoder, "--locked")


def test_the_card_says_where_the_files_are(repository):
    card = (
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - {split: test, path: v2/*}\n---"
    )
    repository |= {"README.md": card.encode(), "v2/x.parquet": CHANGED}
    run("fetch", TASK)
    assert pinned()["files"]["rows"][0]["path"] == "v2/x.parquet"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"other/x.csv": b""}, ["expected default/test", "found other/x.csv"]),
        ({"data/train-00000-of-00001.parquet": DATA}, ["no files for the split 'test'"]),
        ({"data/test-00000-of-00002.parquet": DATA}, ["1 of 2 shards"]),
        (
            {SHARD: builders.parquet([{"q": "x", "image": b"", "id": 1}])},
            ["query", "found q, image"],
        ),
    ],
)
def test_an_unexpected_layout_says_what_was_expected_and_found(hub, files, said):
    hub.repositories[REPOSITORY] = files
    error = run("fetch", TASK, code=2).err
    assert [words for words in said if words not in error] == []


@pytest.mark.parametrize("place", [".", "docvqa", REPOSITORY])
def test_a_plain_copy_is_adopted(hub, place):
    builders.write(Path("copy", place), {SHARD: DATA})
    run("fetch", TASK, "--from", "copy")
    assert (pinned()["counts"]["pages"], hub.requests) == (3, [])


def test_a_hub_cache_is_adopted_with_its_revision_and_is_not_trusted(hub, new_home):
    cache = Path("hf/hub/datasets--jinaai--docvqa").resolve()
    builders.write(cache, {f"blobs/{sha256(DATA)}": DATA, "refs/main": "cd" * 20})
    (link := cache / "snapshots" / ("cd" * 20) / SHARD).parent.mkdir(parents=True)
    link.symlink_to(f"../../../blobs/{sha256(DATA)}")
    run("fetch", TASK, "--from", "hf")
    assert (pinned()["spec"]["source"]["revision"], hub.requests) == ("cd" * 20, [])
    link.write_bytes(CHANGED)
    LOCKFILE.unlink()
    new_home()
    assert "does not match its pin" in run("fetch", TASK, "--from", "hf", code=1).err


def test_files_on_a_web_server(hub, encoder):
    hub.repositories["web/site"] = builders.document_files(builders.QUESTIONS.encode())
    description = f"""[site]
        layout = "documents"
        source.url = "{hub.url}/web/site/resolve/main"
        files = {{ questions = ["questions.csv"], documents = ["a.pdf", "b.pdf"] }}"""
    hub.faults = [("cut", 20)]
    run("fetch", builders.write("site", {"benchmark.toml": description}))
    result = ask("eval", "lockfiles/site.lock.json", "--encoder", encoder, "--offline")
    assert results.counts(result["tasks"][0]) == (3, 5, 4)


def test_a_folders_lockfile_outlives_changes_to_the_folder(encoder):
    run("fetch", bench := builders.documents())
    first = ask("eval", bench, "--encoder", encoder)["result_id"]
    builders.documents(questions=builders.QUESTIONS + "more,b.pdf,1\n")
    assert ask("eval", bench, "--encoder", encoder)["result_id"] != first
    assert "questions.csv: pinned" in run("fetch", bench, code=1).err
    shutil.rmtree(bench)
    assert ask("eval", "lockfiles/bench.lock.json", "--encoder", encoder)["result_id"] == first


def test_offline_opens_no_socket_and_names_all_that_is_missing(hub, encoder, monkeypatch):
    hub.repositories["jinaai/arxivqa"] = {SHARD: CHANGED}
    command = ["eval", TASK, "jinavdr/arxivqa", "--encoder", encoder]
    run(*command)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection"))
    run(*command)
    run(*command, "--offline")
    for digest in map(sha256, (DATA, CHANGED)):
        Path("home/store/blobs", digest[:2], digest).unlink()
    error = ask(*command, "--offline", code=3)["error"]
    assert error["evidence"] == [f"{REPOSITORY}: {SHARD}", f"jinaai/arxivqa: {SHARD}"]


def test_a_lockfile_from_a_later_release_asks_for_an_upgrade():
    builders.write(".", {"x.lock.json": '{"version": 2}'})
    assert "Upgrade vdrfreeze" in run("inspect", "x.lock.json", code=2).err
