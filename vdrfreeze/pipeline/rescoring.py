"""Searches in two stages: an index finds each query's candidates, and `full` ranks those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vdrfreeze import parallel
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.pipeline import exhaustive_search
from vdrfreeze.pipeline.executor import Executor, Job
from vdrfreeze.pipeline.exhaustive_search import Pool, TopPages
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.score_jobs import one_blas_thread
from vdrfreeze.progress import Advance
from vdrfreeze.store.home import Store
from vdrfreeze.store.vector_store import VectorRef

CANDIDATES_PER_PASS = 2**19  # of all its queries together, which bounds the memory


class Shortlist(NamedTuple):
    """One query, and the uncompressed vectors of its candidates."""

    query: VectorRef
    pages: list[VectorRef]


def search(
    store: Store,
    executor: Executor,
    pool: Pool,
    full: Sequence[VectorRef],
    queries: Sequence[VectorRef],
    advance: Advance,
) -> list[TopPages]:
    """Return each query's best pages. `full` has the uncompressed vectors of the pool's pages.

    If the pool's index has `rescore=N`, only its N best pages are ranked, by their `full` scores.
    """
    if not pool.spec.rescore:
        return exhaustive_search.search(store, executor, pool, queries, advance)
    first_stage = pool._replace(clamp_negative=None, k=min(pool.spec.rescore, len(full)))
    ranked = []
    for batch in parallel.batches(queries, max(1, CANDIDATES_PER_PASS // first_stage.k)):
        candidates = exhaustive_search.search(store, executor, first_stage, batch, advance)
        shortlists = [
            Shortlist(query, [full[row] for row in found.rows])
            for query, found in zip(batch, candidates, strict=True)
        ]
        rescored = executor.map(RescoreJob(), store, shortlists)
        for found, scores in zip(candidates, rescored, strict=True):
            ranked.append(_best(pool, np.array(found.rows), scores))
    return ranked


@dataclass(frozen=True)
class RescoreJob(Job[Shortlist, Integers]):
    """Scores each query against its own candidates, and gives the scores in their order."""

    resource = "scorer"

    def run(self, store: Store, machine: Machine, items: Sequence[Shortlist]) -> Iterator[Integers]:
        def rescore(shortlist: Shortlist) -> Integers:
            query = store.vectors.load(shortlist.query).vectors
            score = machine.kernel.scorer(vectors.join([query]))
            scores = np.empty(len(shortlist.pages), np.int64)
            for numbers, block in store.vectors.blocks(shortlist.pages):
                scores[numbers] = score(block)[0]
            return scores

        threads = machine.threads if machine.kernel.device.gpu is None else 1
        with one_blas_thread(machine.kernel):
            yield from parallel.in_threads(rescore, items, threads)

    def blobs(self, items: Sequence[Shortlist]) -> Iterable[str]:
        return (ref.shard for query, pages in items for ref in (query, *pages))

    def is_complete(self, items: Sequence[Shortlist], outputs: Sequence[Integers]) -> bool:
        return [scores.shape for scores in outputs] == [(len(item.pages),) for item in items]

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[Shortlist],
        outputs: Sequence[Integers],
    ) -> bool:
        (again,) = self.run(store, machine, items[:1])
        return np.array_equal(again, outputs[0])


def _best(pool: Pool, rows: Integers, scores: Integers) -> TopPages:
    scores = pool.clamped(rows, scores)
    order = np.lexsort((pool.tie_break_rank[rows], -scores))[: pool.k]
    return TopPages(rows[order].tolist(), scores[order].tolist())
