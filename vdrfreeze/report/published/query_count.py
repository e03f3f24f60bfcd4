"""Infers how many queries lie behind a published score, which MTEB's files do not say.

With n queries, each hit rate is a whole number over n, and precision at k is one over k times n.
MTEB rounds them to five places, which leaves few counts that fit them all.
"""

import numpy as np

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.vectors import Integers

ROUNDING = 0.51e-5
MOST_QUERIES = 20_000  # beyond which the rounding hides the count
FEWEST_SHARES = 3  # that tell a count


def fits(metrics: Metrics, queries: int) -> bool:
    """Say whether these metrics can be the means of that many queries."""
    return bool(len(_fitting(metrics, np.array([queries]))))


def least(metrics: Metrics) -> int | None:
    """Return the least count that fits, if the metrics tell. The true one may be its multiple."""
    if len({share for share, _ in _shares(metrics) if 0 < share < 1}) < FEWEST_SHARES:
        return None
    counts = _fitting(metrics, np.arange(1, MOST_QUERIES + 1))
    return int(counts[0]) if len(counts) else None


def _fitting(metrics: Metrics, counts: Integers) -> Integers:
    for share, per_query in _shares(metrics):
        whole = counts * per_query
        counts = counts[np.abs(share * whole - np.round(share * whole)) <= ROUNDING * whole]
    return counts


def _shares(metrics: Metrics) -> list[tuple[float, int]]:
    """Return each metric that is a share, with what one query adds to its denominator."""
    shares = []
    for metric, value in metrics.items():
        measure, _, cutoff = metric.partition("@")
        if measure in ("hit", "precision"):
            shares.append((value, 1 if measure == "hit" else int(cutoff)))
    return shares
