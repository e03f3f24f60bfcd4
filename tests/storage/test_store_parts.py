"""The store's own classes. Most tests damage a healthy store in one named way."""

import gc
import hashlib
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from support import builders
from support.command import ask, run
from vdrfreeze import digests
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import vectors
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.manifest import History
from vdrfreeze.formats.vectors import SHARD_METADATA, Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.store import history, leases, vector_store
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.vector_store import BY_CONTENT

ROOT = Path("store")
ABSENT = "0" * 64


def item(seed, tokens=3):
    random = np.random.default_rng(seed)
    return fixed.quantize(Embedding(random.normal(size=(tokens, 8)), random.random((tokens, 2))))


ITEMS = [item(0), item(1, tokens=5), item(2, tokens=0)]
DIGESTS = [vectors.digest(one) for one in ITEMS]


def reopened():
    """Open the store as a later process would."""
    return Store(ROOT.resolve(), Reporter())


@pytest.fixture
def store(hub):
    return reopened()


@pytest.fixture
def refs(store):
    """Save and register ITEMS in one shard, and return their references by digest."""
    saved = store.vectors.save((bytes([row]), one) for row, one in enumerate(ITEMS))
    store.vectors.register(saved.values())
    return {ref.digest: ref for ref in saved.values()}


@pytest.fixture
def shard(refs):
    return refs[DIGESTS[0]].shard


@pytest.fixture
def hashed(monkeypatch):
    """Collects the names of the files that are hashed."""
    names = []
    of_file = digests.of_file
    monkeypatch.setattr(digests, "of_file", lambda path: names.append(path.name) or of_file(path))
    return names


def alter(path, change, keep_time=False):
    data = path.read_bytes()
    modified = path.stat().st_mtime_ns
    path.unlink()
    path.write_bytes(change(data))
    os.utime(path, ns=(modified, modified if keep_time else modified + 10**10))


def flip_a_vector(data):
    return data.replace(ITEMS[0].vectors.tobytes(), ITEMS[0].vectors[::-1].tobytes())


def sql(statement, *parameters):
    with closing(sqlite3.connect(ROOT / "steps.sqlite")) as database, database:
        database.execute(statement, parameters)


def arrow_file(columns, metadata=SHARD_METADATA):
    table = pa.table(columns, metadata=metadata)
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def matrices(rows, kind, width=2):
    return pa.array([rows], pa.large_list(pa.list_(kind, width)))


def shard_with(rows, kind, positions=()):
    columns = {"vectors": matrices(rows, kind), "positions": matrices(positions, pa.float64())}
    return arrow_file(columns)


def test_a_result_still_verifies_after_its_cache_is_deleted(encoder):
    result = ask("eval", builders.documents(), "--encoder", encoder)["path"]
    Path("home/store/steps.sqlite").unlink()
    assert "scores" in run("verify", result, "--depth", "scores").out


@pytest.mark.parametrize("method", ["locate", "find_verified"])
@pytest.mark.parametrize("was_indexed", [False, True])
@pytest.mark.parametrize("loss", ["the cache", "a record", "a checksum", "another's record"])
def test_vectors_are_found_without_their_records(store, refs, method, was_indexed, loss):
    if was_indexed:
        store.vectors.reindex()
    key = BY_CONTENT.key(DIGESTS[0])
    {
        "the cache": store.cache.path.unlink,
        "a record": lambda: sql("DELETE FROM steps WHERE key = ?", key),
        "a checksum": lambda: sql("UPDATE steps SET checksum = x'00' WHERE key = ?", key),
        "another's record": lambda: store.cache.put({key: refs[DIGESTS[1]]}),
    }[loss]()
    assert getattr(reopened().vectors, method)(iter(DIGESTS)) == refs


@pytest.mark.parametrize("wrong", ["row", "no such row", "negative row", "no shard", "other shard"])
def test_a_wrong_record_is_corrected(store, refs, wrong):
    other = store.blobs.put([vectors.encode_shard([item(9)])])
    store.vectors.reindex()
    changes = {
        "row": {"row": 1},
        "no such row": {"row": 3},
        "negative row": {"row": -3},
        "no shard": {"shard": store.blobs.put([b"text"])},
        "other shard": {"shard": other},
    }[wrong]
    store.cache.put({BY_CONTENT.key(DIGESTS[0]): replace(refs[DIGESTS[0]], **changes)})
    assert reopened().vectors.find_verified(DIGESTS) == refs
    assert reopened().vectors.locate(DIGESTS) == refs


def test_locating_registered_vectors_hashes_nothing(refs, hashed):
    assert reopened().vectors.locate(DIGESTS) == refs
    assert hashed == []


def test_a_shard_that_is_gone_is_not_located(store, refs, shard):
    store.blobs.path(shard).unlink()
    later = reopened().vectors
    assert later.locate(DIGESTS) == later.find_verified(DIGESTS) == later.find([b"\0"]) == {}
    assert later.damaged_shards == []


