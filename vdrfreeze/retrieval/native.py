"""Calls the optional C kernels in c/, and allocates and checks their arguments.

ctypes releases the GIL during a call, so threads can run the kernels at once.
"""

import ctypes
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.retrieval.maxsim import NO_VECTORS

MAX_ROWS = 8  # the largest ROWS in lanes.h
CACHE_LINE = 64


class Native(NamedTuple):
    """Calls the C kernels that were compiled for one instruction set."""

    suffix: str  # of their names in the library
    lanes: int  # as in lanes.h

    @property
    def name(self) -> str | None:
        """Name the instruction set, or give None if it is not built or this CPU lacks it."""
        function = getattr(_library(), f"vdr_kernel{self.suffix}", None)
        if function is None:
            return None
        function.restype = ctypes.c_char_p
        name: bytes | None = function()
        return name.decode() if name else None

    def scorer(self, queries: Block) -> Callable[[Block], Integers]:
        """Pack the queries once, and return a function that scores pages as `maxsim.scores`."""
        return partial(self._scores, self._panels(queries.vectors), queries)

    def merges(self, points: Fixed, clusters: int) -> Integers:
        """Return Ward's merges, exactly as `ward.merges` does. ward.c explains the buffers."""
        count = len(points)
        rows = _even_width(points)
        # The extra 8 spreads a column of the cost matrix over the cache's sets.
        stride = (count // self.lanes + 3) * self.lanes + 8
        leaves = 1 << stride.bit_length()
        shape = np.array([*rows.shape, stride, leaves], np.int64)
        costs = _aligned_bytes(8 * count * stride)
        reals = np.zeros((3, leaves))
        integers = np.zeros((5, leaves), np.int64)
        pairs = np.empty((max(0, count - max(1, clusters)), 2), np.int64)
        panels = self._panels(rows)
        _call(
            f"vdr_ward{self.suffix}", panels, rows, shape, costs, reals, integers, len(pairs), pairs
        )
        return pairs

    def mix(self, vectors: Fixed, code: Floats, weight: float) -> Fixed:
        """Mix vectors with their position codes, exactly as `positions.mix` does."""
        rows = np.ascontiguousarray(vectors, np.int16)
        code = np.ascontiguousarray(code, np.float64).reshape(rows.shape)
        points = np.empty_like(rows)
        scratch = np.zeros((MAX_ROWS, rows.shape[1]))
        weights = np.array([1 - weight, weight], np.float64)
        _call(f"vdr_points{self.suffix}", rows, code, *rows.shape, weights, scratch, points)
        return points

    def _panels(self, vectors: Fixed) -> Fixed:
        """Pack vectors into the panels of lanes.h, as (panel, pair of numbers, lane, 2).

        The last two axes are flattened, and zero vectors fill the last panel.
        """
        pairs = _even_width(vectors).view(np.int32)
        panels = math.ceil(len(pairs) / self.lanes)
        whole = np.zeros((panels * self.lanes, pairs.shape[1]), np.int32)
        whole[: len(pairs)] = pairs
        by_lane = whole.reshape(-1, self.lanes, pairs.shape[1]).swapaxes(1, 2)
        aligned = _aligned_bytes(by_lane.nbytes).view(np.int32).reshape(by_lane.shape)
        aligned[:] = by_lane
        return aligned.view(np.int16)

    def _scores(self, panels: Fixed, queries: Block, pages: Block) -> Integers:
        vectors = _even_width(pages.vectors)
        if pages.vectors.shape[1] != queries.vectors.shape[1]:
            raise ValueError("queries and pages differ in width")
        scores = np.full((pages.items, queries.items), NO_VECTORS, np.int64)
        best = np.empty(len(panels) * self.lanes, np.int32)
        query_args = (panels, _offsets(queries), queries.items)
        page_args = (vectors, _offsets(pages), pages.items)
        _call(f"vdr_maxsim{self.suffix}", *query_args, *page_args, vectors.shape[1], best, scores)
        return scores.T


AVX512 = Native("_avx512", 32)
PLAIN = Native("", 16)  # AVX2 or NEON


def fastest() -> Native | None:
    """Return the fastest kernels that are built and that this processor can run, if any."""
    return next((kernels for kernels in (AVX512, PLAIN) if kernels.name), None)


def _aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Allocate `size` uninitialised bytes that start on a cache line."""
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE :][:size]


def _offsets(block: Block) -> Integers:
    """Return a block's offsets, checked to lie within its vectors: the C code trusts them."""
    offsets = np.ascontiguousarray(block.offsets, np.int64)
    if offsets[0] < 0 or offsets[-1] > len(block.vectors) or (np.diff(offsets) < 0).any():
        raise ValueError("a block's offsets lie outside its vectors")
    return offsets


def _even_width(vectors: Fixed) -> Fixed:
    """Return contiguous vectors of even width, adding a zero column if need be.

    The C code multiplies numbers in pairs.
    """
    padded = np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else vectors
    return np.ascontiguousarray(padded, np.int16)


def _call(function: str, *arguments: Any) -> None:
    """Call a C function, passing ints as int64 and contiguous arrays as pointers."""
    converted = [
        ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_void_p(value.ctypes.data)
        for value in arguments
    ]
    getattr(_library(), function)(*converted)


@cache
def _library() -> Any:
    """Load the compiled library, or return None if there is none that loads."""
    for path in Path(__file__).parent.glob("_kernels*.so"):
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    return None
