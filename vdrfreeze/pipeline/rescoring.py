"""Searches in two stages: an index finds each query's candidates, and `full` ranks those."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from vdrfreeze import parallel
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.pipeline import exhaustive_search
from vdrfreeze.pipeline.exhaustive_search import Pool, TopPages
from vdrfreeze.pipeline.score_jobs import one_blas_thread
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import kernels
from vdrfreeze.retrieval.kernels import Kernel
from vdrfreeze.retrieval.native import Pairs, PairScorer
from vdrfreeze.store.home import Store
from vdrfreeze.store.refs import VectorRef
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.workspace import Workspace

CANDIDATES_PER_PASS = 2**19  # of all its queries together, which bounds the memory


class Shortlist(NamedTuple):
    """One query, and the uncompressed vectors of its candidates."""

    query: VectorRef
    pages: list[VectorRef]


def search(
    ws: Workspace,
    pool: Pool,
    full: Sequence[VectorRef],
    queries: Sequence[VectorRef],
    advance: Advance,
) -> list[TopPages]:
    """Return each query's best pages. `full` has the uncompressed vectors of the pool's pages.

    If the pool's index has `rescore=N`, only its N best pages are ranked, by their `full` scores.
    """
    if not pool.spec.rescore:
        return exhaustive_search.search(ws, pool, queries, advance)
    first_stage = pool._replace(clamp_negative=None, k=min(pool.spec.rescore, len(full)))
    ranked = []
    for batch in parallel.batches(queries, max(1, CANDIDATES_PER_PASS // first_stage.k)):
        candidates = exhaustive_search.search(ws, first_stage, batch, advance)
        shortlists = [
            Shortlist(query, [full[row] for row in found.rows])
            for query, found in zip(batch, candidates, strict=True)
        ]
        rescored = ws.map(RescoreJob(), shortlists)
        for found, scores in zip(candidates, rescored, strict=True):
            ranked.append(_best(pool, np.array(found.rows), scores))
    return ranked


@dataclass(frozen=True)
class RescoreJob(Job[Shortlist, Integers]):
    """Scores each query against its own candidates, and gives the scores in their order."""

    resource = "scorer"

    def run(self, store: Store, machine: Machine, items: Sequence[Shortlist]) -> Iterator[Integers]:
        """Read each candidate once, in the order of storage, however many queries have it."""
        queries = vectors.join([store.vectors.load(item.query).vectors for item in items])
        wanted_by = defaultdict(list)  # by page: each query's number, and the page's place there
        for number, item in enumerate(items):
            for place, page in enumerate(item.pages):
                wanted_by[page].append((number, place))
        pages = list(wanted_by)
        scores = np.empty((len(items), max(len(item.pages) for item in items)), np.int64)
        kernel = kernels.of(machine)
        score_pairs: PairScorer = partial(_query_by_query, kernel, queries)
        if kernel.filter:
            score_pairs = kernel.filter.pair_scorer(queries)

        def rescore(numbered: tuple[Integers, Block]) -> None:
            numbers, block = numbered
            pairs = [
                (*pair, n) for n, page in enumerate(numbers) for pair in wanted_by[pages[page]]
            ]
            query, place, column = np.array(pairs).T
            wanted = np.zeros((queries.items, block.items), np.bool_)
            wanted[query, column] = True
            scores[query, place] = score_pairs(block, wanted)[query, column]

        threads = machine.threads if kernel.device.gpu is None else 1
        with one_blas_thread(kernel):
            list(parallel.in_threads(rescore, store.vectors.blocks(pages, threads), threads))
        return (row[: len(item.pages)] for row, item in zip(scores, items, strict=True))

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


def _query_by_query(kernel: Kernel, queries: Block, pages: Block, wanted: Pairs) -> Integers:
    """Score the wanted pairs of a query and a page, with a kernel that scores only whole blocks."""
    scores = np.zeros(wanted.shape, np.int64)
    matrices = np.split(pages.vectors, pages.offsets[1:-1])
    for query in np.flatnonzero(wanted.any(axis=1)).tolist():
        own = np.flatnonzero(wanted[query])
        score = kernel.scorer(queries.cut(query, query + 1))
        scores[query, own] = score(vectors.join([matrices[page] for page in own]))[0]
    return scores


def _best(pool: Pool, rows: Integers, scores: Integers) -> TopPages:
    scores = pool.clamped(rows, scores)
    order = np.lexsort((pool.tie_break_rank[rows], -scores))[: pool.k]
    return TopPages(rows[order].tolist(), scores[order].tolist())
