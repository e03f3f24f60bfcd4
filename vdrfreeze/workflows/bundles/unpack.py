"""`unpack`: hashes a bundle into the store, and only then writes what names its blobs.

A bundle may leave out what an earlier one carried. The machine that packed that one never stored
the files that were made for it, and `store gc` may have removed others. So they are looked for,
and whatever is found counts only if it has the right hash.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from vdrfreeze import digests, files, limits, paths
from vdrfreeze.benchmarks import sensitive
from vdrfreeze.choices import DEPTHS, Depth
from vdrfreeze.content import bundled_pages
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats import bundle, encoder, lockfile, manifest, model_pin, vectors
from vdrfreeze.formats.base import Pin, Record, read_toml
from vdrfreeze.models import finding
from vdrfreeze.models.packages import families
from vdrfreeze.progress import counted
from vdrfreeze.results import result_files, result_vectors, seal
from vdrfreeze.verifier import envelope, kinds, statement
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows.bundles import descriptions
from vdrfreeze.workspace import snapshot
from vdrfreeze.workspace.store import archive, vector_store
from vdrfreeze.workspace.store.home import Brought, Store


class Unpacked(Record, frozen=True):
    """Says where a bundle's entries were written, as --json prints it."""

    bundle_id: str
    blobs: int
    lockfiles: list[str]
    encoders: list[str]  # each as --encoder takes it
    results: list[str]
    depths: dict[str, Depth]  # by result: the deepest level of `verify` that the bundle allows


def unpack(store: Store, given: Path, into: Path) -> Unpacked:
    """Put a bundle's blobs into `store`, and its lockfiles, encoders and results below `into`.

    Nothing else is written. `given` is the bundle, or any of its parts. Raises CheckFailed if it
    is damaged, and Unavailable if the disk is too small or an earlier bundle must come first.
    """
    parts = archive.parts_of(given)
    encoded = archive.index_bytes(parts)
    index = bundle.decode(encoded, given)
    _require_disk_space(store, index, given)
    _extract(store, parts, index)
    placer = Placer(store, index, into)
    for digest in index.shards:
        if digest not in index.left_out or store.blobs.holds(digest):
            _register_shard(store, digest, placer.blob(digest))
    if absent := _restore_left_out(store, index, into):
        problem = f"{given} leaves out {counted(len(absent), 'file')} that the store lacks"
        raise Unavailable(problem, "Unpack the earlier bundle first.", absent)

    pages = {pixels: blob for pixels, blob in index.pages.items() if store.blobs.holds(blob)}
    bundled_pages.register(store, pages)
    lockfiles = [str(placer.place_lockfile(entry)) for entry in index.lockfiles]
    encoders = [placer.place_encoder(entry) for entry in index.encoders]
    results = [str(placer.place_result(entry)) for entry in index.results]
    depths = [_deepest_level(read_result(store, entry), index) for entry in index.results]
    return Unpacked(
        bundle_id=bundle.bundle_id(encoded),
        blobs=len(index.blobs),
        lockfiles=lockfiles,
        encoders=encoders,
        results=results,
        depths=dict(zip(results, depths, strict=True)),
    )


def _deepest_level(result: SignedResult, index: bundle.BundleIndex) -> Depth:
    """Return the deepest level at which a result can be verified from its bundle alone."""
    try:
        kind = kinds.of(result)
        manifest = result.retrieval() if kind is kinds.RETRIEVAL else None
    except VdrfreezeError:  # `verify` will say what is wrong with it
        return "metrics"
    if not index.has_data or kind is kinds.LEAKAGE:
        return "metrics"
    if manifest is None:
        return "inputs"
    levels = [one.system.deepest_level(bool(index.shards)) for one in manifest.lineage]
    return min(levels, key=DEPTHS.index)


def _require_disk_space(store: Store, index: bundle.BundleIndex, given: Path) -> None:
    new = [size for digest, size in index.blobs.items() if not store.blobs.path(digest).exists()]
    free = shutil.disk_usage(store.root).free
    if sum(new) > free:
        raise Unavailable(
            f"{given} needs {sum(new):,} bytes, and {store.root} has {free:,} free",
            "Free some space, or set VDRFREEZE_HOME to a larger disk.",
        )


def _extract(store: Store, parts: list[Path], index: bundle.BundleIndex) -> None:
    """Store every intact blob, and then raise one CheckFailed that names all damage."""
    faults = dict.fromkeys(index.blobs, "is missing or cut off")
    unlisted: list[str] = []

    def take(name: str, size: int, content: Iterator[bytes]) -> bool:
        if name == bundle.INDEX_NAME:
            return all(content)  # which reads past it
        digest = name.removeprefix("blobs/")
        if index.blobs.get(digest) != size:
            unlisted.append(f"{name[:100]} is not in the index with that size")
            return False
        faults[digest] = "is damaged"
        if store.blobs.put(content, expected=digest) == digest:
            del faults[digest]
        advance(size)
        return True

    with store.reporter.stage("Unpacking", sum(index.blobs.values()), "byte") as advance:
        is_whole = archive.read(parts, take)
    problems = [f"blobs/{digest} {fault}" for digest, fault in faults.items()] + unlisted
    if problems or not is_whole:
        advice = "Its intact files were stored, and nothing else was written. Copy all of it again."
        raise CheckFailed(f"{parts[0]} is damaged", advice, problems or ["its end is cut off"])


