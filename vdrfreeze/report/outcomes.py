"""How each query fared under one index and protocol."""

from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze.formats.manifest import Metrics, Score, TaskResult
from vdrfreeze.formats.protocol import named
from vdrfreeze.formats.ranking import Judgment, Ranking
from vdrfreeze.metrics import means


class Outcome(NamedTuple):
    judgment: Judgment
    pages: list[str]
    metrics: Metrics

    @property
    def rank(self) -> int | None:
        """Of the best relevant page, from 1; None if it is not in the top 100."""
        relevant = {page for page, grade in self.judgment.grades if grade > 0}
        return next((rank for rank, page in enumerate(self.pages, 1) if page in relevant), None)


class Scored(NamedTuple):
    task: TaskResult
    score: Score
    queries: dict[str, Outcome]


def of_queries(
    judgments: Sequence[Judgment],
    rankings: Sequence[Ranking],
    for_mrr: Sequence[Ranking] | None,
    protocol: str,
) -> dict[str, Outcome]:
    pages = {line.query: line.pages for line in rankings}
    rows = means.by_query(judgments, rankings, for_mrr, named(protocol))
    return {
        j.query: Outcome(j, pages.get(j.query, []), row)
        for j, row in zip(judgments, rows, strict=True)
    }
