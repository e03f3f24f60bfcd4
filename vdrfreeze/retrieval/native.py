"""The C kernels in c/, which are optional. ctypes releases the GIL, so threads can share them."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.retrieval.maxsim import NO_VECTORS

MAX_ROWS = 8
CACHE_LINE = 64


class Native(NamedTuple):
    """The kernels for one set of instructions."""

    suffix: str  # of their names in the library
    lanes: int  # as in lanes.h

    @property
    def name(self) -> str | None:
        """None if they were not built, or this processor cannot run them."""
        function = getattr(_library(), f"vdr_kernel{self.suffix}", None)
        if function is None:
            return None
        function.restype = ctypes.c_char_p
        return (function() or b"").decode() or None

    def scorer(self, queries: Block) -> Callable[[Block], Integers]:
        return partial(self._scores, self._panels(queries.vectors), queries)

    def merges(self, points: Fixed, clusters: int) -> Integers:
        count, rows = len(points), _even(points)
        stride = (count // self.lanes + 3) * self.lanes + 8  # so a column spreads over the cache
        leaves = 1 << stride.bit_length()
        shape = np.array([*rows.shape, stride, leaves], np.int64)
        scratch = (
            _aligned(8 * count * stride),
            np.zeros((3, leaves)),
            np.zeros((5, leaves), np.int64),
        )
        pairs = np.empty((max(0, count - max(1, clusters)), 2), np.int64)
        _call(
            f"vdr_ward{self.suffix}", self._panels(rows), rows, shape, *scratch, len(pairs), pairs
        )
        return pairs

    def mix(self, vectors: Fixed, code: Floats, weight: float) -> Fixed:
        rows = np.ascontiguousarray(vectors, np.int16)
        code = np.ascontiguousarray(code, np.float64).reshape(rows.shape)
        points, scratch = np.empty_like(rows), np.zeros((MAX_ROWS, rows.shape[1]))
        weights = np.array([1 - weight, weight], np.float64)
        _call(f"vdr_points{self.suffix}", rows, code, *rows.shape, weights, scratch, points)
        return points

    def _panels(self, vectors: Fixed) -> Fixed:
        """Return (panel, pair of numbers, lane, 2), with zero vectors filling the last panel."""
        pairs = _even(vectors).view(np.int32)
        whole = np.zeros((-(-len(pairs) // self.lanes) * self.lanes, pairs.shape[1]), np.int32)
        whole[: len(pairs)] = pairs
        by_lane = whole.reshape(-1, self.lanes, pairs.shape[1]).swapaxes(1, 2)
        aligned = _aligned(by_lane.nbytes).view(np.int32).reshape(by_lane.shape)
        aligned[:] = by_lane
        return aligned.view(np.int16)

    def _scores(self, packed: Fixed, queries: Block, pages: Block) -> Integers:
        vectors = _even(pages.vectors)
        if pages.vectors.shape[1] != queries.vectors.shape[1]:
            raise ValueError("queries and pages differ in width")
        scores = np.full((pages.items, queries.items), NO_VECTORS, np.int64)
        best = np.empty(len(packed) * self.lanes, np.int32)
        of_queries = packed, _offsets(queries), queries.items
        of_pages = vectors, _offsets(pages), pages.items
        _call(f"vdr_maxsim{self.suffix}", *of_queries, *of_pages, vectors.shape[1], best, scores)
        return scores.T


AVX512, PLAIN = Native("_avx512", 32), Native("", 16)  # the second is AVX2 or NEON


def fastest() -> Native | None:
    return next((kernels for kernels in (AVX512, PLAIN) if kernels.name), None)


def _aligned(size: int) -> NDArray[np.uint8]:
    room = np.empty(size + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:size]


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
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    return None
