"""`store check`: hashes every blob, names all damage, and repairs what it can."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze import digests, parallel
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.workflows.store import gc_roots, space
from vdrfreeze.workflows.store.gc_roots import BlobReference
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store import leases
from vdrfreeze.workspace.store.home import Store

REMAKE = "run its eval, or unpack its bundle, again"


class StoreDamage(Record, frozen=True):
    """One thing that is wrong with a store, as --json prints it."""

    kind: str
    path: str
    detail: str
    repaired: bool = False


def check(fetcher: Fetcher, threads: int, repair: bool) -> list[StoreDamage]:
    """Return all damage to the fetcher's store: to its blobs, to its cache, and what is missing.

    With `repair`, what is damaged is removed, and what a source still has is fetched again. That
    raises Unavailable while another job runs, since the job may be using those files.
    """
    store = fetcher.store
    if repair:
        with leases.exclusive(store.root):
            blobs = _damaged_blobs(store, threads)
            cache = _damaged_cache(store)
            for damage in blobs:
                space.remove(Path(damage.path))
            if cache:
                store.cache.repair()
    else:
        blobs = _damaged_blobs(store, threads)
        cache = _damaged_cache(store)

    references = gc_roots.gather(store, use_cache=repair or not cache)
    needed = list(_needed_blobs(fetcher, references, blobs, repair))
    needed_paths = {damage.path for damage in needed}
    found = [replace(one, repaired=repair) for one in blobs + cache if one.path not in needed_paths]
    for line in references.unreadable:
        found.append(
            StoreDamage("unreadable keeper", line, "restore or delete this lockfile or result")
        )
    found += needed
    for path, problem in references.lost_vectors.items():
        found.append(StoreDamage("missing vectors", str(path), f"{problem}; {REMAKE}"))
    return found


def _damaged_cache(store: Store) -> list[StoreDamage]:
    return [
        StoreDamage("damaged cache", str(store.cache.path), fault) for fault in store.cache.faults()
    ]


def _damaged_blobs(store: Store, threads: int) -> list[StoreDamage]:
    paths = space.blob_paths(store)
    found = []
    with store.reporter.stage("Checking", sum(map(space.size, paths)), "byte") as advance:
        outcomes = parallel.in_threads(partial(_examine, store), paths, threads)
        for path, damage in zip(paths, outcomes, strict=True):
            advance(space.size(path))
            if damage:
                found.append(damage)
    return found


def _examine(store: Store, path: Path) -> StoreDamage | None:
    """Say what is wrong with a file among the blobs, if anything is."""
    if not re.fullmatch("[0-9a-f]{64}", path.name) or path != store.blobs.path(path.name):
        return StoreDamage("stray file", str(path), "no blob has such a name or location")
    try:
        digest = digests.of_file(path)
    except OSError as error:
        return StoreDamage("unreadable blob", str(path), error.strerror or "")
    if digest != path.name:
        return StoreDamage("damaged blob", str(path), f"its hash is {digest}")
    return None


def _needed_blobs(
    fetcher: Fetcher, references: gc_roots.References, damaged: list[StoreDamage], repair: bool
) -> Iterator[StoreDamage]:
    """Yield the damaged or missing blobs that something refers to, each with what needs it."""
    kinds = {damage.path: damage.kind for damage in damaged}
    for digest, reference in references.blobs.items():
        path = fetcher.store.blobs.path(digest)
        if str(path) in kinds or (reference.is_required and not path.exists()):
            name = reference.pin.path if reference.pin else reference.kind
            detail = f"{name}, which {reference.referenced_by} needs"
            damage = StoreDamage(kinds.get(str(path), "missing blob"), str(path), detail)
            yield _fetch_again(fetcher, reference, damage) if repair else damage


def _fetch_again(fetcher: Fetcher, reference: BlobReference, damage: StoreDamage) -> StoreDamage:
    """Fetch a blob from its source, and return the damage as repaired, or with why it is not."""
    if not reference.source or not reference.pin:
        return replace(damage, detail=f"{damage.detail}; {REMAKE}")
    try:
        fetcher.fetch([FileRequest.pinned(reference.source, reference.pin)])
    except VdrfreezeError as error:
        return replace(damage, detail=f"{damage.detail}; {error.problem}")
    return replace(damage, repaired=True)