def _register_shard(store: Store, digest: str, path: Path) -> None:
    """Let a shard's vectors be found by their content. Raises CheckFailed if any is invalid."""
    items = vectors.read_items(path)
    if not all(map(vectors.is_scorable, items)):
        problem = f"blobs/{digest} holds vectors that are not unit-length int16 within the limits"
        raise CheckFailed(problem, "Pack it again.")
    store.vectors.register(
        [vector_store.describe(item, digest, row) for row, item in enumerate(items)]
    )


class Placer:
    """Writes the entries of a bundle whose blobs are in the store, and has the store keep them.

    It chooses every path itself, and never overwrites a file that differs: NAME-2 is used instead.
    """

    def __init__(self, store: Store, index: bundle.BundleIndex, into: Path) -> None:
        self._store = store
        self._index = index
        self._into = into

    def blob(self, digest: str) -> Path:
        """Return where a blob lies. Raises CheckFailed if the bundle's index does not list it."""
        if digest not in self._index.blobs and digest not in self._index.left_out:
            raise CheckFailed(f"the bundle is incomplete: it lacks {digest}", "Pack it again.")
        return self._store.blobs.path(digest)

    def place_lockfile(self, entry: bundle.BundleEntry) -> Path:
        """Write a lockfile, and return its path."""
        locked = lockfile.read(self.blob(entry.blob))
        if self._index.has_data:
            for task in locked.tasks:
                for _, pin in task.spec.sourced(task.files):
                    self.blob(pin.sha256)
        sensitive.remember(self._store, locked.tasks)
        stems = self._numbered(paths.LOCKFILES, entry)
        return self._write(entry, (stem.with_name(stem.name + lockfile.SUFFIX) for stem in stems))

    def place_encoder(self, entry: bundle.BundleEntry) -> str:
        """Write an encoder.toml, and return what --encoder takes: a built-in name, or a folder."""
        if "repositories" in read_toml(self.blob(entry.blob)):
            return self._place_model(entry)
        spec = encoder.read(self.blob(entry.blob))
        for file in spec.all_files:
            self.blob(file.sha256 or f"the hash of {file.path}")
        folders = self._numbered(paths.PINNED_ENCODERS, entry)
        folder = self._write(entry, (one / encoder.FILE_NAME for one in folders)).parent
        if folder.name in families.built_in():
            ours, _ = families.find(folder.name)
            if (ours.pages, ours.queries, ours.files) == (spec.pages, spec.queries, spec.files):
                return folder.name
        return str(folder)

    def place_result(self, entry: bundle.BundleEntry) -> Path:
        """Write a result's folder, and return it. Its signature is left for `verify` to check."""
        sealed = limits.read_file(self.blob(entry.blob), limits.MANIFEST_BYTES)
        subjects = read_result(self._store, entry).statement.subject
        if odd := [one.name for one in subjects if not manifest.SUBJECT_NAME.fullmatch(one.name)]:
            problem = "a result in the bundle has files with names that vdrfreeze never gives"
            raise CheckFailed(problem, "Pack it again.", odd)
        folders = self._numbered(paths.RESULTS, entry)
        folder = _first_free((one / manifest.FILE_NAME for one in folders), entry).parent
        is_new = not (folder / manifest.FILE_NAME).exists()
        sources = {one.name: self.blob(one.digest.sha256) for one in subjects}
        seal.write_folder(folder, sources, sealed)
        self._keep(folder, is_new)
        return folder

    def _place_model(self, entry: bundle.BundleEntry) -> str:
        """Write a model.toml, and return its folder, or its name if that leads to the folder."""
        pinned = model_pin.read_pin(self.blob(entry.blob))
        for _, pin in pinned.files:
            self.blob(pin.sha256)
        folders = self._numbered(paths.PINNED_ENCODERS, entry)
        path = self._write(entry, (one / model_pin.FILE_NAME for one in folders))
        return pinned.model if path == snapshot.pin_path(pinned.model) else str(path.parent)

    def _numbered(self, parent: Path, entry: bundle.BundleEntry) -> Iterable[Path]:
        return files.numbered(self._into / parent, files.safe_name(entry.name))

    def _write(self, entry: bundle.BundleEntry, candidates: Iterable[Path]) -> Path:
        path = _first_free(candidates, entry)
        is_new = not path.exists()
        files.write(path, self.blob(entry.blob).read_bytes())
        self._keep(path, is_new)
        return path

    def _keep(self, path: Path, is_new: bool) -> None:
        """Note a path with what has come for it, in this bundle and in any earlier one."""
        brought = Brought(data=self._index.has_data, vectors=bool(self._index.shards))
        if not is_new and path.resolve() in self._store.kept():
            earlier = self._store.brought(path)
            if earlier is None:  # it was made here
                return
            brought = Brought(brought.data or earlier.data, brought.vectors or earlier.vectors)
        self._store.keep(path, brought)


