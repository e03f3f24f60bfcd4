"""Finds the blobs that a bundle leaves out, where the store lacks them.

The machine that packed the earlier bundle never stored the files that were made for it, and
`store gc` may have removed others. Whatever is found counts only if it has the right hash.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from vdrfreeze import digests, files
from vdrfreeze.errors import Unavailable, VdrfreezeError
from vdrfreeze.formats import bundle
from vdrfreeze.formats.base import Pin
from vdrfreeze.models import finding
from vdrfreeze.pipeline import result_files
from vdrfreeze.pipeline.embed import result_vectors
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows.bundles import descriptions, placing


def restore(store: Store, index: bundle.Index, into: Path) -> list[str]:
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
        results = [placing.read_result(store, entry) for entry in index.results]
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
