"""Reading a store that may be read-only or absent, and unpacking a bundle on top of it."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import builders
from support.command import ask, run, run_apart
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.workflows.bundles.unpack import unpack
from vdrfreeze.workspace.store import archive
from vdrfreeze.workspace.store.home import Store, open_for_reading

ITEM = Embedding(np.array([[32767, 0]], np.int16))


def snapshot(root):
    files = [path for path in root.rglob("*") if path.is_file() and path.name != "gc.lock"]
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "home/store"


@pytest.fixture
def ref(root):
    store = Store(root, Reporter())
    (saved,) = store.vectors.save([(b"key", ITEM)]).values()
    store.vectors.register([saved])
    del store
    gc.collect()
    return saved


@pytest.mark.parametrize("cache", ["intact", "missing", "damaged"])
def test_the_real_store_is_read_and_never_changed(root, ref, cache):
    if cache == "missing":
        (root / "steps.sqlite").unlink()
    if cache == "damaged":
        (root / "steps.sqlite").write_bytes(b"x" * 5000)
    before = snapshot(root)
    overlay = open_for_reading(root, Reporter())
    assert overlay.root.parent == root / "tmp"
    assert overlay.vectors.find_verified([ref.digest]) == {ref.digest: ref}
    added = overlay.blobs.put([b"new"])
    scratch = overlay.scratch()
    assert scratch.blobs.holds(added)
    assert scratch.blobs.holds(ref.shard)
    assert scratch.vectors.find([b"key"]) == {}
    del overlay, scratch
    gc.collect()
    assert snapshot(root) == before


def test_it_keeps_gc_away(root, ref):
    overlay = open_for_reading(root, Reporter())
    assert "another job" in run_apart("store", "gc", code=3).err
    assert overlay.blobs.holds(ref.shard)


@pytest.mark.parametrize("name", ["absent/store", "file/store", "file"])
def test_no_store_is_created(tmp_path, name):
    Path("file").write_text("plain")
    overlay = open_for_reading(tmp_path / name, Reporter())
    assert not overlay.blobs.holds("0" * 64)
    assert overlay.vectors.find_verified(["0" * 64]) == {}
    assert overlay.kept() == {}
    assert overlay.scratch().blobs.holds(overlay.blobs.put([b"new"]))
    folder = overlay.root
    del overlay
    gc.collect()
    assert not folder.exists()
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_read_only_mount(root, ref, has_cache):
    if not has_cache:
        (root / "steps.sqlite").unlink()
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    read_only = ["unshare", "-rm", "sh", "-c", mount, root]
    if sys.platform != "linux" or subprocess.run([*read_only, "true"]).returncode:
        pytest.skip("a private read-only mount is not allowed here")
    script = f"""
from pathlib import Path
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.store.home import open_for_reading
store = open_for_reading(Path({str(root)!r}), Reporter())
store.scratch().blobs.put([b"new"])
print(*store.vectors.find_verified([{ref.digest!r}]), store.root)
"""
    digest, folder = subprocess.check_output([*read_only, sys.executable, "-c", script]).split()
    assert digest.decode() == ref.digest
    assert not Path(folder.decode()).exists()


@pytest.mark.parametrize("kind", ["overlay", "scratch"])
def test_a_bundle_unpacks_into_a_temporary_store(encoder, tmp_path, kind):
    made = ask("eval", builders.documents(), "--encoder", encoder)
    run("pack", made["path"], "--vectors", "--pages", "--out", "b")
    real = tmp_path / "real"
    Store(real, Reporter())
    gc.collect()
    before = snapshot(tmp_path)
    store = open_for_reading(real, Reporter())
    if kind == "scratch":
        store = store.scratch()
    (result,) = unpack(store, Path("b"), store.root / "into").results
    (listing,) = Path(result).glob("query-vectors-*")
    wanted = set(listing.read_text().split())
    assert store.vectors.find_verified(wanted).keys() == wanted
    del store
    gc.collect()
    assert snapshot(tmp_path) == before


def test_a_bundle_is_told_from_other_paths():
    run("pack", builders.documents(), "--out", "whole")
    run("pack", "bench", "--split", "1kB", "--out", "split")
    Path("cut").write_bytes(Path("whole").read_bytes()[:20])
    Path("empty").touch()
    for name in ("whole", "split", "split.001", "split.002", "cut"):
        assert archive.is_bundle(Path(name))
    for name in ("bench", "bench/questions.csv", "absent", "absent/too", "empty", "."):
        assert not archive.is_bundle(Path(name))
    Path("split.001").unlink()
    assert archive.is_bundle(Path("split"))
