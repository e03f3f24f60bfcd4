"""Finds the blobs that lockfiles, encoders and results refer to, which `store gc` must keep.

The roots are the built-in encoders, the paths that the store has noted, and whatever lies in the
working folder's `lockfiles/` and `manifests/`, since git may have brought that.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import paths
from vdrfreeze.benchmarks import resolve
from vdrfreeze.content import bundled_pages
from vdrfreeze.errors import Unavailable, VdrfreezeError
from vdrfreeze.formats import encoder, lockfile, model_pin
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import SourcedPin, data_id
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.models.packages import families
from vdrfreeze.results import result_files, result_vectors
from vdrfreeze.verifier import signed_result
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workspace.store import history
from vdrfreeze.workspace.store.home import Store


class BlobReference(NamedTuple):
    """Says why a blob is needed, and where it can be fetched again."""

    kind: str  # "data", "encoders", "vectors", "text" or "pages"
    referenced_by: Path
    source: Source | None = None
    pin: Pin | None = None
    is_required: bool = False  # it was here once, so its absence is damage


class References(NamedTuple):
    """What all roots refer to, and what keeps that list from being complete."""

    blobs: dict[str, BlobReference]
    unreadable: list[str]  # each root that cannot be read, with the reason
    lost_vectors: dict[Path, str]  # each result whose vectors were here, with how many are gone


class _ResultVectors(NamedTuple):
    """Which of a result's vectors the store has."""

    found: set[str]
    missing: int
    were_here: bool | None  # None: the store's notes do not tell


def gather(store: Store, use_cache: bool = True) -> References:
    """Return what the roots refer to. Without `use_cache`, vectors and pages are left out."""
    gatherer = _Gatherer(store, use_cache)
    unreadable = []
    for path in dict.fromkeys([*families.built_in().values(), *_nearby(), *store.kept()]):
        try:
            gatherer.add_root(path)
        except (VdrfreezeError, OSError) as error:
            unreadable.append(f"{path}: {str(error).splitlines()[0]}")
    return References(gatherer.blobs, unreadable, gatherer.lost_vectors())


def _nearby() -> list[Path]:
    found = [
        *paths.LOCKFILES.glob(f"*{lockfile.SUFFIX}"),
        *paths.PINNED_ENCODERS.glob(f"*/{encoder.FILE_NAME}"),
        *paths.PINNED_ENCODERS.glob(f"*/{model_pin.FILE_NAME}"),
        *paths.RESULTS.glob("*/"),
        *paths.RESULTS.glob("*/*/"),  # an experiment's
    ]
    return [path.resolve() for path in found]


class _Gatherer:
    """Collects the references of one root after another."""

    def __init__(self, store: Store, use_cache: bool) -> None:
        self.blobs: dict[str, BlobReference] = {}
        self._store = store
        self._use_cache = use_cache
        self._noted = store.kept()
        self._vectors: dict[Path, _ResultVectors] = {}

    def add_root(self, path: Path) -> None:
        """Add what a result, an encoder.toml or a lockfile refers to, if it exists."""
        if signed_result.is_signed(path):
            self._add_result(signed_result.read(path))
        elif path.is_file() and path.name == model_pin.FILE_NAME:
            self._add_pins("encoders", path, model_pin.read_pin(path).files)
        elif path.is_file() and path.suffix == ".toml":
            pins = [
                (file.source, Pin(file.path, file.sha256, file.size or 0))
                for file in encoder.read(path).all_files
                if file.sha256
            ]
            self._add_pins("encoders", path, pins)
        elif path.is_file():
            for task in resolve.read_lockfile(path).tasks:
                self._add_pins("data", path, task.spec.sourced(task.files))

    def lost_vectors(self) -> dict[Path, str]:
        """Return the results that lack vectors which there is reason to think were here.

        Where the notes do not tell, the reason is a damaged shard, or that only some are missing.
        Vectors that a complete result shares are no such sign: they may be here for its sake.
        """
        explained: set[str] = set()
        for vectors in self._vectors.values():
            if not vectors.missing:
                explained |= vectors.found
        lost = {}
        for path, (found, missing, were_here) in self._vectors.items():
            is_suspect = bool(self._store.vectors.damaged_shards or found - explained)
            if missing and (is_suspect if were_here is None else were_here):
                total = missing + len(found)
                lost[path] = (
                    f"the vectors of {missing:,} of {total:,} pages and queries are missing"
                )
        return lost

    def _add(self, digest: str, reference: BlobReference) -> None:
        earlier = self.blobs.get(digest)
        if earlier is None or not earlier.is_required:
            self.blobs[digest] = reference

    def _add_pins(self, kind: str, root: Path, pins: list[SourcedPin]) -> None:
        brought = self._store.brought(root)
        is_required = root in self._noted and (brought is None or brought.data)
        for source, pin in pins:
            self._add(pin.sha256, BlobReference(kind, root, source, pin, is_required))

    def _add_result(self, result: SignedResult) -> None:
        root = result.folder
        needed = result_files.of(result)
        self._add_pins("data", root, needed.data)
        self._add_pins("encoders", root, [*needed.encoder, *((None, pin) for pin in needed.ocr)])
        brought = self._store.brought(root)
        for digest in needed.text:
            is_required = root in self._noted and (brought is None or brought.data)
            self._add(digest, BlobReference("text", root, is_required=is_required))
        if not needed.with_vectors or not self._use_cache:
            return
        wanted: set[str] = set()
        for score in needed.with_vectors:
            pool = result.lines(score.digests.pool, PoolPage)
            pixel_hashes = [page.pixels for page in pool if page.pixels]
            for blob in bundled_pages.blobs_of(self._store, pixel_hashes):
                self._add(blob, BlobReference("pages", root))
            wanted.update(page.vectors for page in pool if page.vectors)
            listing = score.digests.query_vectors
            if listing and listing not in result.files:  # the result leaves this list to the store
                self._add(listing, BlobReference("vectors", root))
            with suppress(Unavailable):  # the list is in neither
                queries = result_vectors.query_digests(self._store, result, score)
                wanted.update(queries)
        found = self._store.vectors.locate(wanted)
        for shard in {ref.shard for ref in found.values()}:
            self._add(shard, BlobReference("vectors", root))
        were_here = self._had_vectors(root, result.retrieval())
        self._vectors[root] = _ResultVectors(set(found), len(wanted) - len(found), were_here)

    def _had_vectors(self, root: Path, manifest: Manifest) -> bool | None:
        """Say whether the store unpacked or made a result's vectors, or None if it is not known."""
        if root not in self._noted:
            return None
        if brought := self._store.brought(root):
            return brought.vectors
        data_ids = [data_id(task.spec, task.files) for task in manifest.tasks if not task.variant]
        systems = [one.system.history_key for one in manifest.lineage]
        if all(history.has_scored(self._store, data, key) for data in data_ids for key in systems):
            return True
        return None
