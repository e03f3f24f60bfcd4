"""`unpack`: hashes a bundle into the store, and only then writes what names its blobs."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from vdrfreeze.choices import DEPTHS, Depth
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats import bundle, vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.pipeline.render import bundled_pages
from vdrfreeze.progress import counted
from vdrfreeze.store import archive, vector_store
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows.bundles import left_out, placing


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
    placer = placing.Placer(store, index, into)
    for digest in index.shards:
        if digest not in index.left_out or store.blobs.holds(digest):
            _register_shard(store, digest, placer.blob(digest))
    if absent := left_out.restore(store, index, into):
        problem = f"{given} leaves out {counted(len(absent), 'file')} that the store lacks"
        raise Unavailable(problem, "Unpack the earlier bundle first.", absent)

    pages = {pixels: blob for pixels, blob in index.pages.items() if store.blobs.holds(blob)}
    bundled_pages.register(store, pages)
    lockfiles = [str(placer.place_lockfile(entry)) for entry in index.lockfiles]
    encoders = [placer.place_encoder(entry) for entry in index.encoders]
    results = [str(placer.place_result(entry)) for entry in index.results]
    depths = [_deepest_level(placing.read_result(store, entry), index) for entry in index.results]
    return Unpacked(
        bundle_id=bundle.bundle_id(encoded),
        blobs=len(index.blobs),
        lockfiles=lockfiles,
        encoders=encoders,
        results=results,
        depths=dict(zip(results, depths, strict=True)),
    )


def _deepest_level(result: SignedResult, index: bundle.Index) -> Depth:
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


def _require_disk_space(store: Store, index: bundle.Index, given: Path) -> None:
    new = [size for digest, size in index.blobs.items() if not store.blobs.path(digest).exists()]
    free = shutil.disk_usage(store.root).free
    if sum(new) > free:
        raise Unavailable(
            f"{given} needs {sum(new):,} bytes, and {store.root} has {free:,} free",
            "Free some space, or set VDRFREEZE_HOME to a larger disk.",
        )


def _extract(store: Store, parts: list[Path], index: bundle.Index) -> None:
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
