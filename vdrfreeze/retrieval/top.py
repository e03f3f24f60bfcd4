"""Selects each query's best pages from a stream of scores."""

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Integers


def kth_largest(scores: Integers, k: int) -> Integers:
    """Return each row's k-th largest score as a column, or its smallest if it has fewer."""
    place = max(0, scores.shape[1] - k)
    return np.array([[np.partition(row, place)[place]] for row in scores])  # with no whole copy


class TopK:
    """Keeps each query's k best pages while blocks of scores arrive in any order.

    Equal scores go to the page with the lower `tie_break_rank`, also across the cut at k.
    """

    def __init__(self, queries: int, k: int, tie_break_rank: Integers) -> None:
        self._k = k
        self._tie_break_rank = tie_break_rank
        self._floor = np.full(queries, np.iinfo(np.int64).min)  # each query's k-th score so far
        self._candidates = [np.empty((3, 0), dtype=np.int64)]  # rows: query, page, score
        self._waiting = 0  # candidates added since the last pruning

    @property
    def floor(self) -> Integers:
        """Each query's k-th best score so far, as a column. A lower score cannot enter."""
        if self._waiting:
            self._prune()
        return self._floor[:, None].copy()

    def add(
        self, pages: Integers, scores: Integers, given: NDArray[np.bool_] | None = None
    ) -> None:
        """Take in a block of scores: `scores[q, i]` is query q's for page number `pages[i]`.

        `given` has the same shape, and says which of them count. None: all do.
        """
        enters = scores >= self._floor[:, None]
        if given is not None:
            enters &= given
        elif np.count_nonzero(enters) > 2 * self._k * len(scores):
            enters &= scores >= kth_largest(scores, self._k)
        query, column = np.nonzero(enters)
        self._candidates.append(np.stack([query, pages[column], scores[query, column]]))
        self._waiting += len(query)
        if self._waiting > self._k * len(self._floor):
            self._prune()

    def best(self) -> list[tuple[Integers, Integers]]:
        """Return each query's page numbers and scores, best first."""
        query, page, score = self._prune()
        ends = np.searchsorted(query, np.arange(1, len(self._floor)))
        return list(zip(np.split(page, ends), np.split(score, ends), strict=True))

    def _prune(self) -> Integers:
        """Drop all but each query's k best candidates, and return those, by query and rank."""
        candidates = np.hstack(self._candidates)
        query, page, score = candidates
        candidates = candidates[:, np.lexsort((self._tie_break_rank[page], -score, query))]
        query, _, score = candidates
        rank = np.arange(len(query)) - np.searchsorted(query, query)
        last = rank == self._k - 1
        self._floor[query[last]] = score[last]
        self._candidates = [candidates[:, rank < self._k]]
        self._waiting = 0
        return self._candidates[0]
