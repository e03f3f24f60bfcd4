"""Gathers how each query fared under one index and protocol."""

from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze.formats.manifest import Metrics, Score, TaskResult
from vdrfreeze.formats.protocol import named
from vdrfreeze.formats.ranking import Judgment, Ranking
from vdrfreeze.metrics import means


class Outcome(NamedTuple):
    """Holds one query's judgments, the pages that it retrieved, and its metrics."""

    judgment: Judgment
    pages: list[str]  # ids, the best first
    metrics: Metrics

    @property
    def rank(self) -> int | None:
        """Return the best relevant page's rank, from 1, or None if it is not in the top 100."""
        relevant = {page for page, grade in self.judgment.grades if grade > 0}
        return next((rank for rank, page in enumerate(self.pages, 1) if page in relevant), None)


class Scored(NamedTuple):
    """Holds one task's score under one index and protocol, with each query's outcome by id."""

    task: TaskResult
    score: Score
    queries: dict[str, Outcome]


def by_query(
    judgments: Sequence[Judgment],
    rankings: Sequence[Ranking],
    for_mrr: Sequence[Ranking] | None,
    protocol: str,
) -> dict[str, Outcome]:
    """Measure each judged query under the named protocol, and return the outcomes by query id.

    If `for_mrr` is given, MRR is taken from those rankings.
    """
    pages = {ranking.query: ranking.pages for ranking in rankings}
    rows = means.by_query(judgments, rankings, for_mrr, named(protocol))
    return {
        judgment.query: Outcome(judgment, pages.get(judgment.query, []), metrics)
        for judgment, metrics in zip(judgments, rows, strict=True)
    }
