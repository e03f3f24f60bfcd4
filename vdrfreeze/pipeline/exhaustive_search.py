"""Finds some queries' best pages in a whole pool, by exact MaxSim and in bounded memory.

Where it saves time, a filter goes first. It gives an upper bound of every score, and a page is
scored only if its bound reaches the query's k-th best exact score so far. Any other page scores
less than k pages do, so the rankings and scores are those of scoring every page, ties included.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.pipeline import filter_cost
from vdrfreeze.pipeline.score_jobs import BoundJob, Pages, ScoreJob
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import maxsim, top
from vdrfreeze.retrieval.native import Pairs
from vdrfreeze.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.workspace import Workspace

BOUNDS_AT_ONCE = 2**23  # pairs of a query and a page, of 8 bytes each
PAGES_AT_ONCE = 2**15


class Pool(NamedTuple):
    """The pages to search, and how to choose the best k of them."""

    spec: IndexSpec  # of the index that the entries are from
    entries: RefTable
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


def search(
    ws: Workspace, pool: Pool, queries: Sequence[VectorRef], advance: Advance
) -> list[TopPages]:
    """Return each query's k best pages by exact MaxSim."""
    scan = _Scan(ws, pool, queries, advance)
    if filter_cost.pays(ws, ScoreJob(queries, pool.spec), pool.entries, pool.k):
        most = max(1, min(PAGES_AT_ONCE, BOUNDS_AT_ONCE // len(queries)))
        parts = math.ceil(len(pool.entries) / most)
        for rows in np.array_split(pool.entries.storage_order(), parts):
            scan.score_filtered(rows)
    else:
        scan.score_all()
    return [TopPages(rows.tolist(), scores.tolist()) for rows, scores in scan.best.best()]


class _Scan:
    """Gathers in `best` the exact scores of one search."""

    def __init__(
        self,
        ws: Workspace,
        pool: Pool,
        queries: Sequence[VectorRef],
        advance: Advance,
    ) -> None:
        self._ws = ws
        self._pool = pool
        self._queries = queries
        self._advance = advance
        self.best = top.TopK(len(queries), pool.k, pool.tie_break_rank)

    def score_all(self) -> None:
        """Score every page of the pool for every query."""
        pool = self._pool
        pages = Pages(np.arange(len(pool.entries)), pool.entries)
        job = ScoreJob(self._queries, pool.spec)
        for rows, scores in self._ws.map(job, [pages]):
            self.best.add(rows, pool.clamped(rows, scores))
            self._advance(scores.size)

    def score_filtered(self, rows: Integers) -> None:
        """Score those of the pages in these rows that may be among a query's best."""
        pages = Pages(np.arange(len(rows)), self._pool.entries.take(rows))
        bounds = np.full((len(self._queries), len(rows)), np.iinfo(np.int64).max)
        job = BoundJob(self._queries, self._pool.spec)
        for places, found in self._ws.map(job, [pages]):
            bounds[:, places] = self._pool.clamped(rows[places], found)  # which keeps the order
            self._advance(found.size)
        wanted = bounds >= self.best.floor
        if np.count_nonzero(wanted) > 2 * self._pool.k * len(bounds):
            # The pages with the k highest bounds go first, since they raise the floor the most.
            first = wanted & (bounds >= top.kth_largest(bounds, self._pool.k))
            self._score_pairs(rows, pages, first)
            wanted = (bounds >= self.best.floor) & ~first
        self._score_pairs(rows, pages, wanted)

    def _score_pairs(self, rows: Integers, pages: Pages, wanted: Pairs) -> None:
        needed = np.flatnonzero(wanted.any(axis=0))
        if len(needed) == 0:
            return
        pages = pages._replace(wanted=wanted)
        if 4 * len(needed) < len(rows):  # otherwise passing a page over is cheaper than a copy
            pages = pages.take(needed)
        job = ScoreJob(self._queries, self._pool.spec)
        for places, scores in self._ws.map(job, [pages]):
            self.best.add(rows[places], self._pool.clamped(rows[places], scores), wanted[:, places])
