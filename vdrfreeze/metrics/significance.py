"""Tests a difference for significance in plain Python, since the verifier has no NumPy."""

import random
from collections.abc import Iterable, Sequence
from math import exp, fsum, log, log1p

RESAMPLES = 10_000


def p_value(differences: Sequence[float]) -> float:
    """Return the p-value of `Sample.p_values`'s permutation test, on the units' differences.

    Resampling cannot give less than 1 / (RESAMPLES + 1), which a correction for many comparisons
    would make too large to matter. Below that, a bound on the exact value takes over.
    """
    terms = [difference for difference in differences if difference]
    observed = abs(fsum(terms)) - 1e-12 * fsum(map(abs, terms))  # equal sums may round apart
    # For each run of 8 terms, its sum under each of the 256 choices of signs.
    tables = [
        [
            sum(-term if signs >> bit & 1 else term for bit, term in enumerate(terms[i : i + 8]))
            for signs in range(256)
        ]
        for i in range(0, len(terms), 8)
    ]

    def as_extreme(choices: Iterable[bytes]) -> int:
        return sum(abs(sum(map(list.__getitem__, tables, signs))) >= observed for signs in choices)

    ways = 1 << len(terms)
    if ways <= RESAMPLES:
        return as_extreme(way.to_bytes(2, "little") for way in range(ways)) / ways
    generator = random.Random(0)
    extreme = as_extreme(generator.randbytes(len(tables)) for _ in range(RESAMPLES))
    return min((1 + extreme) / (RESAMPLES + 1), _chernoff_bound(terms, observed))


def _chernoff_bound(terms: Sequence[float], observed: float) -> float:
    """Bound the chance that the terms, with random signs, sum to `observed` or more either way.

    For any t > 0 it is at most 2 exp(-t observed) times the product of cosh(t term).
    """
    sizes = [abs(term) for term in terms]
    first = observed / fsum(size * size for size in sizes)  # the best t for a normal sum

    def log_bound(t: float) -> float:
        log_coshes = (t * size + log1p(exp(-2 * t * size)) - log(2) for size in sizes)
        return fsum(log_coshes) - t * observed

    return 2 * exp(min(0, *(log_bound(first * 1.25**step) for step in range(20))))


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple comparisons by Holm's step-down method, keeping their order."""
    count = len(p_values)
    corrected = [1.0] * count
    running_max = 0.0
    for rank, index in enumerate(sorted(range(count), key=p_values.__getitem__)):
        running_max = max(running_max, min(1.0, (count - rank) * p_values[index]))
        corrected[index] = running_max
    return corrected
