"""Measures how far the order of pages with equal scores decides a metric."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from vdrfreeze.formats.protocol import Protocol
from vdrfreeze.formats.ranking import TOP, Judgment, Ranking
from vdrfreeze.metrics import derived, query

OPENING = "ties decide"


def note(
    judgments: Sequence[Judgment], rankings: Sequence[Ranking], protocol: Protocol, metric: str
) -> str | None:
    """Say over what range ties leave a mean, or return None if they change none of four decimals.

    There is a ranking for each judgment, in the same order.
    """
    if metric not in query.SIGNED:  # the benchmark reports a figure of answers first
        metric = "ndcg@10"
    low = 0.0
    high = 0.0
    decided = 0
    for judgment, ranking in zip(judgments, rankings, strict=True):
        grades = dict(judgment.grades)
        groups = _tied_groups(ranking, grades)
        worst = query.measure(_order(groups, grades, best=False), grades, protocol)[metric]
        best = query.measure(_order(groups, grades, best=True), grades, protocol)[metric]
        low += worst / len(judgments)
        high += best / len(judgments)
        if best != worst:
            decided += 1
    if f"{low:.4f}" == f"{high:.4f}":
        return None
    return (
        f"{OPENING} {derived.metric_title(metric)} for {decided:,} of {len(judgments):,} "
        f"queries; in another order it could be {low:.4f} to {high:.4f}"
    )


def _tied_groups(ranking: Ranking, grades: Mapping[str, int]) -> list[list[str]]:
    """Split a ranking into runs of equal scores.

    A tie at the end of a full ranking may go on beyond it, so it takes in the other judged pages.
    """
    scored = zip(ranking.pages, ranking.scores, strict=True)
    groups = [[page for page, _ in run] for _, run in groupby(scored, lambda hit: hit[1])]
    if len(ranking.pages) == TOP and len(groups[-1]) > 1:
        groups[-1] += grades.keys() - ranking.pages
    return groups


def _order(groups: list[list[str]], grades: Mapping[str, int], best: bool) -> list[str]:
    """Join the groups, with the relevant pages of each first if `best`, and otherwise last."""
    ordered = (sorted(group, key=lambda p: grades.get(p, 0), reverse=best) for group in groups)
    return [page for group in ordered for page in group]
