"""Computes seeded confidence intervals and significance tests for means over queries.

Values come as one array for each task, with one value for each query. The tasks weigh alike.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from vdrfreeze.formats.vectors import Floats

RESAMPLES = 10_000
CONFIDENCE = 0.95
NUMBERS_PER_BATCH = 1 << 21  # bounds the memory that resampling takes


def interval(tasks: Sequence[Floats], seed: int) -> tuple[float, float]:
    """Return the percentile bootstrap interval of the mean, resampling queries within each task."""
    random = np.random.default_rng(seed)
    means = np.zeros(RESAMPLES)
    for values in tasks:
        for batch in _batches(RESAMPLES, len(values)):
            samples = random.integers(0, len(values), (batch.stop - batch.start, len(values)))
            means[batch] += values[samples].mean(axis=1) / len(tasks)
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def p_value(differences: Sequence[Floats], seed: int) -> float:
    """Return the p-value of a two-sided paired permutation test on the queries' differences.

    It is the share of ways to flip their signs whose mean is at least as far from 0 as the one
    observed. All ways are tried if there are at most RESAMPLES, and otherwise a random sample.
    """
    terms = np.concatenate([values[values != 0] / len(values) for values in differences])
    observed = abs(terms.sum()) - 1e-12 * np.abs(terms).sum()  # equal sums may round apart
    ways = 2 ** len(terms)
    if ways <= RESAMPLES:
        flips = (np.arange(ways)[:, None] >> np.arange(len(terms))) & 1
        return float((np.abs((1 - 2 * flips) @ terms) >= observed).mean())
    random = np.random.default_rng(seed)
    as_extreme = 1  # the observed signs count too, so the p-value is never 0
    for batch in _batches(RESAMPLES, len(terms)):
        signs = 1 - 2 * random.integers(0, 2, (batch.stop - batch.start, len(terms)), np.int8)
        as_extreme += int((np.abs(signs @ terms) >= observed).sum())
    return as_extreme / (RESAMPLES + 1)


def _batches(rows: int, width: int) -> Iterator[slice]:
    """Split rows of `width` numbers each into slices of about NUMBERS_PER_BATCH numbers."""
    step = max(1, NUMBERS_PER_BATCH // width)
    return (slice(start, min(rows, start + step)) for start in range(0, rows, step))
