"""`unpack`: hashes a bundle into the store, and only then writes what names its blobs."""

import shutil
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from vdrfreeze import digests, files, limits
from vdrfreeze.attest import envelope, statement
from vdrfreeze.encoders import families
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import bundle, encoder, lockfile, manifest, vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.progress import counted
from vdrfreeze.retrieval import fixed
from vdrfreeze.store import archive, vector_store
from vdrfreeze.workflows import gallery, signed
from vdrfreeze.workflows.packages import PINNED
from vdrfreeze.workflows.selection import LOCKFILES
from vdrfreeze.workflows.workspace import Workspace


class Unpacked(Record, frozen=True):
    bundle_id: str
    blobs: int
    lockfiles: list[str]
    encoders: list[str]  # each as --encoder takes it
    results: list[str]


def read_index(given: Path) -> bundle.Index:
    return bundle.decode(_index_bytes(archive.parts_of(given)), given)


def unpack(workspace: Workspace, given: Path, into: Path) -> Unpacked:
    parts, store = archive.parts_of(given), workspace.store
    encoded = _index_bytes(parts)
    index = bundle.decode(encoded, given)
    size = sum(n for digest, n in index.blobs.items() if not store.blobs.path(digest).exists())
    if size > (free := shutil.disk_usage(store.root).free):
        advice = "Free some space, or set VDRFREEZE_HOME to a larger disk."
        raise Unavailable(
            f"{given} needs {size:,} bytes, and {store.root} has {free:,} free", advice
        )
    _extract(workspace, parts, index)
    if absent := [digest for digest in index.left_out if not store.blobs.holds(digest)]:
        problem = f"{given} leaves out {counted(len(absent), 'file')} that the store lacks"
        raise Unavailable(problem, "Unpack the earlier bundle first.", absent)

    placer = _Placer(workspace, index, into)
    for digest in index.shards:
        items = vectors.read_items(placer.blob(digest))
        if any(vectors.fault(i, i.vectors.shape[1]) or not fixed.is_unit_int16(i) for i in items):
            raise CheckFailed(f"blobs/{digest} holds vectors that no encoding gives")
        workspace.shelf.register(
            [vector_store.describe(item, digest, row) for row, item in enumerate(items)]
        )
    gallery.register(store, index.pages)
    return Unpacked(
        bundle_id=f"sha256:{digests.of_bytes(encoded)}",
        blobs=len(index.blobs),
        lockfiles=[str(placer.lockfile(entry)) for entry in index.lockfiles],
        encoders=[placer.encoder(entry) for entry in index.encoders],
        results=[str(placer.result(entry)) for entry in index.results],
    )


def _index_bytes(parts: list[Path]) -> bytes:
    try:
        name, size, content = archive.first(parts)
        if name == bundle.INDEX_NAME:
            limits.require_at_most(f"the index of {parts[0]}", size, limits.MANIFEST_BYTES, "bytes")
            return b"".join(content)
    except archive.DAMAGE as error:
        if archive.looks_like_one(parts):
            raise CheckFailed(f"the start of {parts[0]} is damaged", "Copy it again.") from error
    raise BadInput(f"{parts[0]} is not a bundle", "Give a file that `vdrfreeze pack` wrote.")


def _extract(workspace: Workspace, parts: list[Path], index: bundle.Index) -> None:
    states = dict.fromkeys(index.blobs, "is missing or cut off")
    strangers: list[str] = []

    def take(name: str, size: int, content: Iterator[bytes]) -> bool:
        digest = name.removeprefix("blobs/")
        if name == bundle.INDEX_NAME:
            return all(content)
        if index.blobs.get(digest) != size:
            strangers.append(f"{name[:100]} is not in the index with that size")
            return False
        states[digest] = "is damaged"
        if workspace.store.blobs.put(content, expected=digest) == digest:
            del states[digest]
        advance(size)
        return True

    with workspace.reporter.stage("Unpacking", sum(index.blobs.values()), "byte") as advance:
        is_whole = archive.read(parts, take)
    problems = [f"blobs/{digest} {state}" for digest, state in states.items()] + strangers
    if problems or not is_whole:
        advice = "Its sound files were stored, and nothing else was written. Copy all of it again."
        raise CheckFailed(f"{parts[0]} is damaged", advice, problems or ["its end is cut off"])


class _Placer:
    """Chooses every path itself, and never overwrites a file that differs."""

    def __init__(self, workspace: Workspace, index: bundle.Index, into: Path) -> None:
        self._store, self._index, self._into = workspace.store, index, into

    def blob(self, digest: str) -> Path:
        if digest not in self._index.blobs and digest not in self._index.left_out:
            raise CheckFailed(f"the bundle is incomplete: it lacks {digest}", "Pack it again.")
        return self._store.blobs.path(digest)

    def lockfile(self, entry: bundle.Entry) -> Path:
        for task in lockfile.read(self.blob(entry.blob)).tasks:
            for pin in (pin for pins in task.files.values() for pin in pins):
                self.blob(pin.sha256)
        return self._write(entry, lambda name: LOCKFILES / f"{name}{lockfile.SUFFIX}")

    def encoder(self, entry: bundle.Entry) -> str:
        spec = encoder.read(self.blob(entry.blob))
        for file in spec.all_files:
            self.blob(file.sha256 or "a hash")
        folder = self._write(entry, lambda name: PINNED / name / encoder.FILE_NAME).parent
        if folder.name not in families.built_in():
            return str(folder)
        ours = families.find(folder.name)[0]
        is_ours = (ours.pages, ours.queries, ours.files) == (spec.pages, spec.queries, spec.files)
        return folder.name if is_ours else str(folder)

    def result(self, entry: bundle.Entry) -> Path:
        sealed = files.read(self.blob(entry.blob), limits.MANIFEST_BYTES)
        subjects = statement.decode(envelope.open_unchecked(sealed).payload).subject
        if odd := [s.name for s in subjects if not signed.SUBJECT_NAME.fullmatch(s.name)]:
            raise CheckFailed(
                "a result in the bundle has files that none of ours has", evidence=odd
            )
        path = self._free(entry, lambda name: signed.MANIFESTS / name / manifest.FILE_NAME)
        signed.place(path.parent, {s.name: self.blob(s.digest.sha256) for s in subjects}, sealed)
        self._store.keep(path.parent)
        return path.parent

    def _write(self, entry: bundle.Entry, path_of: Callable[[str], Path]) -> Path:
        path = self._free(entry, path_of)
        files.write(path, self.blob(entry.blob).read_bytes())
        self._store.keep(path)
        return path

    def _free(self, entry: bundle.Entry, path_of: Callable[[str], Path]) -> Path:
        stem = files.safe_name(entry.name)
        paths = (self._into / path_of(f"{stem}-{n}" if n > 1 else stem) for n in count(1))
        return next(p for p in paths if not p.exists() or digests.of_file(p) == entry.blob)
