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

FULL = IndexSpec("full")
SCALES = {16: fixed.SCALE, 8: 127, 1: 1}  # by the bits of a number. Signs stay 1 and -1


def page_arrays(spec: IndexSpec, entry: Embedding, full: Embedding) -> dict[str, Any]:
    """Return a page's columns in an exported index, given its entry and its full vectors."""
    second_stage = {"full_vectors": page_floats(full, FULL)} if spec.rescore else {}
    return {"vectors": page_floats(entry, spec), **second_stage, "positions": entry.positions}


def query_arrays(spec: IndexSpec, query: Embedding) -> dict[str, Any]:
    """Return a query's columns in an exported index."""
    second_stage = {"full_vectors": query_floats(query, FULL)} if spec.rescore else {}
    return {"vectors": query_floats(query, spec), **second_stage}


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
