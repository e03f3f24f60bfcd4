"""From a page's stored vectors to its entry in an index (EVIE, arXiv 2610.11553)."""

import math
from collections.abc import Sequence

import numpy as np

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.index import MIN_HAC_WIDTH, IndexSpec
from vdrfreeze.formats.vectors import Embedding, Fixed, Integers
from vdrfreeze.retrieval import fixed, positions, ward
from vdrfreeze.retrieval.kernels import REFERENCE, Kernel


def compress(
    page: Embedding, specs: Sequence[IndexSpec], kernel: Kernel = REFERENCE
) -> list[Embedding]:
    """Return an entry for each of `specs`, which have one `basis`, and so share one merge tree.

    Positions guide the grouping only, so an entry has none.
    """
    placed, context = split(fixed.truncate(page, specs[0].d), specs[0])
    entries = []
    for spec, labels in zip(specs, groups(placed, specs, kernel), strict=True):
        rows = placed.vectors if labels is None else _centroids(placed.vectors, labels)
        rows = np.vstack([rows, context]) if spec.context == "keep" else rows
        entries.append(Embedding(fixed.requantize(rows, spec.bits)))
    return entries


def split(page: Embedding, spec: IndexSpec) -> tuple[Embedding, Fixed]:
    """Return the tokens that the method works on, and the context tokens that it sets aside."""
    if page.positions is None or (spec.method == "full" and spec.context is None):
        return page, page.vectors[:0]
    placed = ~np.isnan(page.positions[:, 0])
    return Embedding(page.vectors[placed], page.positions[placed]), page.vectors[~placed]


def groups(page: Embedding, specs: Sequence[IndexSpec], kernel: Kernel) -> list[Integers | None]:
    """Give each token the number of its group, for each spec. None leaves them as they are."""
    count, method = len(page.vectors), specs[0].method
    sizes = [spec.k or 1 for spec in specs]
    if method == "full" or count == 0 or (method == "hac" and count <= min(sizes)):
        return [None for _ in specs]
    if method == "mean":
        return [np.zeros(count, dtype=np.int64) for _ in specs]
    if method == "grid":
        return [_cells(page, k) for k in sizes]
    pairs = kernel.merges(clustering_points(page, specs[0].w, kernel), min(sizes))
    return [ward.labels(pairs, count, k) if count > k else None for k in sizes]


def clustering_points(page: Embedding, weight: float, kernel: Kernel = REFERENCE) -> Fixed:
    """Mix each token's meaning with its position. Without positions, w is 0."""
    if page.positions is None or weight == 0:
        return page.vectors
    width = page.vectors.shape[1]
    if width < MIN_HAC_WIDTH:
        raise BadInput(
            f"hac needs {MIN_HAC_WIDTH} numbers a vector to encode positions, and has {width}",
            "Use --index full, or cluster by meaning alone with hac:w=0.",
        )
    return kernel.mix(page.vectors, positions.encode(page.positions, width), weight)


def _cells(page: Embedding, k: int) -> Integers:
    """The squarest grid of exactly k cells, with no more columns than rows."""
    if page.positions is None:
        raise BadInput("grid needs the tokens' positions, and these have none", "Use hac or mean.")
    columns = next(n for n in range(math.isqrt(k), 0, -1) if k % n == 0)
    shape = np.array([columns, k // columns])
    column, row = np.minimum((page.positions * shape).astype(np.int64), shape - 1).T
    cells: Integers = row * columns + column
    return cells


def _centroids(vectors: Fixed, labels: Integers) -> Fixed:
    """The unit mean of each group, which is its unit sum. A page's sum fits 32 bits."""
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # which sorts by radix
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    return fixed.quantize(
        Embedding(np.add.reduceat(vectors[order].astype(np.int32), starts, dtype=np.int32))
    ).vectors
