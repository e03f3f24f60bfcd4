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
from vdrfreeze.retrieval import bound, maxsim

MAX_ROWS = 8  # the largest ROWS in lanes.h
CACHE_LINE = 64
WORD_BYTES = 4
SIGNS_PER_WORD = 32
SPAN_VECTORS = 2048  # of the queries that go through a block at once, and so stay in the cache

Pairs = NDArray[np.bool_]  # (queries, pages): which of them to score
Scorer = Callable[[Block], Integers]  # pages -> their scores, as (queries, pages)
PairScorer = Callable[[Block, Pairs], Integers]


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

    @property
    def has_bytes(self) -> bool:
        """Say whether this CPU has the 8-bit dot product that `bounder` needs."""
        return _has(f"vdr_has_bytes{self.suffix}")

    def scorer(self, queries: Block) -> Scorer:
        """Pack the queries once, and return a function that scores pages as `maxsim.scores`.

        Where both are signs, in whole words, it counts the bits that agree instead of multiplying.
        """
        by_products = _by_spans(self._product_scorer, queries, SPAN_VECTORS)
        if not _are_signs(queries):
            return by_products
        by_hamming = self._hamming_scorer(queries)
        return lambda pages: by_hamming(pages) if pages.bits == 1 else by_products(pages)

    def pair_scorer(self, queries: Block) -> PairScorer:
        """Return a function that scores only the wanted pairs. The others' scores mean nothing."""
        # Each query gets panels of its own, filled up with zero vectors, which add 0 to a score.
        lengths = np.diff(queries.offsets)
        offsets = np.cumsum([0, *(lengths + -lengths % self.lanes)])
        spread = Block(np.zeros((offsets[-1], queries.width), np.int16), offsets)
        for query, start in enumerate(offsets[:-1]):
            spread.vectors[start : start + lengths[query]] = queries.cut(query, query + 1).vectors
        panels = self._panels(spread.vectors)
        return partial(self._exact_scores, panels, spread)

    def bounder(self, queries: Block) -> Scorer:
        """Return a function like `scorer`'s, which gives upper bounds in half the time."""
        return _by_spans(self._span_bounder, queries, 2 * SPAN_VECTORS)

    def merges(self, points: Fixed, clusters: int) -> Integers:
        """Return Ward's merges, exactly as `ward.merges` does. ward.c explains the buffers."""
        count = len(points)
        rows = _padded(points, 2)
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

    def _panels(self, vectors: NDArray[Any]) -> NDArray[np.int32]:
        """Pack vectors into the panels of lanes.h, as (panel, word, lane).

        Zeros fill the last word and the last panel.
        """
        words = _padded(vectors, WORD_BYTES // vectors.itemsize).view(np.int32)
        shape = (math.ceil(len(words) / self.lanes), words.shape[1], self.lanes)
        panels = _aligned_bytes(WORD_BYTES * math.prod(shape)).view(np.int32).reshape(shape)
        whole, rest = divmod(len(words), self.lanes)
        by_lane = panels.swapaxes(1, 2)
        by_lane[:whole] = words[: whole * self.lanes].reshape(whole, self.lanes, shape[1])
        by_lane[whole:, :rest] = words[whole * self.lanes :]
        by_lane[whole:, rest:] = 0
        return panels

    def _span_bounder(self, queries: Block) -> Scorer:
        rounded = bound.round_queries(queries)
        panels = self._panels(rounded.vectors)

        def bounds(pages: Block) -> Integers:
            pages = _for_words_of(4, queries, pages)
            own = (pages.bits, rounded.steps, rounded.terms, _scratch(pages, 1))
            return self._run("vdr_bound", panels, queries, pages, *own)

        return bounds

    def _product_scorer(self, queries: Block) -> Scorer:
        return partial(self._exact_scores, self._panels(queries.vectors), queries, wanted=None)

    def _hamming_scorer(self, queries: Block) -> Scorer:
        # Some processors with AVX-512 cannot count its bits.
        kernels = self if _has(f"vdr_has_signs{self.suffix}") else PLAIN
        panels = kernels._panels(np.packbits(queries.vectors < 0, axis=1, bitorder="little"))
        return lambda pages: kernels._run(
            "vdr_hamming", panels, queries, _for_words_of(SIGNS_PER_WORD, queries, pages)
        )

    def _exact_scores(
        self, panels: NDArray[np.int32], queries: Block, pages: Block, wanted: Pairs | None
    ) -> Integers:
        pages = _for_words_of(2, queries, pages)
        if wanted is not None and wanted.shape != (queries.items, pages.items):
            raise ValueError("the wanted pairs are not of these queries and pages")
        mask = 0 if wanted is None else np.ascontiguousarray(wanted.T, np.uint8)
        scratch = 0 if pages.bits == 16 else _scratch(pages, 2)
        return self._run("vdr_maxsim", panels, queries, pages, pages.bits, mask, scratch)

    def _run(
        self, function: str, panels: NDArray[np.int32], queries: Block, pages: Block, *own: Any
    ) -> Integers:
        """Call a kernel of maxsim.c or bound.c with the arguments that all share, and its own."""
        scores = np.full((pages.items, queries.items), maxsim.NO_VECTORS, np.int64)
        best = np.empty(len(panels) * self.lanes, np.int32)
        query_args = (panels, _offsets(queries), queries.items, best)
        page_args = (pages.vectors, _offsets(pages), pages.items, pages.width)
        _call(function + self.suffix, *query_args, *page_args, *own, scores)
        return scores.T


AVX512 = Native("_avx512", 32)
PLAIN = Native("", 16)  # AVX2 or NEON


def fastest() -> Native | None:
    """Return the fastest kernels that are built and that this processor can run, if any."""
    return next((kernels for kernels in (AVX512, PLAIN) if kernels.name), None)


def _are_signs(queries: Block) -> bool:
    """Say whether these queries are signs in whole words, which the Hamming kernel takes."""
    numbers = queries.vectors
    if queries.width % SIGNS_PER_WORD or len(numbers) == 0:
        return False
    return all((np.abs(rows) == 1).all() for rows in (numbers[0], numbers))  # the first is quick


def _by_spans(prepare: Callable[[Block], Scorer], queries: Block, max_vectors: int) -> Scorer:
    """Prepare a scorer for each span of the queries, and return one that stacks their scores."""
    scorers = [prepare(queries.cut(*span)) for span in maxsim.spans(queries, max_vectors)]
    if len(scorers) == 1:
        return scorers[0]
    return lambda pages: np.vstack([score(pages) for score in scorers])


def _aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Allocate `size` uninitialised bytes that start on a cache line."""
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE :][:size]


def _offsets(block: Block) -> Integers:
    """Return a block's offsets, checked to lie within its vectors: the C code trusts them."""
    offsets = np.ascontiguousarray(block.offsets, np.int64)
    if offsets[0] < 0 or offsets[-1] > len(block.vectors) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("a block's offsets lie outside its vectors")
    return offsets


def _padded(vectors: NDArray[Any], multiple: int) -> NDArray[Any]:
    """Return contiguous vectors whose width is a multiple of this, adding zero columns for that."""
    missing = -vectors.shape[1] % multiple
    return np.ascontiguousarray(np.pad(vectors, ((0, 0), (0, missing))) if missing else vectors)


def _for_words_of(numbers: int, queries: Block, pages: Block) -> Block:
    """Return the pages as the C code reads them, for panels with so many numbers in a word."""
    if pages.width != queries.width:
        raise ValueError("queries and pages differ in width")
    if pages.bits == 1 and pages.width % SIGNS_PER_WORD == 0:
        return Block(np.ascontiguousarray(pages.vectors), pages.offsets)
    if pages.vectors.dtype != np.int8:
        pages = pages.widened()
    return Block(_padded(pages.vectors, numbers), pages.offsets)


def _scratch(pages: Block, number_bytes: int) -> NDArray[np.uint8]:
    """Allocate room for the longest page, with numbers of this size."""
    longest = int(np.diff(pages.offsets).max(initial=0))
    return _aligned_bytes(longest * pages.width * number_bytes)


def _has(function: str) -> bool:
    """Call a C function that says whether this processor has some instruction."""
    return bool(getattr(_library(), function)())


def _call(function: str, *arguments: Any) -> None:
    """Call a C function, passing ints as int64 and contiguous arrays as pointers. 0 is NULL too."""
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
