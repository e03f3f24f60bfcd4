"""Encodes tokens' positions as EVIE does, for clustering by position as well as by meaning.

It avoids the platform's sin, cos and pow, whose last bits vary between machines.
"""

import math
from decimal import Context
from functools import cache, lru_cache

import numpy as np

from vdrfreeze.formats.vectors import Fixed, Floats
from vdrfreeze.retrieval import fixed

# Taylor coefficients. On -pi..pi, sixteen terms leave an error far below one rounding.
SINE = [(-1) ** i / math.factorial(2 * i + 1) for i in range(16)]
COSINE = [(-1) ** i / math.factorial(2 * i) for i in range(16)]


def encode(positions: Floats, width: int) -> Floats:
    """Return the code of each (x, y) position, as (positions, width).

    A row is sin(x f), cos(x f), sin(y f) and cos(y f) for width // 4 frequencies f, at unit length
    and padded with zeros. The array is cached, so the caller must not change it.
    """
    return _code(positions.astype(np.float64).tobytes(), width)


def mix(vectors: Fixed, code: Floats, weight: float) -> Fixed:
    """Mix each vector v with its position code p: unit((1 - w) unit(v) + w p), in fixed point."""
    return fixed.round_unit((1 - weight) * fixed.unit(vectors) + weight * code)


@lru_cache(maxsize=4)  # most pages of a pool share a few grids
def _code(position_bytes: bytes, width: int) -> Floats:
    """Compute `encode`, from positions given as float64 bytes so that they can key the cache."""
    positions = np.frombuffer(position_bytes).reshape(-1, 2)
    count = width // 4  # of frequencies
    values, inverse = np.unique(positions, return_inverse=True)  # a grid has few values
    waves = np.hstack(_sine_and_cosine(values[:, None] * _frequencies(count)))
    waves /= math.sqrt(2 * count)
    code = np.zeros((len(positions), width))
    code[:, : 4 * count] = waves[inverse.ravel()].reshape(len(positions), 4 * count)
    return code


@cache
def _frequencies(count: int) -> Floats:
    """Return `count` frequencies, 10000 ^ (i / (count - 1)), which rise from 1 to 10,000."""
    exact = Context(prec=40)
    return np.array([float(exact.power(10000, exact.divide(i, count - 1))) for i in range(count)])


def _sine_and_cosine(angles: Floats) -> tuple[Floats, Floats]:
    """Compute sines and cosines by Taylor series, after reducing the angles to -pi..pi."""
    turns = angles / math.tau
    reduced = (turns - np.rint(turns)) * math.tau
    square = reduced * reduced
    return reduced * _polynomial(SINE, square), _polynomial(COSINE, square)


def _polynomial(coefficients: list[float], x: Floats) -> Floats:
    """Evaluate a polynomial by Horner's rule. The constant coefficient comes first."""
    value = np.zeros_like(x)
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value