def read_result(store: Store, entry: bundle.BundleEntry) -> SignedResult:
    """Open one of a bundle's results from the store's blobs. Its signature is not checked."""
    sealed = limits.read_file(store.blobs.path(entry.blob), limits.MANIFEST_BYTES)
    signed = statement.decode(envelope.parse(sealed).payload_bytes())
    blobs = {one.digest.sha256: store.blobs.path(one.digest.sha256) for one in signed.subject}
    return SignedResult(Path(entry.name), signed, [], blobs)


def _first_free(candidates: Iterable[Path], entry: bundle.BundleEntry) -> Path:
    """Return the first path that is unused, or that already holds the entry's very bytes."""
    return next(p for p in candidates if not p.exists() or digests.of_file(p) == entry.blob)


def _restore_left_out(store: Store, index: bundle.BundleIndex, into: Path) -> list[str]:
    """Put the left-out blobs that can be found into the store, and return those still needed.

    They may be among the kept lockfiles and results, be pinned files in a folder below `into`, or
    follow from the bundle's results. Rendered pages are never needed, and shards are not if the
    store has the results' vectors in others.
    """
    wanted = {digest for digest in index.left_out if not store.blobs.holds(digest)}
    wanted -= set(index.pages.values())
    if not wanted:
        return []
    restorer = _Restorer(store, wanted)
    restorer.take_files(_kept_files(store))
    with suppress(VdrfreezeError, FileNotFoundError):  # a result, or a file of it, is still absent
        results = [read_result(store, entry) for entry in index.results]
        for result in results:
            restorer.take_pinned(result, into)
            restorer.make_descriptions(result)
        if results and all(_has_vectors(store, result) for result in results):
            wanted -= set(index.shards)
    return sorted(wanted)


class _Restorer:
    """Stores the blobs that are `wanted`, and takes each out of that set."""

    def __init__(self, store: Store, wanted: set[str]) -> None:
        self._store = store
        self._wanted = wanted

    def take_files(self, paths: Iterable[Path]) -> None:
        """Store those of these files that are wanted."""
        for path in paths:
            with suppress(PermissionError):
                digest = digests.of_file(path)
                if digest in self._wanted:
                    self._wanted.discard(self._store.blobs.put(files.chunks(path), digest))

    def take_pinned(self, result: SignedResult, into: Path) -> None:
        """Look for a result's data and encoder in `into`, and in its folders two levels deep."""
        needed = result_files.of(result)
        folders = [into, *into.glob("*/"), *into.glob("*/*/")]
        for _, pin in (*needed.data, *needed.encoder, *((None, pin) for pin in needed.ocr)):
            if pin.sha256 in self._wanted:
                self.take_files(_candidates(pin, folders))
            if pin.sha256 in self._wanted:
                return  # the earlier bundle is needed in any case

    def make_descriptions(self, result: SignedResult) -> None:
        """Make a result's lockfiles and its encoder.toml again, as `pack` made them."""
        if kinds.of(result) is not kinds.RETRIEVAL:
            return
        manifest = result.retrieval()
        for encoded in descriptions.result_lockfiles(manifest).values():
            self._take_bytes(encoded)
        for one in manifest.lineage:
            with suppress(Unavailable):  # the bundle came without the encoder's files
                if model := finding.files_recorded(self._store, one.system):
                    self._take_bytes(model.description)

    def _take_bytes(self, data: bytes) -> None:
        if digests.of_bytes(data) in self._wanted:
            self._wanted.discard(self._store.blobs.put([data]))


def _kept_files(store: Store) -> Iterator[Path]:
    """Yield the lockfiles and encoder.toml files that the store keeps, and its results' files."""
    for path in store.kept():
        yield from filter(Path.is_file, [path, *path.glob("*")])


def _candidates(pin: Pin, folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the files in these folders that have a pin's path and size."""
    name = PureWindowsPath(pin.path)  # which knows both kinds of slash, and drives
    if name.anchor or ".." in name.parts:
        return
    for folder in folders:
        path = folder / pin.path
        with suppress(OSError):
            if path.is_file() and path.stat().st_size == pin.size:
                yield path


def _has_vectors(store: Store, result: SignedResult) -> bool:
    try:
        for score in result_files.of(result).with_vectors:
            result_vectors.find(store, result, score)
    except Unavailable:
        return False
    return True