@pytest.mark.parametrize("loss", ["removed", "rotten"])
def test_a_second_copy_is_used_only_once_the_first_is_lost(store, refs, shard, loss):
    copy = store.blobs.put([vectors.encode_shard(ITEMS[::-1])])
    store.vectors.reindex()
    assert store.vectors.locate(DIGESTS) == refs
    if loss == "removed":
        store.blobs.path(shard).unlink()
    else:
        alter(store.blobs.path(shard), flip_a_vector, keep_time=True)
    later = reopened().vectors
    assert [ref.shard for ref in later.find_verified(DIGESTS).values()] == [copy] * 3
    assert later.damaged_shards == ([] if loss == "removed" else [shard])


def test_only_shards_are_hashed_and_only_by_the_first_process(store, shard, hashed):
    for data in (b"", b"text", arrow_file({"a": [1]}, None), arrow_file({"a": [1]}, {"b": "c"})):
        store.blobs.put([data])
    builders.write(ROOT / "blobs", {"00/Thumbs.db": "ARROW1", f"ff/{ABSENT}": "ARROW1"})
    for _ in range(2):
        later = reopened().vectors
        assert later.locate([ABSENT]) == {}
        assert (hashed, later.damaged_shards) == ([shard], [])


def test_one_object_reindexes_once(store):
    assert store.vectors.locate(DIGESTS) == {}
    store.blobs.put([vectors.encode_shard(ITEMS)])
    assert store.vectors.locate(DIGESTS) == store.vectors.find_verified(DIGESTS) == {}
    assert reopened().vectors.locate(DIGESTS).keys() == set(DIGESTS)


