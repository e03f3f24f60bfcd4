"""Corrects scores on a model's labels by people's labels of a few random queries.

This is prediction-powered inference (PPI++, arXiv 2311.01453). With y a query's score by people's
grades and f its score by the model's, over n checked queries and N others:

    estimate = w * mean(f over the N) + mean(y - w * f over the n)

The weight w is the one with the least variance, so a useless model leaves people's own estimate.
"""

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.metrics import uncertainty
from vdrfreeze.metrics.uncertainty import Interval, Values
from vdrfreeze.metrics.units import Units

MIN_CHECKED = 5
UNSEEN_ERROR = (
    0.5  # however well the model agrees, it is taken to be this wrong on one checked query
)
WORTH_NARROWING = 1.25  # times the interval that checking all queries would give


class Corrected(NamedTuple):
    """The estimates of some systems on one task."""

    means: Values
    # A row for each query. Their mean is the estimate, and they spread as much as it is uncertain,
    # so the tests that compare systems on people's labels can be given these in their place.
    values: Values
    worth_checking: list[int]  # for each system: how many more queries


def correct(by_people: Values, by_model: Values, is_checked: NDArray[np.bool_]) -> Corrected:
    """Correct each column. `by_people` is read only in the rows that are checked."""
    y, f, others = by_people[is_checked], by_model[is_checked], by_model[~is_checked]
    n, total = len(y), len(by_model)
    covariance = ((y - y.mean(0)) * (f - f.mean(0))).mean(0)
    spread = (1 + n / len(others)) * by_model.var(0, ddof=1)
    weight = np.divide(covariance, spread, np.zeros_like(spread), where=spread > 0).clip(0, 1)
    residuals = y - weight * f
    means = weight * others.mean(0) + residuals.mean(0)

    # A mean and a weight were fitted to the n, so they have n - 2 degrees of freedom.
    widening = sqrt(n / (n - 2)) * uncertainty.t_over_z(n - 2)
    values = np.empty_like(by_model)
    values[is_checked] = means + total / n * widening * (residuals - residuals.mean(0))
    values[~is_checked] = means + total / len(others) * weight * (others - others.mean(0))

    worth = _worth_checking(y, residuals, total)
    # The choice rests on the gap between the two best, which a model may judge worse than either.
    gap = np.zeros((len(means), 1))
    if len(means) > 1:
        gap[np.argsort(-means)[:2], 0] = 1, -1
    if (y @ gap).any() or (by_model @ gap).any():
        worth = np.where(
            gap[:, 0], np.maximum(worth, _worth_checking(y @ gap, residuals @ gap, total)), worth
        )
    return Corrected(means, values, worth.tolist())


def _worth_checking(y: Values, residuals: Values, total: int) -> NDArray[np.int_]:
    """With k checked, the variance is about var(y) / total + var(residuals) * (1/k - 1/total)."""
    gain = y.var(0) / np.maximum(residuals.var(0), UNSEEN_ERROR**2 / len(y))
    enough: Values = np.ceil(total / (1 + (WORTH_NARROWING**2 - 1) * gain))
    return np.maximum(0, enough - len(y)).astype(int)


def intervals(
    tasks: Sequence[Values], units: Units, weights: Sequence[float], checked: int
) -> list[Interval]:
    """Return the interval of each column's mean, given its corrected values on each task."""
    weighted = list(zip(weights, tasks, strict=True))
    means = np.sum([weight * values.mean(0) for weight, values in weighted], axis=0)
    shares = np.concatenate([w / len(values) * (values - values.mean(0)) for w, values in weighted])
    labels = np.concatenate(units.labels)
    errors = np.array([np.linalg.norm(np.bincount(labels, column)) for column in shares.T])
    z = NormalDist().inv_cdf((1 + uncertainty.CONFIDENCE) / 2)
    arms = z * np.maximum(errors, UNSEEN_ERROR / checked * uncertainty.t_over_z(checked - 2))
    return list(
        zip((means - arms).clip(0, 1).tolist(), (means + arms).clip(0, 1).tolist(), strict=True)
    )


def kappa(pairs: Sequence[tuple[int, int]]) -> float | None:
    """Return Cohen's kappa of two judges' grades, unless both always gave the same one."""
    first, second = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    chance = sum(first[grade] * second[grade] for grade in first) / len(pairs) ** 2
    return (fmean(a == b for a, b in pairs) - chance) / (1 - chance) if chance < 1 else None
