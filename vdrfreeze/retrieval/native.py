"""The C kernels in c/, which are optional. ctypes releases the GIL, so threads can share them."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.retrieval.maxsim import NO_VECTORS

LANES, ROWS = 16, 4
CACHE_LINE = 64


def kernel() -> str | None:
    """Return "avx2" or "neon"; or None if it was not built, or this processor cannot run it."""
    library = _library()
    name = library.vdr_kernel() if library else None
    return name.decode() if name else None


def scorer(queries: Block) -> Callable[[Block], Integers]:
    return partial(_scores, panels(queries.vectors), queries)


def merges(points: Fixed, clusters: int) -> Integers:
    count, rows = len(points), _even(points)
    stride = (count // LANES + 3) * LANES + 8  # the 8 keeps a column from falling in one cache set
    leaves = 1 << stride.bit_length()
    shape = np.array([*rows.shape, stride, leaves], np.int64)
    scratch = _aligned(8 * count * stride), np.zeros((3, leaves)), np.zeros((5, leaves), np.int64)
    pairs = np.empty((max(0, count - max(1, clusters)), 2), np.int64)
    _call("vdr_ward", panels(rows), rows, shape, *scratch, len(pairs), pairs)
    return pairs


def mix(vectors: Fixed, code: Floats, weight: float) -> Fixed:
    rows, code = np.ascontiguousarray(vectors, np.int16), np.ascontiguousarray(code, np.float64)
    points, scratch = np.empty_like(rows), np.zeros((ROWS, rows.shape[1]))
    weights = np.array([1 - weight, weight], np.float64)
    _call("vdr_points", rows, code.reshape(rows.shape), *rows.shape, weights, scratch, points)
    return points


def panels(vectors: Fixed) -> Fixed:
    """Return (panel, pair of numbers, lane, 2), with zero vectors filling the last panel."""
    pairs = _even(vectors).view(np.int32)
    whole = np.zeros((-(-len(pairs) // LANES) * LANES, pairs.shape[1]), np.int32)
    whole[: len(pairs)] = pairs
    by_lane = whole.reshape(-1, LANES, pairs.shape[1]).swapaxes(1, 2)
    aligned = _aligned(by_lane.nbytes).view(np.int32).reshape(by_lane.shape)
    aligned[:] = by_lane
    return aligned.view(np.int16)


def _aligned(size: int) -> NDArray[np.uint8]:
    room = np.empty(size + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:size]


def _scores(packed: Fixed, queries: Block, pages: Block) -> Integers:
    vectors = _even(pages.vectors)
    if pages.vectors.shape[1] != queries.vectors.shape[1]:
        raise ValueError("queries and pages differ in width")
    scores = np.full((pages.items, queries.items), NO_VECTORS, np.int64)
    best = np.empty(len(packed) * LANES, np.int32)
    of_queries = packed, _offsets(queries), queries.items
    of_pages = vectors, _offsets(pages), pages.items
    _call("vdr_maxsim", *of_queries, *of_pages, vectors.shape[1], best, scores)
    return scores.T


def _offsets(block: Block) -> Integers:
    """The C code trusts these, so they are checked here."""
    offsets = np.ascontiguousarray(block.offsets, np.int64)
    if offsets[0] < 0 or offsets[-1] > len(block.vectors) or (np.diff(offsets) < 0).any():
        raise ValueError("a block's offsets lie outside its vectors")
    return offsets


def _even(vectors: Fixed) -> Fixed:
    padded = np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else vectors
    return np.ascontiguousarray(padded, np.int16)


def _call(function: str, *arguments: Any) -> None:
    getattr(_library(), function)(
        *(
            ctypes.c_int64(a) if isinstance(a, int) else ctypes.c_void_p(a.ctypes.data)
            for a in arguments
        )
    )


@cache
def _library() -> Any:
    for path in Path(__file__).parent.glob("_kernels*.so"):
        try:
            library = ctypes.CDLL(str(path))
        except OSError:
            continue
        library.vdr_kernel.restype = ctypes.c_char_p
        return library
    return None
