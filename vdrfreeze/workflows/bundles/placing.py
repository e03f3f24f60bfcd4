"""Writes a bundle's lockfiles, encoders and results into a folder."""

from collections.abc import Iterable
from pathlib import Path

from vdrfreeze import digests, files, limits, paths
from vdrfreeze.attest import envelope, statement
from vdrfreeze.encoders import families
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import bundle, encoder, lockfile, manifest, model_pin
from vdrfreeze.formats.base import read_toml
from vdrfreeze.pipeline import result_folder
from vdrfreeze.pipeline.data import sensitive
from vdrfreeze.pipeline.snapshots import snapshot
from vdrfreeze.store.home import Brought, Store
from vdrfreeze.verifier.signed_result import SignedResult


class Placer:
    """Writes the entries of a bundle whose blobs are in the store, and has the store keep them.

    It chooses every path itself, and never overwrites a file that differs: NAME-2 is used instead.
    """

    def __init__(self, store: Store, index: bundle.Index, into: Path) -> None:
        self._store = store
        self._index = index
        self._into = into

    def blob(self, digest: str) -> Path:
        """Return where a blob lies. Raises CheckFailed if the bundle's index does not list it."""
        if digest not in self._index.blobs and digest not in self._index.left_out:
            raise CheckFailed(f"the bundle is incomplete: it lacks {digest}", "Pack it again.")
        return self._store.blobs.path(digest)

    def place_lockfile(self, entry: bundle.Entry) -> Path:
        """Write a lockfile, and return its path."""
        locked = lockfile.read(self.blob(entry.blob))
        if self._index.has_data:
            for task in locked.tasks:
                for _, pin in task.spec.sourced(task.files):
                    self.blob(pin.sha256)
        sensitive.remember(self._store, locked.tasks)
        stems = self._numbered(paths.LOCKFILES, entry)
        return self._write(entry, (stem.with_name(stem.name + lockfile.SUFFIX) for stem in stems))

    def place_encoder(self, entry: bundle.Entry) -> str:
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

    def place_result(self, entry: bundle.Entry) -> Path:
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
        result_folder.write(folder, sources, sealed)
        self._keep(folder, is_new)
        return folder

    def _place_model(self, entry: bundle.Entry) -> str:
        """Write a model.toml, and return its folder, or its name if that leads to the folder."""
        pinned = model_pin.read_pin(self.blob(entry.blob))
        for _, pin in pinned.files:
            self.blob(pin.sha256)
        folders = self._numbered(paths.PINNED_ENCODERS, entry)
        path = self._write(entry, (one / model_pin.FILE_NAME for one in folders))
        return pinned.model if path == snapshot.pin_path(pinned.model) else str(path.parent)

    def _numbered(self, parent: Path, entry: bundle.Entry) -> Iterable[Path]:
        return files.numbered(self._into / parent, files.safe_name(entry.name))

    def _write(self, entry: bundle.Entry, candidates: Iterable[Path]) -> Path:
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


def read_result(store: Store, entry: bundle.Entry) -> SignedResult:
    """Open one of a bundle's results from the store's blobs. Its signature is not checked."""
    sealed = limits.read_file(store.blobs.path(entry.blob), limits.MANIFEST_BYTES)
    signed = statement.decode(envelope.parse(sealed).payload_bytes())
    blobs = {one.digest.sha256: store.blobs.path(one.digest.sha256) for one in signed.subject}
    return SignedResult(Path(entry.name), signed, [], blobs)


def _first_free(candidates: Iterable[Path], entry: bundle.Entry) -> Path:
    """Return the first path that is unused, or that already holds the entry's very bytes."""
    return next(p for p in candidates if not p.exists() or digests.of_file(p) == entry.blob)
