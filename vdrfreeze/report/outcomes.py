"""Gathers how each query fared under one index and protocol."""

from typing import NamedTuple

from vdrfreeze.formats.manifest import Metrics, Score, TaskResult
from vdrfreeze.formats.protocol import named
from vdrfreeze.formats.ranking import Judgment, Ranking
from vdrfreeze.metrics import means
from vdrfreeze.verifier.signed_result import SignedResult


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


def read(signed: SignedResult, task: TaskResult, score: Score) -> Scored:
    """Read one score's rankings, and measure each of its judged queries."""
    digests = score.digests
    judgments = signed.lines(digests.judgments, Judgment)
    rankings = signed.lines(digests.rankings, Ranking)
    for_mrr = signed.lines(digests.mrr_rankings, Ranking) if digests.mrr_rankings else None
    pages = {ranking.query: ranking.pages for ranking in rankings}
    rows = means.by_query(judgments, rankings, for_mrr, named(score.protocol))
    queries = {
        judgment.query: Outcome(judgment, pages.get(judgment.query, []), metrics)
        for judgment, metrics in zip(judgments, rows, strict=True)
    }
    return Scored(task, score, queries)
