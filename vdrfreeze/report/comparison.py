"""Compares two runs, A and B: how large the difference is, how sure, and where it lies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from vdrfreeze.formats.base import Record
from vdrfreeze.metrics import significance, uncertainty, units
from vdrfreeze.results.result import Outcome, Scored

DOMAIN_FACETS = ("doc_type", "category", "source_type", "pagetype")  # in order of preference
Pairs = list[tuple[Outcome, Outcome]]  # each query's outcome under A and under B


class Difference(Record, frozen=True):
    """Gives B minus A in the mean of one metric, over a task, a facet or several tasks.

    The interval and `p` are for this row alone, and `p_corrected` allows for all rows.
    """

    task: str
    facet: str | None
    queries: int
    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    p: float
    method: str  # what was resampled
    p_corrected: float = 1.0

    @property
    def is_significant(self) -> bool:
        """Say whether the difference is significant once all rows are allowed for."""
        return self.p_corrected < 1 - uncertainty.CONFIDENCE


class Move(Record, frozen=True):
    """Gives B minus A for one query, and the rank of its best relevant page under each."""

    task: str
    query: str
    difference: float
    rank_a: int | None
    rank_b: int | None


class Damage(Record, frozen=True):
    """Counts the queries whose best relevant page lost its rank, as in EVIE's analysis."""

    queries: int
    in_top_3: int  # under A
    stayed_in_top_3: int
    fell: list[Move]  # from the top 3 to outside the top 10
    loss_by_domain: dict[str, float]  # A minus B, the largest loss first


def paired(a: Sequence[Scored], b: Iterable[Mapping[str, Outcome]]) -> dict[str, Pairs]:
    """Pair each query's outcomes under A and B, by task. Both list the same tasks in order.

    A query that one side lacks is left out, and so is a task that has no query left.
    """
    tasks = {}
    for scored_a, outcomes in zip(a, b, strict=True):
        tasks[scored_a.task.name] = [
            (outcome, outcomes[query])
            for query, outcome in scored_a.outcomes().items()
            if query in outcomes
        ]
    return {name: pairs for name, pairs in tasks.items() if pairs}


def differences(
    tasks: dict[str, Pairs],
    scored: Mapping[str, Scored],
    averaged: Sequence[str],
    metric: str,
    seed: int,
    done: Callable[[int], None],
) -> list[Difference]:
    """Test the difference in each task and facet, and correct the p-values for all of them.

    The mean of the `averaged` tasks comes first, if they are several. Then comes each task,
    followed by its facets. `scored` has A's side of each. `done(1)` is called after each task.
    """
    rows = []
    if len(averaged) > 1:
        name = f"mean of {len(averaged)} tasks"
        parts = [(scored[task], tasks[task]) for task in averaged]
        rows.append(_difference(name, None, parts, metric, seed))
    for name, pairs in tasks.items():
        rows.append(_difference(name, None, [(scored[name], pairs)], metric, seed))
        for facet, part in sorted(_by_facet(pairs).items()):
            rows.append(_difference(name, facet, [(scored[name], part)], metric, seed))
        done(1)
    corrected = significance.holm([row.p for row in rows])
    return [replace(row, p_corrected=p) for row, p in zip(rows, corrected, strict=True)]


def moves(tasks: dict[str, Pairs], metric: str) -> list[Move]:
    """Return every query's change in the metric, the largest first, whether up or down."""
    found = [
        Move(name, a.judgment.query, b.metrics[metric] - a.metrics[metric], a.rank, b.rank)
        for name, pairs in tasks.items()
        for a, b in pairs
    ]
    return sorted(found, key=lambda move: -abs(move.difference))


def damage(tasks: dict[str, Pairs], metric: str) -> Damage:
    """Count what became of A's top-3 queries under B, and average the loss in each domain."""
    all_moves = moves(tasks, metric)
    in_top_3 = [move for move in all_moves if _is_in_top(3, move.rank_a)]
    losses = defaultdict(list)
    for domain, pairs in _domains(tasks):
        losses[domain].append(fmean(a.metrics[metric] - b.metrics[metric] for a, b in pairs))
    mean_losses = {domain: fmean(values) for domain, values in losses.items()}
    return Damage(
        queries=len(all_moves),
        in_top_3=len(in_top_3),
        stayed_in_top_3=sum(_is_in_top(3, move.rank_b) for move in in_top_3),
        fell=[move for move in in_top_3 if not _is_in_top(10, move.rank_b)],
        loss_by_domain=dict(sorted(mean_losses.items(), key=lambda item: -item[1])),
    )


def _is_in_top(k: int, rank: int | None) -> bool:
    return rank is not None and rank <= k


def _domains(tasks: dict[str, Pairs]) -> Iterator[tuple[str, Pairs]]:
    """Yield groups of queries, each with the name of its domain, which several may share.

    A domain is a task with all its languages. A lone task is split by kind of document instead,
    if it has one of DOMAIN_FACETS.
    """
    if len(tasks) == 1:
        (pairs,) = tasks.values()
        facets = _by_facet(pairs)
        for facet in DOMAIN_FACETS:
            prefix = f"{facet}="
            labels = [label for label in facets if label.startswith(prefix)]
            if labels:
                yield from ((label.removeprefix(prefix), facets[label]) for label in labels)
                return
    for name, pairs in tasks.items():
        yield "/".join(name.split("/")[:2]), pairs


def _by_facet(pairs: Pairs) -> dict[str, Pairs]:
    """Group queries under labels of the form "facet=value". A query may be in several groups."""
    groups = defaultdict(list)
    for a, b in pairs:
        for facet, value in a.judgment.facets:
            groups[f"{facet}={value}"].append((a, b))
    return groups


def _difference(
    task: str, facet: str | None, parts: list[tuple[Scored, Pairs]], metric: str, seed: int
) -> Difference:
    """Compute one row, in which each of the `parts` weighs alike. Its p is not yet corrected."""
    values = [
        np.array([(a.metrics[metric], b.metrics[metric]) for a, b in pairs]) for _, pairs in parts
    ]
    mean_a, mean_b = (fmean(float(own[:, side].mean()) for own in values) for side in (0, 1))
    found = units.of(
        [(one.task, one.score, [a.judgment for a, _ in pairs]) for one, pairs in parts]
    )
    sample = uncertainty.Sample(values, found, seed)
    return Difference(
        task=task,
        facet=facet,
        queries=sum(map(len, values)),
        a=mean_a,
        b=mean_b,
        difference=mean_b - mean_a,
        interval=sample.difference_intervals(0)[1],
        p=sample.p_values(0)[1],
        method=f"{found.method} {found.caveat}".strip(),
    )
