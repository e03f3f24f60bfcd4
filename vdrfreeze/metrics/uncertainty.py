"""Seeded intervals and tests over queries. Each takes one array for each task, and the tasks
weigh alike."""

from collections.abc import Iterator, Sequence

import numpy as np

from vdrfreeze.formats.vectors import Floats

RESAMPLES = 10_000
CONFIDENCE = 0.95
NUMBERS_PER_BATCH = 1 << 21


def interval(tasks: Sequence[Floats], seed: int) -> tuple[float, float]:
    """The percentile bootstrap of the mean. Queries are drawn anew within each task."""
    random, means = np.random.default_rng(seed), np.zeros(RESAMPLES)
    for values in tasks:
        for rows in _slices(RESAMPLES, len(values)):
            drawn = random.integers(0, len(values), (rows.stop - rows.start, len(values)))
            means[rows] += values[drawn].mean(axis=1) / len(tasks)
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def p_value(differences: Sequence[Floats], seed: int) -> float:
    """The two-sided paired permutation test. It is exact when few enough queries differ."""
    terms = np.concatenate([values[values != 0] / len(values) for values in differences])
    observed = abs(terms.sum()) - 1e-12 * np.abs(terms).sum()  # equal sums may round apart
    if 2 ** len(terms) <= RESAMPLES:
        flips = np.arange(2 ** len(terms))[:, None] >> np.arange(len(terms)) & 1
        return float((np.abs((1 - 2 * flips) @ terms) >= observed).mean())
    random, extreme = np.random.default_rng(seed), 1
    for rows in _slices(RESAMPLES, len(terms)):
        signs = 1 - 2 * random.integers(0, 2, (rows.stop - rows.start, len(terms)), np.int8)
        extreme += int((np.abs(signs @ terms) >= observed).sum())
    return extreme / (RESAMPLES + 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct for many comparisons, by Holm's step-down method."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = corrected[place] = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return corrected


def _slices(count: int, width: int) -> Iterator[slice]:
    step = max(1, NUMBERS_PER_BATCH // width)
    return (slice(start, min(count, start + step)) for start in range(0, count, step))
