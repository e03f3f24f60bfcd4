"""Computes exact MaxSim in plain NumPy, as the reference for the faster kernels."""

from collections.abc import Iterator

import numpy as np

from vdrfreeze.formats.vectors import Block, Integers

NO_VECTORS = -(2**62)  # the score of a page that has no vectors: below every real score

# Vectors on each side of one matrix product, which bound the memory that it takes.
QUERY_VECTORS = 512
PAGE_VECTORS = 1024


def scores(queries: Block, pages: Block) -> Integers:
    """For each query and page, sum each query vector's largest dot product with the page.

    The result is (queries, pages), in units of 1 / 32767^2. Every product and partial sum is an
    integer below 2^53, so float64 holds it exactly, in whatever order a library adds.
    """
    result = np.full((queries.items, pages.items), NO_VECTORS, dtype=np.int64)
    query_vectors = queries.vectors.astype(np.float64)
    for start, stop in spans(pages, PAGE_VECTORS):
        part = pages.cut(start, stop)
        nonempty = np.flatnonzero(np.diff(part.offsets))
        if len(nonempty) == 0:
            continue
        page_vectors = part.vectors.astype(np.float64)
        running = np.zeros((len(query_vectors) + 1, len(nonempty)), dtype=np.int64)
        for first in range(0, len(query_vectors), QUERY_VECTORS):
            products = query_vectors[first : first + QUERY_VECTORS] @ page_vectors.T
            best = np.maximum.reduceat(products, part.offsets[nonempty], axis=1)
            running[first + 1 : first + 1 + len(best)] = best
        # A query's sum is the difference of the running totals at its two offsets.
        running = running.cumsum(axis=0)
        result[:, start + nonempty] = running[queries.offsets[1:]] - running[queries.offsets[:-1]]
    return result


def spans(block: Block, max_vectors: int) -> Iterator[tuple[int, int]]:
    """Cut a block into runs of whole items, and yield each run's start and stop.

    A run has at most `max_vectors` vectors, unless it is a single item.
    """
    start = 0
    while start < block.items:
        reach = np.searchsorted(block.offsets, block.offsets[start] + max_vectors, side="right")
        stop = max(start + 1, int(reach) - 1)
        yield start, stop
        start = stop
