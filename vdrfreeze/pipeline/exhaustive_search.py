"""Scores some queries against every page of a pool, in one pass and in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.pipeline.executor import Executor, Job, chunks_by_shard
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import compress, maxsim, top
from vdrfreeze.store.home import Store
from vdrfreeze.store.vector_store import VectorRef

BLOCKS_PER_THREAD = 16  # so that threads finish together
NumberedPage = tuple[int, VectorRef]  # its row in the pool, and its entry in the index


class Pool(NamedTuple):
    """The pages to search, and how to choose the best k of them."""

    spec: IndexSpec  # of the index that the entries are from
    entries: list[VectorRef]
    tie_break_rank: Integers  # among equal scores, the lower wins
    clamp_negative: NDArray[np.bool_] | None  # the pages whose negative scores become 0
    k: int

    def clamped(self, rows: Integers, scores: Integers) -> Integers:
        """Return these pages' scores, with 0 for a negative one where the protocol says so."""
        if self.clamp_negative is None:
            return scores
        is_negative = (scores < 0) & (scores != maxsim.NO_VECTORS)
        return np.where(self.clamp_negative[rows] & is_negative, 0, scores)


class TopPages(NamedTuple):
    """One query's best pages, best first."""

    rows: list[int]  # in the pool
    scores: list[int]


class ScoredBlock(NamedTuple):
    """`scores[q, i]` is query q's score for the page in `rows[i]`."""

    rows: Integers
    scores: Integers


def search(
    store: Store, executor: Executor, pool: Pool, queries: Sequence[VectorRef], advance: Advance
) -> list[TopPages]:
    """Return each query's k best pages by exact MaxSim."""
    best = top.TopK(len(queries), pool.k, pool.tie_break_rank)
    job = ScoreJob(queries, pool.spec)
    for rows, scores in executor.map(job, store, list(enumerate(pool.entries))):
        best.add(rows, pool.clamped(rows, scores))
        advance(scores.size)
    return [TopPages(rows.tolist(), scores.tolist()) for rows, scores in best.best()]


@dataclass(frozen=True)
class ScoreJob(Job[NumberedPage, ScoredBlock]):
    """Scores the queries against pages, and gives the scores in blocks of any order."""

    queries: Sequence[VectorRef]
    spec: IndexSpec
    resource = "scorer"

    def run(
        self, store: Store, machine: Machine, items: Sequence[NumberedPage]
    ) -> Iterator[ScoredBlock]:
        rows = np.array([row for row, _ in items])
        entries = [entry for _, entry in items]
        loaded = map(store.vectors.load, self.queries)
        fitted = [compress.query_vectors(query, self.spec) for query in loaded]
        score = machine.kernel.scorer(vectors.join(fitted))
        is_on_gpu = machine.kernel.device.gpu is not None
        threads = min(2, machine.threads) if is_on_gpu else machine.threads

        def score_block(block: tuple[Integers, Block]) -> ScoredBlock:
            return ScoredBlock(rows[block[0]], score(block[1]))

        parts = 1 if is_on_gpu or threads == 1 else BLOCKS_PER_THREAD * threads
        with threadpool_limits(1):
            yield from parallel.in_threads(
                score_block, store.vectors.blocks(entries, parts), threads
            )

    def blobs(self, items: Sequence[NumberedPage]) -> Iterable[str]:
        return (ref.shard for ref in (*self.queries, *dict(items).values()))

    def is_complete(self, items: Sequence[NumberedPage], outputs: Sequence[ScoredBlock]) -> bool:
        scored = sorted(row for block in outputs for row in block.rows.tolist())
        return scored == sorted(dict(items)) and all(
            scores.shape == (len(self.queries), len(rows)) for rows, scores in outputs
        )

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[NumberedPage],
        outputs: Sequence[ScoredBlock],
    ) -> bool:
        row = int(outputs[0].rows[0])
        (again,) = self.run(store, machine, [(row, dict(items)[row])])
        return np.array_equal(again.scores[:, 0], outputs[0].scores[:, 0])

    def chunks(self, items: Sequence[NumberedPage], size: int) -> Iterable[list[NumberedPage]]:
        in_shard_order = sorted(items, key=lambda page: page[1].shard)
        return chunks_by_shard(in_shard_order, lambda page: page[1])
