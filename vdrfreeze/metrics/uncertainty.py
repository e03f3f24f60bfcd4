"""Computes seeded confidence intervals and significance tests for means over queries.

Values come as one array for each task, with a row for each query. Where several systems are
treated at once, each has a column, and all are resampled alike, so that differences are paired.
The tasks weigh alike, unless `weights` that sum to 1 are given.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
CONFIDENCE = 0.95
NUMBERS_PER_BATCH = 1 << 21  # bounds the memory that resampling takes

Values = NDArray[np.float64]


def interval(tasks: Sequence[Values], seed: int) -> tuple[float, float]:
    """Return the percentile bootstrap interval of the mean, resampling queries within each task."""
    return percentiles(bootstrap([values[:, None] for values in tasks], seed))[0]


def bootstrap(tasks: Sequence[Values], seed: int, weights: Sequence[float] = ()) -> Values:
    """Return each system's mean in each resample of the queries, as RESAMPLES rows."""
    random = np.random.default_rng(seed)
    means = np.zeros((RESAMPLES, tasks[0].shape[1]))
    for values in _as_terms(tasks, weights):
        queries = len(values)
        for batch in _batches(RESAMPLES, queries):
            samples = random.integers(0, queries, (batch.stop - batch.start, queries))
            samples += queries * np.arange(len(samples))[:, None]  # to count all rows in one call
            times_drawn = np.bincount(samples.ravel(), minlength=samples.size)
            means[batch] += times_drawn.reshape(samples.shape).astype(float) @ values
    return means


def percentiles(resampled: Values) -> list[tuple[float, float]]:
    """Return the interval that holds the middle CONFIDENCE of each column."""
    lows, highs = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def largest_losses(resampled: Values, query_weight: float, seed: int) -> list[float]:
    """Return an upper bound on each column's mean loss. All hold together at CONFIDENCE.

    A bootstrap cannot see a loss that is too rare to be among the queries, and so it would clear
    any system that ties on ten of them. Each resample therefore gets one more query, on which the
    whole score is lost, as in Gaffke's bound. Where no query differs, that is the rule of three.
    `query_weight` is the largest share that one query has in the mean.
    """
    share = np.random.default_rng(seed).beta(1, 1 / query_weight, (len(resampled), 1))
    level = 1 - (1 - CONFIDENCE) / resampled.shape[1]  # Bonferroni's correction
    bounds: list[float] = np.quantile((1 - share) * resampled + share, level, axis=0).tolist()
    return bounds


def p_value(differences: Sequence[Values], seed: int) -> float:
    """Return the p-value of a two-sided paired permutation test on the queries' differences.

    It is the share of ways to flip their signs whose mean is at least as far from 0 as the one
    observed. All ways are tried if there are at most RESAMPLES, and otherwise a random sample.
    """
    return p_values([values[:, None] for values in differences], seed)[0]


def p_values(
    differences: Sequence[Values], seed: int, weights: Sequence[float] = ()
) -> list[float]:
    """Return `p_value` for each column, finely enough for a correction over all of them."""
    terms = np.concatenate(list(_as_terms(differences, weights)))
    terms = terms[terms.any(axis=1)]
    # Equal sums may round apart.
    observed = np.abs(terms.sum(axis=0)) - 1e-12 * np.abs(terms).sum(axis=0)
    resamples = max(RESAMPLES, 100 * terms.shape[1])
    ways = 2 ** len(terms)
    if ways <= resamples:
        flips = (np.arange(ways)[:, None] >> np.arange(len(terms))) & 1
        return list(map(float, (np.abs((1 - 2 * flips) @ terms) >= observed).mean(axis=0)))
    random = np.random.default_rng(seed)
    as_extreme = np.ones(terms.shape[1])  # the observed signs count too, so no p-value is 0
    for batch in _batches(resamples, max(terms.shape)):
        signs = 1 - 2 * random.integers(0, 2, (batch.stop - batch.start, len(terms)), np.int8)
        as_extreme += (np.abs(signs.astype(float) @ terms) >= observed).sum(axis=0)
    return list(map(float, as_extreme / (resamples + 1)))


def _as_terms(tasks: Sequence[Values], weights: Sequence[float]) -> Iterator[Values]:
    """Scale each task's values, so that the sum of them all is the mean."""
    for values, weight in zip(tasks, weights or [1 / len(tasks)] * len(tasks), strict=True):
        yield values * (weight / len(values))


def _batches(rows: int, width: int) -> Iterator[slice]:
    """Split rows of `width` numbers each into slices of about NUMBERS_PER_BATCH numbers."""
    step = max(1, NUMBERS_PER_BATCH // width)
    return (slice(start, min(rows, start + step)) for start in range(0, rows, step))
