"""One query's metrics, as trec_eval defines them.

Sums are exact (`fsum`) and logarithms correctly rounded, so a value has the same bits everywhere.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Context
from functools import cache
from math import fsum
from typing import NamedTuple

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.protocol import Protocol
from vdrfreeze.formats.ranking import TOP


class Top(NamedTuple):
    """What a query's top k holds. A page is relevant if its grade is above 0."""

    k: int
    found: list[tuple[int, int]]  # the rank, from 1, and the gain of each relevant page in it
    gains: list[int]  # of all relevant pages, the highest first
    protocol: Protocol


def _ndcg(top: Top) -> float:
    """The sum of gain / log2(rank + 1), over the same for the best order."""
    return _dcg(top.found) / _dcg(list(enumerate(top.gains[: top.k], 1)))


def _map(top: Top) -> float:
    """The sum of the precision at each relevant page's rank, over R, or over min(R, k)."""
    relevant = len(top.gains)
    divisor = min(relevant, top.k) if top.protocol.map_divisor == "relevant-or-k" else relevant
    return fsum(n / rank for n, (rank, _) in enumerate(top.found, 1)) / divisor


# Each is given a top that has a relevant page. With none, every metric is 0.
MEASURES: dict[str, Callable[[Top], float]] = {
    "ndcg": _ndcg,
    "recall": lambda top: len(top.found) / len(top.gains),
    "precision": lambda top: len(top.found) / top.k,  # however few pages were returned
    "map": _map,
    "mrr": lambda top: 1 / top.found[0][0],
    "hit": lambda top: 1.0,
}
# A result's id covers these metrics, so they can never change. Others follow from its rankings.
SIGNED_CUTOFFS = (1, 3, 5, 10, 20, 100)
SIGNED = tuple(
    f"{name}@{k}"
    for name in ("ndcg", "recall", "precision", "map", "mrr", "hit")
    for k in SIGNED_CUTOFFS
)


def is_metric(name: str) -> bool:
    """Say whether a name is a measure with a cut-off that a ranking reaches, as in recall@50."""
    measure_name, _, k = name.partition("@")
    return measure_name in MEASURES and k in map(str, range(1, TOP + 1))


def cutoff_of(metric: str) -> int:
    """Return the deepest rank that a metric looks at."""
    return int(metric.partition("@")[2])


def measure(
    ranked: Sequence[str | None],
    grades: Mapping[str, int],
    protocol: Protocol,
    metrics: tuple[str, ...] = SIGNED,
) -> Metrics:
    """Measure distinct page ids, best first. A page's gain is its grade, or 2^grade - 1."""
    exponential = protocol.gain == "exponential"
    gains = {page: 2**g - 1 if exponential else g for page, g in grades.items() if g > 0}
    hits = [(rank, gains[page]) for rank, page in enumerate(ranked, 1) if page in gains]
    best_first = sorted(gains.values(), reverse=True)
    values = dict.fromkeys(metrics, 0.0)
    for k, measures in _by_cutoff(metrics).items():
        if found := [(rank, gain) for rank, gain in hits if rank <= k]:
            top = Top(k, found, best_first, protocol)
            for metric, of_top in measures.items():
                values[metric] = of_top(top)
    return values


@cache
def _by_cutoff(metrics: tuple[str, ...]) -> dict[int, dict[str, Callable[[Top], float]]]:
    by_cutoff: dict[int, dict[str, Callable[[Top], float]]] = defaultdict(dict)
    for metric in metrics:
        by_cutoff[cutoff_of(metric)][metric] = MEASURES[metric.partition("@")[0]]
    return by_cutoff


def _dcg(gains_by_rank: Sequence[tuple[int, int]]) -> float:
    return fsum(gain / _log2(rank + 1) for rank, gain in gains_by_rank)


@cache
def _log2(number: int) -> float:
    exact = Context(prec=40)
    return float(exact.divide(exact.ln(number), exact.ln(2)))
