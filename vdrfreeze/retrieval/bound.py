"""Rounds queries to 8 bits, for the upper bound of MaxSim that c/bound.c proves and computes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Block, Integers

VECTORS_AT_ONCE = 256  # which bounds the memory that wide vectors take


class RoundedQueries(NamedTuple):
    """Holds each query vector q as t Q + f, in the terms of the proof."""

    vectors: NDArray[np.int8]  # Q
    steps: NDArray[np.int32]  # t
    terms: Integers  # (queries, 3): a query's sums of |q|, of |f|, and of t times Q's numbers


def round_queries(queries: Block) -> RoundedQueries:
    """Round each vector with the smallest step that takes its largest number to 127 or less."""
    count = len(queries.vectors)
    rounded = np.empty(queries.vectors.shape, np.int8)
    steps = np.empty(count, np.int32)
    terms = np.zeros((count + 1, 3), np.int64)
    for start in range(0, count, VECTORS_AT_ONCE):
        rows = slice(start, start + VECTORS_AT_ONCE)
        exact = queries.vectors[rows].astype(np.int32)
        steps[rows] = np.maximum(1, (np.abs(exact).max(axis=1) + 126) // 127)
        rounded[rows] = np.rint(np.divide(exact, steps[rows, None], dtype=np.float32))
        kept = rounded[rows] * steps[rows, None]
        own = [_lengths_above(exact), _lengths_above(exact - kept), kept.sum(axis=1)]
        terms[1:][rows] = np.stack(own, axis=1)
    # A query's sum is the difference of the running totals at its two offsets.
    return RoundedQueries(rounded, steps, np.diff(terms.cumsum(axis=0)[queries.offsets], axis=0))


def _lengths_above(rows: NDArray[np.int32]) -> Integers:
    """Return an integer that is at least each row's length, as `root_above` in c/bound.c does."""
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.int64)
    lengths: Integers = np.sqrt(squares).astype(np.int64) + (squares > 0)
    return lengths
