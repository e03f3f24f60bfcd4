"""Streaming top-k, and the one place where ties are broken."""

from collections.abc import Sequence

import numpy as np

from vdrfreeze.formats.vectors import Integers


def by_greater_id(page_ids: Sequence[str]) -> Integers:
    """trec_eval's rule: among equal scores, the greater page id as a string comes first."""
    order = sorted(range(len(page_ids)), key=page_ids.__getitem__, reverse=True)
    return np.argsort(order)


def by_row(page_ids: Sequence[str]) -> Integers:
    return np.arange(len(page_ids))


class TopK:
    """Keeps each query's k best pages while blocks of scores arrive in any order.

    Equal scores go to the page with the lower `precedence`, also across the cut at k.
    """

    def __init__(self, queries: int, k: int, tie_break_rank: Integers) -> None:
        self._k = k
        self._tie_break_rank = tie_break_rank
        self._floor = np.full(queries, np.iinfo(np.int64).min)  # each query's k-th score so far
        self._candidates = [np.empty((3, 0), dtype=np.int64)]  # rows: query, page, score
        self._waiting = 0

    def add(self, pages: Integers, scores: Integers) -> None:
        """`scores[q, i]` is query q's score for page number `pages[i]`."""
        query, column = np.nonzero(scores >= self._floor[:, None])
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
        candidates = np.hstack(self._candidates)
        query, page, score = candidates
        candidates = candidates[:, np.lexsort((self._tie_break_rank[page], -score, query))]
        query, _, score = candidates
        rank = np.arange(len(query)) - np.searchsorted(query, query)
        last = rank == self._k - 1
        self._floor[query[last]] = score[last]
        self._candidates, self._waiting = [candidates[:, rank < self._k]], 0
        return self._candidates[0]