SHARD_DAMAGE = {
    "a vector": flip_a_vector,
    "the start": lambda data: bytes(200) + data[200:],
    "cut in half": lambda data: data[: len(data) // 2],
    "cut within the schema": lambda data: data[:20],
}


@pytest.mark.parametrize("how", SHARD_DAMAGE)
@pytest.mark.parametrize("was_indexed", [False, True])
def test_a_damaged_shard_is_named_and_not_served(store, shard, how, was_indexed):
    if was_indexed:
        store.vectors.reindex()
        sql("DELETE FROM steps WHERE key = ?", BY_CONTENT.key(DIGESTS[0]))
    else:
        store.cache.path.unlink()
    alter(store.blobs.path(shard), SHARD_DAMAGE[how])
    later = reopened().vectors
    assert later.damaged_shards == []
    assert later.locate(DIGESTS[:1]) == later.find_verified(DIGESTS) == {}
    assert later.damaged_shards == [shard]


def test_a_blob_that_cannot_be_opened_is_named_and_one_that_vanished_is_not(store, monkeypatch):
    store.blobs.path(ABSENT).mkdir(parents=True)
    monkeypatch.setattr(store.blobs, "digests", lambda: [ABSENT, "1" * 64])
    assert store.vectors.reindex() == [ABSENT]


UNIT = [[32767, 0]]
NOT_SHARDS = {
    "other columns": {"a": [1]},
    "numbers, not lists": {"vectors": [1], "positions": [1]},
    "no batch": {"vectors": pa.array([], pa.int16())},
    "words as positions": {
        "vectors": matrices(UNIT, pa.int16()),
        "positions": matrices([["a", "b"]], pa.string()),
    },
}


@pytest.mark.parametrize("how", NOT_SHARDS)
def test_a_file_that_only_says_it_is_a_shard_stops_nothing(store, refs, how):
    odd = store.blobs.put([arrow_file(NOT_SHARDS[how])])
    store.cache.path.unlink()
    assert store.vectors.reindex() == [odd]
    assert store.vectors.locate(DIGESTS) == refs


CONTENTS = {
    "unit int16": (shard_with(UNIT, pa.int16()), True),
    "too long": (shard_with([[32767, 32767]], pa.int16()), False),
    "int8": (shard_with([[127, 0]], pa.int8()), False),
    "bits": (shard_with([[True, False]], pa.bool_()), False),
    "floats": (shard_with(UNIT, pa.float32()), False),
    "a position off the page": (shard_with(UNIT, pa.int16(), [[2, 2]]), False),
}


@pytest.mark.parametrize("what", CONTENTS)
def test_only_valid_stored_vectors_are_registered(store, what):
    data, is_valid = CONTENTS[what]
    (content,) = vectors.read_items(store.blobs.path(store.blobs.put([data])))
    assert store.vectors.reindex() == []
    assert bool(store.vectors.locate([vectors.digest(content)])) == is_valid


def test_a_record_cannot_have_invalid_vectors_scored(store):
    (ref,) = store.vectors.save([(b"key", Embedding(np.full((1, 8), 32767, np.int16)))]).values()
    store.vectors.register([ref])
    assert store.vectors.find_verified([ref.digest]) == {}


def test_only_vectors_of_unit_length_may_be_scored():
    items = [Embedding(np.array([[n, 0, 0, 0]], np.int16)) for n in range(32763, 32768)]
    expected = [False, False, True, True, True]  # within the root of the width
    assert [*map(vectors.is_scorable, items)] == expected


def test_vectors_that_arrived_before_a_failure_are_kept(store):
    def items():
        yield b"first", ITEMS[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.vectors.save(items())
    (ref,) = reopened().vectors.find([b"first", b"second"]).values()
    assert vectors.digest(store.vectors.load(ref)) == DIGESTS[0]


def test_blocks_give_every_item_once_across_shards(store, monkeypatch):
    monkeypatch.setattr(vector_store, "SHARD_BYTES", 100)
    monkeypatch.setattr(vector_store, "BLOCK_PAGES", 4)
    saved = store.vectors.save((bytes([seed]), item(seed)) for seed in range(7))
    assert len({ref.shard for ref in saved.values()}) == 3
    seeds = [6, 0, 2, 3, 5]
    found = []
    for indices, block in store.vectors.blocks([saved[bytes([seed])] for seed in seeds]):
        expected = np.vstack([item(seeds[index]).vectors for index in indices])
        assert np.array_equal(block.vectors, expected)
        found.append(indices.tolist())
    assert found == [[0, 1, 2, 3], [4]]


def test_bytes_that_were_not_expected_are_not_stored(store):
    assert store.blobs.put([b"a"], expected=ABSENT) == hashlib.sha256(b"a").hexdigest()
    assert store.blobs.digests() == list(ROOT.glob("tmp/*")) == []


def test_a_damaged_blob_counts_as_missing_until_it_is_stored_again(store):
    digest = store.blobs.put([b"content"])
    alter(store.blobs.path(digest), bytes.upper)
    assert not reopened().blobs.holds(digest)
    reopened().blobs.put([b"content"])
    assert reopened().blobs.holds(digest)


def test_a_scratch_store_reads_our_blobs_and_leaves_nothing(store):
    ours = store.blobs.put([b"ours"])
    store.cache.put({b"key": 1})
    scratch = store.scratch()
    own = scratch.blobs.put([b"its own"])
    assert scratch.blobs.holds(ours)
    assert scratch.cache.get([b"key"], int) == {}
    assert not store.blobs.holds(own)
    del scratch
    gc.collect()
    assert list(ROOT.glob("tmp/*")) == []


def test_repair_drops_only_the_damaged_record(store):
    store.cache.put({b"a": 1, b"b": 2})
    sql("UPDATE steps SET value = 'text' WHERE key = ?", b"a")
    assert store.cache.get([b"a", b"b"], int) == {b"b": 2}
    assert store.cache.faults() == ["1 records are damaged"]
    store.cache.repair()
    assert store.cache.faults() == []
    assert store.cache.get([b"a", b"b"], int) == {b"b": 2}


def test_a_cache_that_is_no_database_says_how_to_repair_it(store):
    store.cache.path.write_bytes(b"x" * 5000)
    with pytest.raises(Unavailable, match="store check --repair"):
        store.cache.get([b"a"], int)


def test_a_store_of_a_later_format_is_refused():
    builders.write(ROOT, {"version": "2\n"})
    with pytest.raises(BadInput, match="Upgrade vdrfreeze"):
        reopened()


@pytest.mark.parametrize("can_link", [True, False])
def test_pinned_files_are_laid_out_under_their_names(store, monkeypatch, can_link):
    def refuse(*_):
        raise OSError("this file system has no links")

    if not can_link:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    pin = store.add_file("sub/a.txt", builders.write(".", {"mine": "text"}) / "mine")
    for _ in range(2):
        file = store.folder_of([pin]) / "sub/a.txt"
        assert file.read_text() == "text"
        assert file.samefile(store.path_of(pin)) == can_link


@pytest.mark.parametrize("name", ["../a", "/a", "C:a", "a\\..\\..\\b", "", "a\0"])
def test_a_pinned_name_cannot_leave_its_folder(store, name):
    with pytest.raises(BadInput, match="outside its package"):
        store.folder_of([Pin(name, store.blobs.put([b"a"]), 1)])


def test_only_the_notes_of_absent_paths_are_forgotten(store):
    for name in ("stays", "goes"):
        store.keep(builders.write(name, {"file": "x"}))
    shutil.rmtree("goes")
    store.forget_absent()
    assert list(store.kept()) == [Path("stays").resolve()]


def test_a_dead_processs_lease_is_cleared_and_ours_is_not(store):
    ours = list(ROOT.glob("leases/*"))
    builders.write(ROOT / "leases", {"dead-1": ""})
    with leases.exclusive(ROOT):
        assert list(ROOT.glob("leases/*")) == ours != []


def test_history_counts_each_encoder_and_setting_once(store):
    assert not history.has_scored(store, "data", "a")
    assert history.record(store, "data", "a", ["full", "hac"]) == History(1, 2)
    assert history.record(store, "data", "a", ["hac"]) == History(1, 2)
    assert history.record(store, "data", ["b"], ["hac"]) == History(2, 3)
    assert history.has_scored(store, "data", "a")
    assert history.has_scored(store, "data", ["b"])
    assert not history.has_scored(store, "data", "c")
    assert not history.has_scored(store, "other data", "a")
