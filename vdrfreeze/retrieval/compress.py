"""Compresses a page's stored vectors into its entry in an index (EVIE, arXiv 2610.11553)."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.index import MIN_HAC_WIDTH, IndexSpec
from vdrfreeze.formats.vectors import Embedding, Fixed, Integers
from vdrfreeze.retrieval import fixed, positions, ward
from vdrfreeze.retrieval.kernels import REFERENCE, Kernel


def compress(
    page: Embedding, specs: Sequence[IndexSpec], kernel: Kernel = REFERENCE
) -> list[Embedding]:
    """Return the page's index entry under each of `specs`, in order.

    The vectors are truncated, grouped, replaced by each group's centroid, and requantized. The
    specs must have one `basis`, so that they can share one merge tree. Positions only guide the
    grouping, so an entry has none.
    """
    tokens, context = split(fixed.truncate(page, specs[0].d), specs[0])
    entries = []
    for spec, labels in zip(specs, groups(tokens, specs, kernel), strict=True):
        rows = tokens.vectors if labels is None else _centroids(tokens.vectors, labels)
        if spec.context == "keep":
            rows = np.vstack([rows, context])
        entries.append(Embedding(fixed.requantize(rows, spec.bits)))
    return entries


def split(page: Embedding, spec: IndexSpec) -> tuple[Embedding, Fixed]:
    """Split a page into the tokens that the method works on, and the context tokens set aside."""
    if page.positions is None or (spec.method == "full" and spec.context is None):
        return page, page.vectors[:0]
    on_page = ~np.isnan(page.positions[:, 0])
    return Embedding(page.vectors[on_page], page.positions[on_page]), page.vectors[~on_page]


def groups(page: Embedding, specs: Sequence[IndexSpec], kernel: Kernel) -> list[Integers | None]:
    """Return, for each spec, the number of each token's group, or None to keep every token.

    The specs must have one `basis`. Raises BadInput if the method cannot work on this page.
    """
    count = len(page.vectors)
    if count == 0:
        return [None for _ in specs]
    sizes = [spec.k or 1 for spec in specs]
    method = specs[0].method
    match method:
        case "full":
            return [None for _ in specs]
        case "mean":
            return [np.zeros(count, dtype=np.int64) for _ in specs]
        case "grid":
            return [_grid_labels(page, k) for k in sizes]
        case "hac":
            return _hac_labels(page, sizes, specs[0].w, kernel)
        case _:
            assert_never(method)


def clustering_points(page: Embedding, weight: float, kernel: Kernel = REFERENCE) -> Fixed:
    """Return the points that `hac` clusters: each vector mixed with its token's position code.

    `weight` is the share of the position. Without positions, the points are the vectors themselves.
    Raises BadInput if the vectors are too narrow for a position code.
    """
    if page.positions is None or weight == 0:
        return page.vectors
    width = page.vectors.shape[1]
    if width < MIN_HAC_WIDTH:
        raise BadInput(
            f"hac needs {MIN_HAC_WIDTH} numbers a vector to encode positions, and has {width}",
            "Use --index full, or cluster by meaning alone with hac:w=0.",
        )
    return kernel.mix(page.vectors, positions.encode(page.positions, width), weight)


def _hac_labels(
    page: Embedding, sizes: Sequence[int], weight: float, kernel: Kernel
) -> list[Integers | None]:
    """Label the tokens by cutting one Ward merge tree at each size, or give None if they fit."""
    count = len(page.vectors)
    if count <= min(sizes):
        return [None for _ in sizes]
    pairs = kernel.merges(clustering_points(page, weight, kernel), min(sizes))
    return [ward.labels(pairs, count, k) if count > k else None for k in sizes]


def _grid_labels(page: Embedding, k: int) -> Integers:
    """Label each token with its cell, in the squarest grid that has exactly k cells.

    The grid has no more columns than rows.
    """
    if page.positions is None:
        raise BadInput(
            "grid needs the tokens' positions, and these have none",
            "Use --index hac or --index mean, which need none.",
        )
    columns = next(n for n in range(math.isqrt(k), 0, -1) if k % n == 0)
    shape = np.array([columns, k // columns])
    column, row = np.minimum((page.positions * shape).astype(np.int64), shape - 1).T
    cells: Integers = row * columns + column
    return cells


def _centroids(vectors: Fixed, labels: Integers) -> Fixed:
    """Return each group's mean at unit length, in order of label.

    That is also its sum at unit length, and a page's sum is exact in 32 bits.
    """
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # 16 bits get a radix sort
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    sums = np.add.reduceat(vectors[order].astype(np.int32), starts, dtype=np.int32)
    return fixed.quantize(Embedding(sums)).vectors
