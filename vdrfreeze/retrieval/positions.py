"""EVIE's position code, computed without the platform's sin, cos or pow, whose last bits vary."""

import math
from decimal import Context
from functools import cache

import numpy as np

from vdrfreeze.formats.vectors import Floats

# Taylor coefficients. On -pi..pi, sixteen terms leave an error far below one rounding.
SINE = [(-1) ** i / math.factorial(2 * i + 1) for i in range(16)]
COSINE = [(-1) ** i / math.factorial(2 * i) for i in range(16)]


def encode(positions: Floats, width: int) -> Floats:
    """Return unit rows of sin(x f), cos(x f), sin(y f) and cos(y f), padded with zeros."""
    count = width // 4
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
