"""Turns a page's or a query's vectors into one, as MUVERA does (arXiv 2405.19504).

Each of r repetitions sorts the vectors into 2^k buckets, by their side of k random hyperplanes. A
query adds up each bucket, and a page averages it. A random matrix of signs then projects each
bucket to p numbers. The dot product of two such encodings approximates MaxSim.

An encoding is stored as one fixed-point vector of at most unit length, so MaxSim scores it. It may
be wider than any encoder's vector.
"""

import hashlib
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Fixed, Floats, Integers
from vdrfreeze.retrieval import fixed

BYTES_PER_NORMAL = 12  # the sum of so many uniform bytes is close to normal
HEADROOM = 2  # how many times longer than expected a page's encoding may be


class Projections(NamedTuple):
    """The random matrices of one index. They hold integers, so that products are exact."""

    hyperplanes: Floats  # (r, width, k)
    signs: Floats | None  # (r, width, p); None if p is the width, so that nothing is projected


def encode_page(vectors: Fixed, spec: IndexSpec) -> Fixed:
    """Return a page's encoding, as (1, r 2^k p), or with no row if the page has no vectors.

    An empty bucket takes the first vector of the nearest bucket that has any. All pages share one
    scale, since lengths matter to the ranking. One that is too long for it is cut to unit length.
    """
    if not len(vectors):
        return np.empty((0, spec.width(0)), np.int16)
    buckets, projected = _buckets_and_projections(vectors, spec)
    count = 2 ** (spec.k or 0)
    members = buckets[:, None, :] == np.arange(count)[:, None]  # (r, bucket, token)
    sizes = members.sum(axis=2, keepdims=True)
    means = _sums(buckets, projected, count) / np.maximum(sizes, 1)

    # Among equally near buckets, by the Hamming distance of their numbers, the lowest wins.
    distances = np.bitwise_count(np.arange(count)[:, None] ^ np.arange(count))
    nearest = np.where(sizes.swapaxes(1, 2) > 0, distances, 255).argmin(axis=2)
    stand_ins = np.take_along_axis(members.argmax(axis=2), nearest, axis=1)
    filled = np.where(sizes > 0, means, np.take_along_axis(projected, stand_ins[..., None], axis=1))

    gain = 1 if spec.p == vectors.shape[1] else spec.p  # of a squared length, by the projection
    scaled = filled.reshape(1, -1) / (HEADROOM * math.sqrt(gain * spec.r * count))
    rounded = np.rint(scaled).astype(np.int64)
    is_too_long = (rounded * rounded).sum() > fixed.SCALE**2
    return fixed.round_unit(scaled) if is_too_long else rounded.astype(np.int16)


def encode_query(vectors: Fixed, spec: IndexSpec) -> Fixed:
    """Return a query's encoding, at unit length, which does not change how it ranks the pages."""
    if not len(vectors):
        return np.empty((0, spec.width(0)), np.int16)
    buckets, projected = _buckets_and_projections(vectors, spec)
    return fixed.round_unit(_sums(buckets, projected, 2 ** (spec.k or 0)).reshape(1, -1))


@lru_cache(maxsize=8)
def projections(spec: IndexSpec, width: int) -> Projections:
    """Return an index's matrices for vectors of this width. The caller must not change them.

    They are read from SHAKE-256, because NumPy does not promise to keep its random streams.
    """
    uniform = _random_bytes("hyperplanes", spec.r, width, spec.k or 0, BYTES_PER_NORMAL)
    hyperplanes = (uniform.sum(axis=3) - 255 * BYTES_PER_NORMAL // 2).astype(np.float64)
    if spec.p == width:
        return Projections(hyperplanes, None)
    is_even = _random_bytes("signs", spec.r, width, spec.p) % 2 == 0
    return Projections(hyperplanes, np.where(is_even, 1.0, -1.0))


def _random_bytes(label: str, *shape: int) -> Integers:
    stream = hashlib.shake_256(f"vdrfreeze muvera {label}".encode()).digest(math.prod(shape))
    return np.frombuffer(stream, np.uint8).reshape(shape).astype(np.int64)


def _buckets_and_projections(vectors: Fixed, spec: IndexSpec) -> tuple[Integers, Floats]:
    """Return each vector's bucket, as (r, tokens), and its projection, as (r, tokens, p)."""
    hyperplanes, signs = projections(spec, vectors.shape[1])
    wide = vectors.astype(np.float64)  # all products and sums are integers below 2^53
    buckets = (wide @ hyperplanes > 0) @ 2 ** np.arange(hyperplanes.shape[2])
    if signs is None:
        return buckets, np.broadcast_to(wide, (spec.r, *wide.shape))
    return buckets, wide @ signs


def _sums(buckets: Integers, projected: Floats, count: int) -> Floats:
    """Add up the projections in each of `count` buckets, and return (r, count, p)."""
    repetitions, _, width = projected.shape
    rows = np.arange(repetitions)[:, None] * count + buckets
    cells = rows[..., None] * width + np.arange(width)
    sums = np.bincount(cells.ravel(), projected.ravel(), repetitions * count * width)
    return sums.reshape(repetitions, count, width).astype(np.float64)
