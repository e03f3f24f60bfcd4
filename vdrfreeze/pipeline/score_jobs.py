"""The jobs of a search, which give exact scores, or upper bounds of them, for blocks of pages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.retrieval import compress, kernels
from vdrfreeze.retrieval.native import Pairs
from vdrfreeze.store.home import Store
from vdrfreeze.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.jobs import Job, chunks_by_shard
from vdrfreeze.workspace.machine import Machine

BLOCKS_PER_THREAD = 16  # so that threads finish together
BlockScorer = Callable[[Integers, Block], Integers]  # takes the block's places in its `Pages` too


class Pages(NamedTuple):
    """Some pages to score, with the numbers by which the caller knows them."""

    numbers: Integers
    entries: RefTable
    wanted: Pairs | None = None  # (queries, pages); None: every pair

    def take(self, places: Integers) -> "Pages":
        """Return the pages at these places."""
        wanted = None if self.wanted is None else self.wanted[:, places]
        return Pages(self.numbers[places], self.entries.take(places), wanted)


class ScoredBlock(NamedTuple):
    """`scores[q, i]` is query q's score for page `numbers[i]`, if that pair was wanted."""

    numbers: Integers
    scores: Integers


@dataclass(frozen=True)
class ScoreJob(Job[Pages, ScoredBlock]):
    """Scores the queries against pages, and gives the scores in blocks of any order."""

    queries: Sequence[VectorRef]
    spec: IndexSpec
    resource = "scorer"

    def run(self, store: Store, machine: Machine, items: Sequence[Pages]) -> Iterator[ScoredBlock]:
        for pages in items:
            yield from self._score(store, machine, pages)

    def load_queries(self, store: Store) -> Block:
        """Return the vectors with which the queries search this index."""
        loaded = map(store.vectors.load, self.queries)
        return vectors.join([compress.query_vectors(query, self.spec) for query in loaded])

    def blobs(self, items: Sequence[Pages]) -> Iterable[str]:
        refs = (ref for pages in items for ref in pages.entries)
        return (ref.shard for ref in (*self.queries, *refs))

    def is_complete(self, items: Sequence[Pages], outputs: Sequence[ScoredBlock]) -> bool:
        scored = sorted(number for block in outputs for number in block.numbers.tolist())
        sent = sorted(number for pages in items for number in pages.numbers.tolist())
        return scored == sent and all(
            scores.shape == (len(self.queries), len(numbers)) for numbers, scores in outputs
        )

    def is_repeatable(
        self, store: Store, machine: Machine, items: Sequence[Pages], outputs: Sequence[ScoredBlock]
    ) -> bool:
        (pages,) = items
        place = 0 if pages.wanted is None else pages.wanted.sum(axis=0).argmax()
        page = pages.take(np.array([place]))
        (exact,) = ScoreJob(self.queries, self.spec).run(store, machine, [page])
        given = np.hstack([scores[:, numbers == page.numbers[0]] for numbers, scores in outputs])
        compared = True if page.wanted is None else page.wanted
        return bool(self._agrees(given, exact.scores).all(where=compared))

    def chunks(self, items: Sequence[Pages], size: int) -> Iterator[list[Pages]]:
        for pages in items:
            in_order = pages.entries.storage_order().tolist()
            for places in chunks_by_shard(in_order, pages.entries.__getitem__):
                chunk = pages.take(np.array(places))
                entries = RefTable.of(iter(chunk.entries))  # anew, so that it lists no other shard
                yield [chunk._replace(entries=entries)]

    def _score(self, store: Store, machine: Machine, pages: Pages) -> Iterator[ScoredBlock]:
        kernel = kernels.of(machine)
        score = self._scorer(kernel, self.load_queries(store), pages.wanted)

        def score_block(found: tuple[Integers, Block]) -> ScoredBlock:
            return ScoredBlock(pages.numbers[found[0]], score(*found))

        is_on_gpu = kernel.device.gpu is not None
        threads = min(2, machine.threads) if is_on_gpu else machine.threads
        parts = 1 if is_on_gpu or threads == 1 else BLOCKS_PER_THREAD * threads
        blocks = store.vectors.blocks(pages.entries, parts, as_stored=True)
        with one_blas_thread(kernel):
            yield from parallel.in_threads(score_block, blocks, threads)

    def _scorer(self, kernel: kernels.Kernel, queries: Block, wanted: Pairs | None) -> BlockScorer:
        if wanted is not None and kernel.filter:
            score_pairs = kernel.filter.pair_scorer(queries)
            return lambda places, block: score_pairs(block, wanted[:, places])
        score = kernel.scorer(queries)
        return lambda _, block: score(block)

    def _agrees(self, given: Integers, exact: Integers) -> Pairs:
        agrees: Pairs = given == exact
        return agrees


@dataclass(frozen=True)
class BoundJob(ScoreJob):
    """Gives an upper bound in place of each score. A kernel with no filter gives the score."""

    def _scorer(self, kernel: kernels.Kernel, queries: Block, wanted: Pairs | None) -> BlockScorer:
        score = (kernel.filter.bounder if kernel.filter else kernel.scorer)(queries)
        return lambda _, block: score(block)

    def _agrees(self, given: Integers, exact: Integers) -> Pairs:
        return given >= exact


def one_blas_thread(kernel: kernels.Kernel) -> AbstractContextManager[object]:
    """Keep NumPy's products on one thread for a kernel that uses them, since we run threads."""
    return threadpool_limits(1) if kernel is kernels.REFERENCE else nullcontext()
