"""Tests a difference for significance in plain Python, since the verifier has no NumPy."""

import random
from collections.abc import Iterable, Sequence
from math import fsum

RESAMPLES = 10_000


def p_value(differences: Sequence[float]) -> float:
    """Return the p-value of `uncertainty.p_value`'s paired permutation test, for one task."""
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
    return (1 + as_extreme(generator.randbytes(len(tables)) for _ in range(RESAMPLES))) / (
        RESAMPLES + 1
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple comparisons by Holm's step-down method, keeping their order."""
    count = len(p_values)
    corrected = [1.0] * count
    running_max = 0.0
    for rank, index in enumerate(sorted(range(count), key=p_values.__getitem__)):
        running_max = max(running_max, min(1.0, (count - rank) * p_values[index]))
        corrected[index] = running_max
    return corrected
