"""Computes seeded confidence intervals and significance tests for means over queries.

Whole `Units` are resampled, and all systems alike, so that differences are paired.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.metrics.units import Units

RESAMPLES = 10_000
CONFIDENCE = 0.95
NUMBERS_PER_BATCH = 1 << 21  # bounds the memory that resampling takes
MAX_COMPARISONS = 50_000_000  # of two columns in one resample. A huge table gets fewer resamples
MIN_RESAMPLES = 400
FOLDS = 5
SHUFFLES = 40  # of the units into folds

Values = NDArray[np.float64]
Interval = tuple[float, float]


class Sample:
    """Scores from 0 to 1: an array for each task, with a row for each query and a column a system.

    The tasks weigh alike, unless `weights` that sum to 1 are given.
    """

    def __init__(
        self, tasks: Sequence[Values], units: Units, seed: int, weights: Sequence[float] = ()
    ) -> None:
        self.units = units
        self._seed = seed
        self._tasks = tasks
        self._weights = list(weights) or [1 / len(tasks)] * len(tasks)
        sizes = list(map(len, tasks))
        self._labels = np.concatenate(units.labels)
        shares = np.repeat(np.divide(self._weights, sizes), sizes)  # of each query in the mean
        self._shares = np.bincount(self._labels, shares)  # of each unit
        self.unit_share = float(self._shares @ self._shares)  # that of a usual one
        self._question_share = float(np.bincount(np.concatenate(units.questions), shares).max())
        self._terms = _sums(self._labels, shares[:, None] * np.concatenate(tasks))
        self.means: Values = self._terms.sum(axis=0)

    @cached_property
    def resampled(self) -> Values:
        """Each system's mean in each bootstrap resample, widened by Student's t for few units."""
        residuals = self._residuals()
        count = len(residuals)
        random = np.random.default_rng(self._seed)
        deviations = np.empty((RESAMPLES, len(self.means)))
        for batch in _batches(RESAMPLES, count):
            drawn = random.integers(0, count, (batch.stop - batch.start, count))
            drawn += count * np.arange(len(drawn))[:, None]  # to count all rows in one call
            times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size)
            deviations[batch] = times_drawn.reshape(drawn.shape).astype(float) @ residuals
        return self.means + deviations * t_over_z(1 / self.unit_share - 1)

    def intervals(self) -> list[Interval]:
        """Return the interval of each system's mean."""
        found = self._intervals(self.resampled, 0, (self.unit_share * self._question_share) ** 0.5)
        # However alike the units are, one that is unlike them all may have been missed.
        unseen = float(np.quantile(self._made_up(0.5, self.unit_share), (1 + CONFIDENCE) / 2))
        return [
            (min(low, mean * (1 - unseen)), max(high, mean + (1 - mean) * unseen))
            for (low, high), mean in zip(found, self.means.tolist(), strict=True)
        ]

    def difference_intervals(self, reference: int) -> list[Interval]:
        """Return the interval of each system's mean less that of the `reference`."""
        differences = self.resampled - self.resampled[:, [reference]]
        found = self._intervals(differences, -1, self._question_share)
        found[reference] = 0.0, 0.0
        return found

    def largest_losses(self, columns: Sequence[int]) -> list[float]:
        """Bound what each of these columns loses against the first. All hold at CONFIDENCE.

        Each resample gets one more unit, on which the whole score is lost, as in Gaffke's
        bound. Where no query differs, that is the rule of three.
        """
        losses = self.resampled[:, [0]] - self.resampled[:, columns]
        share = self._made_up(1, max(self.unit_share, self._question_share))
        level = 1 - (1 - CONFIDENCE) / len(columns)  # Bonferroni's correction
        bounds: list[float] = np.quantile((1 - share) * losses + share, level, axis=0).tolist()
        return bounds

    def p_values(self, reference: int) -> list[float]:
        """Test each column against the `reference`, finely enough for a correction over all.

        It is the share of ways to flip the units' signs whose mean is as far from 0 as observed.
        """
        terms = self._terms - self._terms[:, [reference]]
        observed = np.abs(terms.sum(axis=0)) - 1e-12 * np.abs(terms).sum(axis=0)  # sums round apart
        flipped = self._flipped(terms, max(RESAMPLES, 100 * terms.shape[1]))
        as_extreme: list[float] = (np.abs(flipped) >= observed).mean(axis=0).tolist()
        return as_extreme

    def p_against_best(self) -> list[float]:
        """Test each column against the best, allowing for the data's having picked that one.

        A lead is measured in its own spread, and held against the largest between any two columns
        that have not yet been told from the best. This is Hansen's model confidence set.
        """
        best = int(self.means.argmax())
        terms = self._terms - self._terms[:, [best]]
        columns = terms.shape[1]
        products = terms.T @ terms
        squares = products.diagonal()
        distances = np.sqrt(np.maximum(0, squares + squares[:, None] - 2 * products))
        scales = np.divide(
            1, distances, np.zeros_like(distances), where=distances > 1e-7 * np.sqrt(squares.max())
        )
        observed = np.abs(terms.sum(axis=0)) * scales[best]
        resamples = min(RESAMPLES, max(MIN_RESAMPLES, 2 * MAX_COMPARISONS // columns**2))
        order = np.argsort(observed, kind="stable")  # the best comes first, or its equal
        flipped = self._flipped(terms[:, order], resamples).T.copy()
        scales = scales[order][:, order]
        largest = np.zeros(flipped.shape[1])
        p_values = np.ones(columns)
        for place in range(1, columns):
            leads = np.abs(flipped[:place] - flipped[place]) * scales[place, :place, None]
            largest = np.maximum(largest, leads.max(axis=0))
            p_values[place] = np.mean(largest >= observed[order[place]] - 1e-6)
        # A column is told from the best only if all that trail further are.
        stepped = np.maximum.accumulate(p_values[::-1])[::-1]
        in_order: list[float] = stepped[np.argsort(order)].tolist()
        return in_order

    def held_out(self, columns: Sequence[int], margin: float = 0) -> float | None:
        """Score a choice on the units that did not make it, by cross-validation.

        The choice is the first of these columns that is within `margin` of their best.
        """
        terms = self._terms[:, columns]
        if len(columns) < 2 or len(terms) < 2:
            return None
        random = np.random.default_rng(self._seed)
        scores = []
        for _ in range(SHUFFLES):
            fold_of = random.permutation(len(terms)) % FOLDS
            folds = _sums(fold_of, terms)
            rest = (terms.sum(axis=0) - folds) / (1 - np.bincount(fold_of, self._shares))[:, None]
            picked = (rest >= rest.max(axis=1, keepdims=True) - margin - 1e-12).argmax(axis=1)
            scores.append(folds[np.arange(len(folds)), picked].sum())
        return float(np.mean(scores))

    def _residuals(self) -> Values:
        """Return what each unit adds to the means, beyond what is usual in its tasks.

        A unit pulls its task's mean toward itself, which Bell and McCaffrey's factor makes up for.
        """
        parts = []
        for values, own, weight in zip(self._tasks, self.units.labels, self._weights, strict=True):
            pull = (np.bincount(own)[own] / len(own))[:, None]
            is_alone = pull.max() == 1
            centred = (
                values - self.means if is_alone else (values - values.mean(0)) / np.sqrt(1 - pull)
            )
            parts.append(centred * (weight / len(own)))
        residuals = _sums(self._labels, np.concatenate(parts))
        centred_residuals: Values = residuals - residuals.mean(axis=0)
        return centred_residuals

    def _intervals(self, resampled: Values, least: float, weight: float) -> list[Interval]:
        """Return percentile intervals of values from `least` to 1.

        A bootstrap cannot see what is too rare to be among the queries. So each end gets half of a
        made-up unit of this `weight`, at its own extreme, as in Jeffreys's interval.
        """
        share = self._made_up(0.5, weight)
        tail = (1 - CONFIDENCE) / 2
        lows = np.quantile((1 - share) * resampled + share * least, tail, axis=0).clip(least, 1)
        highs = np.quantile((1 - share) * resampled + share, 1 - tail, axis=0).clip(least, 1)
        return list(zip(lows.tolist(), highs.tolist(), strict=True))

    def _made_up(self, units: float, weight: float) -> Values:
        """Return the share that so many made-up units of this weight have in each resample."""
        return np.random.default_rng(self._seed).beta(units, 1 / weight, (RESAMPLES, 1))

    def _flipped(self, terms: Values, resamples: int) -> Values:
        """Sum the terms under every choice of the units' signs, or else under random ones.

        The observed signs are always among them, so no p-value is 0.
        """
        terms = terms[terms.any(axis=1)]
        if 2 ** len(terms) <= resamples:
            flips = (np.arange(2 ** len(terms))[:, None] >> np.arange(len(terms))) & 1
            every: Values = (1 - 2 * flips) @ terms
            return every
        random = np.random.default_rng(self._seed)
        sums = [terms.sum(axis=0, keepdims=True)]
        for batch in _batches(resamples, max(terms.shape)):
            signs = 1 - 2 * random.integers(0, 2, (batch.stop - batch.start, len(terms)), np.int8)
            sums.append(signs.astype(float) @ terms)
        return np.concatenate(sums)


def _sums(labels: NDArray[np.int64], rows: Values) -> Values:
    """Add up the rows that have each label."""
    return np.column_stack([np.bincount(labels, column) for column in rows.T])


def t_over_z(freedom: float) -> float:
    """Return Student's quantile over the normal one, by the Cornish-Fisher expansion."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    freedom = max(1, freedom)
    return 1 + (z**2 + 1) / (4 * freedom) + (5 * z**4 + 16 * z**2 + 3) / (96 * freedom**2)


def _batches(rows: int, width: int) -> Iterator[slice]:
    """Split rows of `width` numbers each into slices of about NUMBERS_PER_BATCH numbers."""
    step = max(1, NUMBERS_PER_BATCH // width)
    return (slice(start, min(rows, start + step)) for start in range(0, rows, step))
