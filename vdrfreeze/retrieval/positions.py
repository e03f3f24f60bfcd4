"""EVIE's position code, computed without the platform's sin, cos or pow, whose last bits vary."""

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
    """Return unit rows of sin(x f), cos(x f), sin(y f) and cos(y f), padded with zeros."""
    return _code(positions.astype(np.float64).tobytes(), width)


def mix(vectors: Fixed, code: Floats, weight: float) -> Fixed:
    """Return unit((1 - w) unit(v) + w p) in fixed point."""
    return fixed.round_unit((1 - weight) * fixed.unit(vectors) + weight * code)


@lru_cache(maxsize=4)  # most pages of a pool share a few grids
def _code(places_as_bytes: bytes, width: int) -> Floats:
    positions, count = np.frombuffer(places_as_bytes).reshape(-1, 2), width // 4
    values, places = np.unique(positions, return_inverse=True)  # a grid has few values
    waves = np.hstack(_sine_and_cosine(values[:, None] * _frequencies(count)))
    waves /= math.sqrt(2 * count)
    code = np.zeros((len(positions), width))
    code[:, : 4 * count] = waves[places.ravel()].reshape(len(positions), 4 * count)
    return code


@cache
def _frequencies(count: int) -> Floats:
    """10000 ^ (i / (count - 1)), rising from 1 to 10,000."""
    exact = Context(prec=40)
    return np.array([float(exact.power(10000, exact.divide(i, count - 1))) for i in range(count)])


def _sine_and_cosine(angles: Floats) -> tuple[Floats, Floats]:
    turns = angles / math.tau
    reduced = (turns - np.rint(turns)) * math.tau
    square = reduced * reduced
    return reduced * _polynomial(SINE, square), _polynomial(COSINE, square)


def _polynomial(coefficients: list[float], x: Floats) -> Floats:
    value = np.zeros_like(x)
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value
