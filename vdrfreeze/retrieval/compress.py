"""Compresses a page's stored vectors into its entry in an index, and fits queries to the index.

`hac` is from EVIE (arXiv 2610.11553), and `pool` is sentence-transformers' token pooling.
"""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.index import KEEP_CONTEXT, MIN_HAC_WIDTH, IndexSpec
from vdrfreeze.formats.vectors import Embedding, Fixed, Floats, Integers, to_int16
from vdrfreeze.retrieval import fixed, muvera, positions, ward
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
    if specs[0].method == "muvera":
        return [Embedding(muvera.encode_page(tokens.vectors, spec)) for spec in specs]
    entries = []
    for spec, labels in zip(specs, groups(tokens, specs, kernel), strict=True):
        rows = tokens.vectors if labels is None else _centroids(tokens.vectors, labels)
        if _keeps_context(spec):
            rows = np.vstack([rows, context])
        entries.append(Embedding(fixed.requantize(rows, spec.bits)))
    return entries


def query_vectors(query: Embedding, spec: IndexSpec) -> Fixed:
    """Return the vectors with which a stored query searches an index.

    Under `query_bits=1` they are signs, 1 and -1, as the index's are. The dot product of two such
    vectors is their width less twice their Hamming distance.
    """
    vectors = fixed.truncate(query, spec.d).vectors
    if spec.method == "muvera":
        return muvera.encode_query(vectors, spec)
    return to_int16(fixed.requantize(vectors, spec.query_bits))


def split(page: Embedding, spec: IndexSpec) -> tuple[Embedding, Fixed]:
    """Split a page into the tokens that the method works on, and the context tokens set aside."""
    treats_all_alike = spec.method in ("full", "pool", "muvera") and spec.context is None
    if page.positions is None or treats_all_alike:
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
        case "full" | "muvera":
            return [None for _ in specs]
        case "mean":
            return [np.zeros(count, dtype=np.int64) for _ in specs]
        case "grid":
            return [_grid_labels(page, k) for k in sizes]
        case "hac":
            return _hac_labels(page, sizes, specs[0].w, kernel)
        case "pool":
            return _pool_labels(page.vectors, [spec.factor for spec in specs])
        case "rows":
            heights = _positions(page, "rows")[:, 1]
            return [np.unique(heights, return_inverse=True)[1] for _ in specs]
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


def _pool_labels(vectors: Fixed, factors: Sequence[float]) -> list[Integers | None]:
    """Keep the first token apart, and cut the others to one cluster for every `factor` of them."""
    count = len(vectors) - 1
    sizes = [max(1, int(count // factor)) for factor in factors]
    if count <= min(sizes):
        return [None for _ in sizes]
    pairs = ward.cosine_merges(vectors[1:], min(sizes))
    return [np.append(0, 1 + ward.labels(pairs, count, k)) if count > k else None for k in sizes]


def _grid_labels(page: Embedding, k: int) -> Integers:
    """Label each token with its cell, in the squarest grid that has exactly k cells.

    The grid has no more columns than rows.
    """
    columns = next(n for n in range(math.isqrt(k), 0, -1) if k % n == 0)
    shape = np.array([columns, k // columns])
    column, row = np.minimum((_positions(page, "grid") * shape).astype(np.int64), shape - 1).T
    cells: Integers = row * columns + column
    return cells


def _positions(page: Embedding, method: str) -> Floats:
    if page.positions is None:
        raise BadInput(
            f"{method} needs the tokens' positions, and these have none",
            "Use --index hac, pool or mean, which need none.",
        )
    return page.positions


def _keeps_context(spec: IndexSpec) -> bool:
    return spec.context == "keep" if spec.context else spec.method in KEEP_CONTEXT


def _centroids(vectors: Fixed, labels: Integers) -> Fixed:
    """Return each group's mean at unit length, in order of label.

    That is also its sum at unit length, and a page's sum is exact in 32 bits.
    """
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # 16 bits get a radix sort
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    sums = np.add.reduceat(vectors[order].astype(np.int32), starts, dtype=np.int32)
    return fixed.quantize(Embedding(sums)).vectors
