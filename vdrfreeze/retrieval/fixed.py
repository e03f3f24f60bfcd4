"""Converts vectors to 16-bit fixed point: a unit vector times 32767, rounded half to even."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Embedding, Fixed, Floats

SCALE = 32767
NUMBERS_AT_ONCE = 2**16  # which stay in the processor's cache


def unit(vectors: NDArray[Any]) -> Floats:
    """Scale each row to unit length, in float64. A zero row stays zero."""
    wide = vectors.astype(np.float64)
    # `sum` may add in any order. A running sum adds from left to right, everywhere.
    norms = np.sqrt(np.cumsum(wide * wide, axis=1)[:, -1:])
    wide /= np.where(norms == 0, 1, norms)
    return wide


def round_unit(vectors: NDArray[Any]) -> Fixed:
    """Scale each row to unit length, and round it to fixed point. A zero row stays zero."""
    rounded = np.empty(vectors.shape, np.int16)
    step = 1 + NUMBERS_AT_ONCE // max(1, vectors.shape[1])
    for start in range(0, len(vectors), step):
        rounded[start : start + step] = np.rint(unit(vectors[start : start + step]) * SCALE)
    return rounded


def quantize(item: Embedding) -> Embedding:
    """Convert an embedding of finite numbers to fixed point, as it is stored.

    Zero vectors are padding, and are dropped with their positions.
    """
    vectors = round_unit(item.vectors)
    nonzero = vectors.any(axis=1)
    if item.positions is None or not nonzero.any():
        return Embedding(vectors[nonzero])
    return Embedding(vectors[nonzero], item.positions[nonzero])


def truncate(item: Embedding, width: int | None) -> Embedding:
    """Keep each vector's first `width` numbers, and scale them to unit length again.

    If `width` is None, or no less than the vectors' own, the embedding is returned as it is.
    """
    if width is None or width >= item.vectors.shape[1]:
        return item
    return quantize(Embedding(item.vectors[:, :width], item.positions))


def requantize(vectors: Fixed, bits: int) -> NDArray[Any]:
    """Reduce fixed-point vectors to `bits` a number: 16, 8 or 1.

    With 16 they are unchanged. With 8, the unit vector times 127 is rounded to int8. With 1, signs
    are kept as booleans, and zero counts as positive.
    """
    if bits == 8:
        return np.rint(unit(vectors) * 127).astype(np.int8)
    if bits == 1:
        return vectors >= 0
    return vectors
