"""Averages retrieval metrics over queries, facets and tasks, for both `eval` and `verify`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import fsum

from vdrfreeze.formats.manifest import MeanScore, Measures, Metrics, Slice, TaskResult
from vdrfreeze.formats.protocol import Protocol, named
from vdrfreeze.formats.ranking import TOP, Judgment, Ranking
from vdrfreeze.metrics import query


def by_query(
    judgments: Sequence[Judgment],
    rankings: Sequence[Ranking],
    mrr_rankings: Sequence[Ranking] | None,
    protocol: Protocol,
    metrics: tuple[str, ...] = query.SIGNED,
) -> list[Metrics]:
    """Measure every judged query, in order. One that has no ranking scores 0.

    If `mrr_rankings` are given, MRR is taken from those and all else from `rankings`.
    """
    ranked = {ranking.query: ranking.pages for ranking in rankings}
    ranked_for_mrr = {ranking.query: ranking.pages for ranking in mrr_rankings or ()}
    rows = []
    for judgment in judgments:
        grades = dict(judgment.grades)
        row = query.measure(ranked.get(judgment.query, ()), grades, protocol, metrics)
        if mrr_rankings is not None:
            other = query.measure(ranked_for_mrr.get(judgment.query, ()), grades, protocol, metrics)
            row |= {name: value for name, value in other.items() if name.startswith("mrr@")}
        rows.append(row)
    return rows


def over_queries(
    judgments: Sequence[Judgment],
    rankings: Sequence[Ranking],
    mrr_rankings: Sequence[Ranking] | None,
    protocol: Protocol,
) -> Measures:
    """Average the judged queries, whole and by facet, and count the tied and the unranked."""
    rows = by_query(judgments, rankings, mrr_rankings, protocol)
    ranked = {ranking.query: ranking.pages for ranking in rankings}
    slices: dict[str, dict[str, list[Metrics]]] = defaultdict(lambda: defaultdict(list))
    for judgment, row in zip(judgments, rows, strict=True):
        for facet, value in judgment.facets:
            slices[facet][value].append(row)
    return Measures(
        metrics=mean(rows),
        facets={
            facet: {value: Slice(len(part), mean(part)) for value, part in sorted(values.items())}
            for facet, values in sorted(slices.items())
        },
        ties={str(k): _ties_across(k, rankings) for k in query.SIGNED_CUTOFFS if k < TOP},
        unranked=sum(not ranked.get(judgment.query) for judgment in judgments),
    )


def over_tasks(
    parts: Sequence[Sequence[str]], tasks: Mapping[str, TaskResult], suite_protocol: str | None
) -> list[MeanScore]:
    """Average each index and protocol that all of the named tasks have.

    The average is the mean of the parts' means, unless the protocol weighs a family's pools
    alike. A suite keeps its parts, and has an average under its own protocol only.
    """
    names = [name for part in parts for name in part]
    scores = {
        name: {(score.index, score.protocol): score.metrics for score in tasks[name].results}
        for name in names
    }
    means = []
    for key in scores[names[0]]:
        index, protocol = key
        if suite_protocol in (None, protocol) and all(key in scores[name] for name in names):
            by_pool = suite_protocol is None and named(protocol).family_mean == "by-pool"
            groups = [names] if by_pool else parts
            group_means = [mean([scores[name][key] for name in group]) for group in groups]
            means.append(MeanScore(index, protocol, mean(group_means)))
    return means


def mean(rows: Sequence[Metrics]) -> Metrics:
    """Average each metric over the rows. Sums are exact, so their order does not matter."""
    return {name: fsum(row[name] for row in rows) / len(rows) for name in rows[0]}


def _ties_across(k: int, rankings: Sequence[Ranking]) -> int:
    """Count the rankings whose pages at ranks k and k + 1 have the same score."""
    return sum(len(r.scores) > k and r.scores[k - 1] == r.scores[k] for r in rankings)
