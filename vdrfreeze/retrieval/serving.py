"""Gives an index's vectors as the floats that a search engine takes.

Each float is a stored integer over its scale, so rounding gives the integer back. The MaxSim of
such floats, by dot product, is our score over the product of the two scales.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding, to_int16
from vdrfreeze.retrieval import compress, fixed

SCALES = {16: fixed.SCALE, 8: 127, 1: 1}  # by the bits of a number. Signs stay 1 and -1


def page_floats(entry: Embedding, spec: IndexSpec) -> NDArray[np.float32]:
    """Return the vectors of a page's entry in this index."""
    return _floats(entry.vectors, spec.bits)


def query_floats(query: Embedding, spec: IndexSpec) -> NDArray[np.float32]:
    """Return the vectors with which a stored query searches this index."""
    return _floats(compress.query_vectors(query, spec), spec.query_bits)


def score_scale(spec: IndexSpec) -> int:
    """Return the integer score that stands for 1 in the rankings of this index."""
    return fixed.SCALE**2 if spec.rescore else SCALES[spec.bits] * SCALES[spec.query_bits]


def _floats(vectors: NDArray[Any], bits: int) -> NDArray[np.float32]:
    return to_int16(vectors).astype(np.float32) / np.float32(SCALES[bits])
