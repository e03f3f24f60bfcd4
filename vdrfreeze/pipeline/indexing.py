"""Builds each index from stored page vectors, with no second pass through the encoder."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline.executor import Executor, Job, chunks_by_shard
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.retrieval.compress import compress
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store
from vdrfreeze.store.vector_store import VectorRef

PAGES_PER_JOB = 8


class Index(NamedTuple):
    """The compressed vectors of some pages."""

    spec: IndexSpec
    entries: dict[str, VectorRef]  # by the digest of the page's full vectors
    seconds: float | None  # to build all indexes of its basis; None: some of it was cached

    def of(self, pages: Iterable[VectorRef]) -> list[VectorRef]:
        """Return the entry of each of these pages."""
        return [self.entries[page.digest] for page in pages]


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
    store: Store, executor: Executor, pages: Sequence[VectorRef], specs: Sequence[IndexSpec]
) -> dict[IndexSpec, Index]:
    """Build these indexes over the pages. Specs with the same basis share one pass."""
    distinct = {page.digest: page for page in pages}
    uncompressed = (IndexSpec("full"), IndexSpec("full", d=pages[0].width))
    stored = dict.fromkeys(spec.stored for spec in specs)
    built = {spec: Index(spec, distinct, 0.0) for spec in stored if spec in uncompressed}
    by_basis = defaultdict(list)
    for spec in stored:
        if spec not in built:
            by_basis[spec.basis].append(spec)
    for same_basis in by_basis.values():
        built |= _build_together(store, executor, distinct, same_basis)
    return {spec: built[spec.stored]._replace(spec=spec) for spec in specs}


def notes(spec: IndexSpec, pages: Sequence[VectorRef], trained: Sequence[int] | None) -> list[str]:
    """Say where an index was not built as its name suggests. `trained` is the model's widths."""
    found = []
    if spec.d and trained is not None and spec.d not in trained:
        found.append(f"the encoder was not trained for a width of {spec.d}")
    lacks_positions = any(page.tokens and not page.has_positions for page in pages)
    if spec.method == "hac" and spec.w and lacks_positions:
        found.append("vectors without positions were clustered with w=0")
    return found


@dataclass(frozen=True)
class CompressJob(Job[VectorRef, list[Embedding]]):
    """Compresses each page into one entry for each of the specs."""

    specs: Sequence[IndexSpec]

    def run(
        self, store: Store, machine: Machine, items: Sequence[VectorRef]
    ) -> Iterator[list[Embedding]]:
        kernel = machine.kernel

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


def _build_together(
    store: Store, executor: Executor, pages: dict[str, VectorRef], specs: Sequence[IndexSpec]
) -> dict[IndexSpec, Index]:
    cache_keys = [CacheKeys("compress", str(spec)) for spec in specs]
    keys = {digest: [one.key(digest) for one in cache_keys] for digest in pages}
    stored = store.vectors.find(key for page_keys in keys.values() for key in page_keys)
    missing = [page for page in pages.values() if not all(k in stored for k in keys[page.digest])]

    def new_entries() -> Iterator[tuple[bytes, Embedding, int]]:
        outputs = executor.map(CompressJob(specs), store, missing)
        for page, entries in zip(missing, outputs, strict=True):
            for number, (key, entry) in enumerate(zip(keys[page.digest], entries, strict=True)):
                if key not in stored:
                    yield key, entry, number
            advance(1)

    start = time.perf_counter()
    named = (
        f"{specs[0]} and {len(specs) - 1} more" if len(specs) > 2 else " and ".join(map(str, specs))
    )
    with executor.stage("Compressing", len(missing), "page", named) as advance:
        if missing:
            stored |= store.vectors.save_groups(new_entries())
    seconds = time.perf_counter() - start if len(missing) == len(pages) else None
    return {
        spec: Index(spec, {digest: stored[keys[digest][number]] for digest in pages}, seconds)
        for number, spec in enumerate(specs)
    }
