"""From a page's stored vectors to its entry in an index (EVIE, arXiv 2610.11553)."""

import numpy as np

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.index import LEAST_HAC_WIDTH, IndexSpec
from vdrfreeze.formats.vectors import Embedding, Fixed, Integers
from vdrfreeze.retrieval import fixed, positions, ward


def compress(page: Embedding, spec: IndexSpec) -> Embedding:
    """Positions guide the grouping only, so the entry has none."""
    page = fixed.truncate(page, spec.d)
    if spec.k is None:
        return Embedding(page.vectors)
    page = _image_tokens(page)
    if len(page.vectors) <= spec.k:
        return Embedding(page.vectors)
    pairs = ward.merges(clustering_points(page, spec.w), spec.k)
    return _centroids(page.vectors, ward.labels(pairs, len(page.vectors), spec.k))


def clustering_points(page: Embedding, weight: float) -> Fixed:
    """Return unit((1 - w) unit(v) + w p) in fixed point. Without positions, w is 0."""
    if page.positions is None or weight == 0:
        return page.vectors
    width = page.vectors.shape[1]
    if width < LEAST_HAC_WIDTH:
        raise BadInput(
            f"hac needs {LEAST_HAC_WIDTH} numbers a vector to encode positions, and has {width}",
            "Use --index full, or cluster by meaning alone with hac:w=0.",
        )
    place = positions.encode(page.positions, width)
    return fixed.round_unit((1 - weight) * fixed.unit(page.vectors) + weight * place)


def _image_tokens(page: Embedding) -> Embedding:
    if page.positions is None:
        return page
    placed = ~np.isnan(page.positions[:, 0])
    return Embedding(page.vectors[placed], page.positions[placed])


def _centroids(vectors: Fixed, labels: Integers) -> Embedding:
    """The unit mean of each cluster, which is its unit sum."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    return fixed.freeze(Embedding(np.add.reduceat(vectors[order], starts, dtype=np.int64)))
