"""Two runs over the same queries: how large the difference is, how sure, and where it lies."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from vdrfreeze.formats.base import Record
from vdrfreeze.metrics import uncertainty
from vdrfreeze.report.outcomes import Outcome, Scored

DOMAIN_FACETS = ("doc_type", "category", "source_type", "pagetype")
Pairs = list[tuple[Outcome, Outcome]]


class Difference(Record, frozen=True):
    """B minus A. The interval is for this row alone, and `p_corrected` allows for all rows."""

    task: str
    facet: str | None
    queries: int
    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    p: float
    p_corrected: float = 1.0

    @property
    def is_significant(self) -> bool:
        return self.p_corrected < 1 - uncertainty.CONFIDENCE


class Move(Record, frozen=True):
    task: str
    query: str
    difference: float
    rank_a: int | None
    rank_b: int | None


class Damage(Record, frozen=True):
    """By the rank of each query's best relevant page, as in EVIE's analysis."""

    queries: int
    in_top_3: int  # under A
    stayed_in_top_3: int
    fell: list[Move]  # from the top 3 to outside the top 10
    loss_by_domain: dict[str, float]


def paired(a: Sequence[Scored], b: Sequence[Scored]) -> dict[str, Pairs]:
    """The sequences hold the same tasks. A query that one of them lacks is left out."""
    tasks = {
        one.task.name: [
            (mine, other.queries[q]) for q, mine in one.queries.items() if q in other.queries
        ]
        for one, other in zip(a, b, strict=True)
    }
    return {name: pairs for name, pairs in tasks.items() if pairs}


def differences(
    tasks: dict[str, Pairs],
    averaged: Sequence[str],
    metric: str,
    seed: int,
    done: Callable[[int], None],
) -> list[Difference]:
    """The mean of the `averaged` tasks comes first, and then each task and its facets."""
    rows = []
    if len(averaged) > 1:
        name = f"mean of {len(averaged)} tasks"
        rows.append(_difference(name, None, [tasks[task] for task in averaged], metric, seed))
    for name, pairs in tasks.items():
        parts = {None: pairs} | dict(sorted(_by_facet(pairs).items()))
        rows += [_difference(name, facet, [part], metric, seed) for facet, part in parts.items()]
        done(1)
    corrected = uncertainty.holm([row.p for row in rows])
    return [replace(row, p_corrected=p) for row, p in zip(rows, corrected, strict=True)]


def moves(tasks: dict[str, Pairs], metric: str) -> list[Move]:
    """Every query, the largest change first."""
    found = [
        Move(name, a.judgment.query, b.metrics[metric] - a.metrics[metric], a.rank, b.rank)
        for name, pairs in tasks.items()
        for a, b in pairs
    ]
    return sorted(found, key=lambda move: -abs(move.difference))


def damage(tasks: dict[str, Pairs], metric: str) -> Damage:
    every = moves(tasks, metric)
    on_top = [move for move in every if move.rank_a and move.rank_a <= 3]
    losses = defaultdict(list)
    for domain, pairs in _domains(tasks):
        losses[domain].append(fmean(a.metrics[metric] - b.metrics[metric] for a, b in pairs))
    return Damage(
        queries=len(every),
        in_top_3=len(on_top),
        stayed_in_top_3=sum(bool(move.rank_b and move.rank_b <= 3) for move in on_top),
        fell=[move for move in on_top if not move.rank_b or move.rank_b > 10],
        loss_by_domain=dict(
            sorted(((d, fmean(v)) for d, v in losses.items()), key=lambda x: -x[1])
        ),
    )


def _domains(tasks: dict[str, Pairs]) -> Iterator[tuple[str, Pairs]]:
    """A domain is a task with all its languages; or, within a lone task, a kind of document."""
    if len(tasks) == 1:
        facets = _by_facet(*tasks.values())
        for facet in DOMAIN_FACETS:
            if parts := [
                (n.partition("=")[2], p) for n, p in facets.items() if n.startswith(f"{facet}=")
            ]:
                yield from parts
                return
    yield from (("/".join(name.split("/")[:2]), pairs) for name, pairs in tasks.items())


def _by_facet(pairs: Pairs) -> dict[str, Pairs]:
    parts = defaultdict(list)
    for pair in pairs:
        for facet, value in pair[0].judgment.facets:
            parts[f"{facet}={value}"].append(pair)
    return parts


def _difference(
    task: str, facet: str | None, parts: list[Pairs], metric: str, seed: int
) -> Difference:
    values = [
        np.array([(a.metrics[metric], b.metrics[metric]) for a, b in part]).T for part in parts
    ]
    changes = [b - a for a, b in values]
    a, b = (fmean(float(of_task[side].mean()) for of_task in values) for side in (0, 1))
    interval, p = uncertainty.interval(changes, seed), uncertainty.p_value(changes, seed)
    return Difference(task, facet, sum(map(len, parts)), a, b, b - a, interval, p)
