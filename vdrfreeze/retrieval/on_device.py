"""Computes exact MaxSim through onnxruntime, so that it can run on a GPU.

There are two graphs. One multiplies in float64, which holds every integer below 2^53 exactly. Most
cards are 32 or 64 times slower at that than at float32, so the other multiplies in int8.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.vectors import Block, Fixed, Integers
from vdrfreeze.retrieval import maxsim
from vdrfreeze.workspace import runtime
from vdrfreeze.workspace.runtime.graph import Device, Graph, OutOfMemory

QUERY_VECTORS = 2048
PAGE_VECTORS = 32_768  # with the above, 512 MiB of products
ALIGNMENT = 32  # of the sides of int8 matrices, which cuBLAS needs for its quick paths

Feeds = dict[str, NDArray[Any]]


class Arithmetic(NamedTuple):
    """Names a graph, and says how it takes vectors."""

    file: str
    page_feeds: Callable[[Fixed], Feeds]  # from (pages, tokens, width)
    query_feeds: Callable[[Fixed], Feeds]  # from (vectors, width)
    left_out: int  # what the graph's scores lack, for each unit in the sum of a query's numbers


def _halves(vectors: Fixed) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Split each number x into the bytes h and l, where x = 256 h + l + 128, and pad the width.

    Write x' for x - 128. Then p.q = p'.q' + 128 sum(p') + 128 sum(q), and p'.q' is
    256 (256 hp.hq + hp.lq + lp.hq) + lp.lq. The graph adds up all but 128 sum(q), which is the same
    for every row of a page. Each of its int32 sums is below 2^31 for a width up to 32,768.
    """
    padding = ((0, 0), (0, -vectors.shape[1] % ALIGNMENT))
    high = (vectors >> 8).astype(np.int8)
    low = ((vectors & 255) - 128).astype(np.int8)
    return np.pad(high, padding), np.pad(low, padding)


def _page_halves(pages: Fixed) -> Feeds:
    rows = pages.reshape(-1, pages.shape[2])
    sums = rows.sum(axis=1, keepdims=True, dtype=np.int32) - 128 * rows.shape[1]
    shape = np.array([*pages.shape[:2], -1], np.int64)
    return {"pages": np.hstack(_halves(rows)), "row_terms": 128 * sums, "shape": shape}


def _query_halves(queries: Fixed) -> Feeds:
    """Put the halves the other way round, so that the product with a page's is the mixed term."""
    high, low = _halves(queries)
    return {"queries": np.hstack([low, high]).T}


FLOAT64 = Arithmetic("maxsim.onnx", lambda p: {"pages": p}, lambda q: {"queries": q.T}, 0)
INT8 = Arithmetic("maxsim_int8.onnx", _page_halves, _query_halves, 128)


class _Part(NamedTuple):
    """Some of the queries, on the device."""

    rows: slice
    feeds: Feeds
    left_out: Integers  # of each query's scores, as a column


class DeviceScorer:
    """Scores pages on a device, with the same results as `maxsim.scores`.

    Called with a block of queries, it returns a function that scores a block of pages. Each query
    and each page is copied to the device once.
    """

    def __init__(self, device: Device, arithmetic: Arithmetic = FLOAT64) -> None:
        self._graph = Graph(Path(runtime.__file__).with_name(arithmetic.file), device)
        self._arithmetic = arithmetic
        self.page_vectors = PAGE_VECTORS

    def __call__(self, queries: Block) -> Callable[[Block], Integers]:
        spans = [
            self._span(queries, start, stop)
            for start, stop in maxsim.spans(queries, QUERY_VECTORS)
            if queries.offsets[start] < queries.offsets[stop]
        ]
        return partial(self._scores, queries.items, spans)

    def _span(self, queries: Block, start: int, stop: int) -> _Part:
        part = queries.cut(start, stop)
        padding = ((0, -len(part.vectors) % ALIGNMENT), (0, 0))
        # owners[v, q] is 1 if vector v belongs to query q, so a product with it sums by query.
        owners = np.eye(part.items, dtype=np.uint8).repeat(np.diff(part.offsets), axis=0)
        feeds = self._arithmetic.query_feeds(np.pad(part.vectors, padding))
        feeds["owners"] = np.pad(owners, padding)
        sums = part.vectors.sum(axis=1, dtype=np.int64) @ owners
        left_out = self._arithmetic.left_out * sums[:, None]
        return _Part(slice(start, stop), self._uploaded(feeds), left_out)

    def _scores(self, queries: int, spans: list[_Part], pages: Block) -> Integers:
        """Score a block, halving the batch size whenever the device runs out of memory."""
        while True:
            try:
                return self._score_in_batches(queries, spans, pages.widened())
            except OutOfMemory:
                if self.page_vectors == 1:
                    raise
                self.page_vectors = max(1, self.page_vectors // 2)

    def _score_in_batches(self, queries: int, spans: list[_Part], pages: Block) -> Integers:
        result = np.full((queries, pages.items), maxsim.NO_VECTORS, dtype=np.int64)
        lengths = np.diff(pages.offsets)
        for batch in _batches_by_length(lengths, self.page_vectors):
            # A shorter page repeats its last vector, which changes no maximum.
            within = np.minimum(np.arange(lengths[batch[0]]), lengths[batch, None] - 1)
            stack = pages.vectors[pages.offsets[batch, None] + within]
            page_feeds = self._uploaded(self._arithmetic.page_feeds(stack))
            result[:, batch] = 0
            for span in spans:
                scores = self._graph.run(page_feeds | span.feeds).T.astype(np.int64)
                result[span.rows, batch] = scores + span.left_out
        return result

    def _uploaded(self, feeds: Feeds) -> Feeds:
        """Copy the feeds to the device, but for a shape, which onnxruntime reads on the host."""
        return {
            name: array if name == "shape" else self._graph.upload(np.ascontiguousarray(array))
            for name, array in feeds.items()
        }


def _batches_by_length(lengths: Integers, max_vectors: int) -> Iterator[Integers]:
    """Yield the indexes of the pages that have vectors, in batches, longest page first.

    Pages of like length need little padding. A padded batch has at most `max_vectors` vectors,
    unless it is a single page.
    """
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(order):
        count = max(1, max_vectors // int(lengths[order[0]]))
        yield order[:count]
        order = order[count:]
