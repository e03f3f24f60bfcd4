"""Clusters fixed-point rows by Ward's linkage in plain NumPy, as the reference for the C code."""

import numpy as np

from vdrfreeze.formats.vectors import Fixed, Floats, Integers
from vdrfreeze.retrieval import fixed


def merges(points: Fixed, clusters: int) -> Integers:
    """Merge the cheapest pair until `clusters` remain, and return the pairs in order.

    A cluster is named by its first row, so (i, j) has i < j and the union is named i. Among
    equal costs the lowest i wins, then the lowest j. A prefix of the list serves any larger
    number of clusters.
    """
    products = _products(points)
    return _merges(products.diagonal()[:, None] + products.diagonal() - 2 * products, clusters)


def cosine_merges(points: Fixed, clusters: int) -> Integers:
    """Merge as `merges` does, but with 1 - cosine as the distance between two rows.

    That is how sentence-transformers pools tokens. The distance is clipped to 0..2.
    """
    one = float(fixed.SCALE**2)
    distances = np.clip(one - _products(points), 0, 2 * one)
    return _merges(distances * distances, clusters)


def _products(points: Fixed) -> Floats:
    wide = points.astype(np.float64)
    return wide @ wide.T  # integers below 2^53, so exact in any order


def _merges(cost: Floats, clusters: int) -> Integers:
    """Find the merges, starting from the squared distances, which are overwritten."""
    count = len(cost)
    size = np.ones(count)
    partner = np.zeros(count, dtype=np.int64)  # the cheapest later cluster of each
    cheapest = np.full(count, np.inf)

    def find_partner(row: int) -> None:
        partner[row] = row + 1 + cost[row, row + 1 :].argmin()
        cheapest[row] = cost[row, partner[row]]

    for row in range(count - 1):
        find_partner(row)

    pairs = np.empty((max(0, count - clusters), 2), dtype=np.int64)
    for step in range(len(pairs)):
        i = int(cheapest.argmin())
        j = int(partner[i])
        pairs[step] = i, j
        # The Lance-Williams update. This order of operations is part of the result.
        union = (size[i] + size) * cost[i] + (size[j] + size) * cost[j] - size * cheapest[i]
        union /= size[i] + size[j] + size
        cost[i] = cost[:, i] = union
        cost[j] = cost[:, j] = cheapest[j] = np.inf
        size[i] += size[j]
        # These rows lost their partner, or may now prefer the union.
        stale = (partner == i) | (partner == j)
        stale[:i] |= union[:i] <= cheapest[:i]
        for row in np.flatnonzero(stale & np.isfinite(cheapest)).tolist():
            find_partner(row)
    return pairs


def labels(pairs: Integers, count: int, clusters: int) -> Integers:
    """Return the cluster number of each of `count` rows, once `clusters` clusters remain.

    `pairs` is what `merges` returned. Clusters are numbered in the order of their first rows.
    """
    first = np.arange(count)
    done = pairs[: max(0, count - clusters)]
    first[done[:, 1]] = done[:, 0]
    while (first[first] != first).any():  # follow the merges to each cluster's first row
        first = first[first]
    numbers: Integers = np.cumsum(first == np.arange(count))[first] - 1
    return numbers
