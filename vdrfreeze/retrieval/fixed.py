"""16-bit fixed point: a stored vector is a unit vector times 32767, rounded half to even."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Embedding, Fixed, Floats

SCALE = 32767


def unit(vectors: NDArray[Any]) -> Floats:
    """Normalise each row in float64. A zero row stays zero."""
    wide = vectors.astype(np.float64)
    # `sum` may add in any order. A running sum adds from left to right, everywhere.
    norms = np.sqrt(np.cumsum(wide * wide, axis=1)[:, -1:])
    wide /= np.where(norms == 0, 1, norms)
    return wide


def round_unit(vectors: NDArray[Any]) -> Fixed:
    rounded: Fixed = np.rint(unit(vectors) * SCALE).astype(np.int16)
    return rounded


def quantize(item: Embedding) -> Embedding:
    """Round finite vectors to fixed point. Zero vectors are padding, and are dropped."""
    vectors = round_unit(item.vectors)
    real = vectors.any(axis=1)
    if item.positions is None or not real.any():
        return Embedding(vectors[real])
    return Embedding(vectors[real], item.positions[real])


def is_unit_int16(item: Embedding) -> bool:
    """Only unit vectors keep every kernel exact, and a bundle may hold anything."""
    squares = np.einsum("ij,ij->i", item.vectors, item.vectors, dtype=np.int64)
    slack = np.sqrt(item.vectors.shape[1])  # twice what rounding can add
    return bool((np.abs(np.sqrt(squares) - SCALE) <= slack).all())


def truncate(item: Embedding, width: int | None) -> Embedding:
    """Keep the first `width` numbers and normalise again. The full width changes nothing."""
    if width is None or width >= item.vectors.shape[1]:
        return item
    return quantize(Embedding(item.vectors[:, :width], item.positions))


def requantize(vectors: Fixed, bits: int) -> NDArray[Any]:
    """With 8 bits, round the unit vector times 127. With 1, keep signs; zero counts as positive."""
    if bits == 8:
        return np.rint(unit(vectors) * 127).astype(np.int8)
    return vectors >= 0 if bits == 1 else vectors
