"""Builds each index from stored page vectors, with no second pass through the encoder."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval import kernels
from vdrfreeze.retrieval.compress import compress
from vdrfreeze.workspace.jobs import Job, chunks_by_shard
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.workspace import Workspace

PAGES_PER_JOB = 8


class Index(NamedTuple):
    """The compressed vectors of some pages."""

    spec: IndexSpec
    seconds: float | None  # to build all indexes of its basis; None: some of it was cached
    store: Store | None  # where its entries are looked up. None: each page is its own entry

    def of(self, pages: Iterable[VectorRef]) -> RefTable:
        """Return the entry of each of these pages. None is kept here, so a sweep stays small."""
        table = RefTable.of(pages)
        if self.store is None:
            return table
        return self.store.vectors.table(map(_cache_keys(self.spec.stored).key, table.digests()))


def require_width(specs: Iterable[IndexSpec], width: int | None) -> None:
    """Raise BadInput for an index that is wider than the vectors, if their width is known."""
    for spec in specs:
        if width and spec.d and spec.d > width:
            raise BadInput(
                f"index {spec} keeps {spec.d} numbers of each vector, and they have {width}",
                f"Use d={width} or less.",
            )
        if (kept := spec.d or width) and spec.p > kept:
            problem = f"index {spec} projects each vector to {spec.p} numbers, and they have {kept}"
            raise BadInput(problem, f"Use p={kept} or less.")


def build(
    ws: Workspace, pages: Iterable[VectorRef], specs: Sequence[IndexSpec]
) -> dict[IndexSpec, Index]:
    """Build these indexes over the pages. Specs with the same basis share one pass."""
    table = RefTable.of(pages)
    uncompressed = (IndexSpec("full"), IndexSpec("full", d=table[0].width))
    stored = dict.fromkeys(spec.stored for spec in specs)
    built = {spec: Index(spec, 0.0, None) for spec in stored if spec in uncompressed}
    by_basis = defaultdict(list)
    for spec in stored:
        if spec not in built:
            by_basis[spec.basis].append(spec)
    distinct = table.take(table.first_places()) if by_basis else table
    for same_basis in by_basis.values():
        seconds = _build_together(ws, distinct, same_basis)
        built |= {spec: Index(spec, seconds, ws.store) for spec in same_basis}
    return {spec: built[spec.stored]._replace(spec=spec) for spec in specs}


def notes(spec: IndexSpec, pages: Sequence[VectorRef], trained: Sequence[int] | None) -> list[str]:
    """Say where an index was not built as its name suggests. `trained` is the model's widths."""
    found = []
    if spec.d and trained is not None and spec.d not in trained:
        found.append(f"the encoder was not trained for a width of {spec.d}")
    lacks_positions = (page.tokens and not page.has_positions for page in pages)
    if spec.method == "hac" and spec.w and any(lacks_positions):
        found.append("vectors without positions were clustered with w=0")
    return found


@dataclass(frozen=True)
class CompressJob(Job[VectorRef, list[Embedding]]):
    """Compresses each page into one entry for each of the specs."""

    specs: Sequence[IndexSpec]

    def run(
        self, store: Store, machine: Machine, items: Sequence[VectorRef]
    ) -> Iterator[list[Embedding]]:
        kernel = kernels.of(machine)

        def compress_batch(batch: list[Embedding]) -> list[list[Embedding]]:
            return [compress(page, self.specs, kernel) for page in batch]

        batches = parallel.batches(map(store.vectors.load, items), PAGES_PER_JOB)
        with threadpool_limits(1):
            for outputs in parallel.in_threads(compress_batch, batches, machine.threads):
                yield from outputs

    def blobs(self, items: Sequence[VectorRef]) -> Iterable[str]:
        return (page.shard for page in items)

    def is_complete(self, items: Sequence[VectorRef], outputs: Sequence[list[Embedding]]) -> bool:
        widths = [[entry.vectors.shape[1] for entry in entries] for entries in outputs]
        return widths == [[spec.width(page.width) for spec in self.specs] for page in items]

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[VectorRef],
        outputs: Sequence[list[Embedding]],
    ) -> bool:
        (again,) = self.run(store, machine, items[:1])
        return list(map(vectors.digest, again)) == list(map(vectors.digest, outputs[0]))

    def chunks(self, items: Sequence[VectorRef], size: int) -> Iterable[list[VectorRef]]:
        return chunks_by_shard(items, lambda page: page)


def _cache_keys(spec: IndexSpec) -> CacheKeys:
    return CacheKeys("compress", str(spec))


def _build_together(ws: Workspace, pages: RefTable, specs: Sequence[IndexSpec]) -> float | None:
    """Store the entries that are missing. Returns the seconds taken, if no page was cached."""
    cache_keys = [_cache_keys(spec) for spec in specs]
    is_missing = np.zeros(len(pages), np.bool_)
    for one in cache_keys:
        places = np.flatnonzero(~is_missing)
        found = ws.store.vectors.find_each(map(one.key, pages.take(places).digests()))
        is_missing[places] = [ref is None for ref in found]
    missing = pages.take(np.flatnonzero(is_missing))

    def new_entries() -> Iterator[tuple[bytes, Embedding, int]]:
        outputs = ws.map(CompressJob(specs), missing)
        keys = (one.key(digest) for digest in missing.digests() for one in cache_keys)
        stored = ws.store.vectors.find_each(keys)
        for digest, entries in zip(missing.digests(), outputs, strict=True):
            for number, (one, entry) in enumerate(zip(cache_keys, entries, strict=True)):
                if next(stored) is None:
                    yield one.key(digest), entry, number
            advance(1)

    start = time.perf_counter()
    named = (
        f"{specs[0]} and {len(specs) - 1} more" if len(specs) > 2 else " and ".join(map(str, specs))
    )
    with ws.stage("Compressing", len(missing), "page", named) as advance:
        if missing:
            ws.store.vectors.save_groups(new_entries())
    return time.perf_counter() - start if len(missing) == len(pages) else None
