"""Computes exact MaxSim through onnxruntime, so that it can run on a GPU.

Every value is an integer below 2^53, which float64 holds exactly.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import runtime
from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.retrieval import maxsim
from vdrfreeze.runtime.graph import Device, Graph, OutOfMemory

QUERY_VECTORS = 2048
PAGE_VECTORS = 32_768  # with the above, 512 MiB of products


class DeviceScorer:
    """Scores pages on a device, with the same results as `maxsim.scores`.

    Called with a block of queries, it returns a function that scores a block of pages.
    """

    def __init__(self, device: Device) -> None:
        self._graph = Graph(Path(runtime.__file__).with_name("maxsim.onnx"), device)
        self.page_vectors = PAGE_VECTORS

    def __call__(self, queries: Block) -> Callable[[Block], Integers]:
        return partial(self._scores, queries)

    def _scores(self, queries: Block, pages: Block) -> Integers:
        """Score a block, halving the batch size whenever the device runs out of memory."""
        while True:
            try:
                return self._score_in_batches(queries, pages)
            except OutOfMemory:
                if self.page_vectors == 1:
                    raise
                self.page_vectors //= 2

    def _score_in_batches(self, queries: Block, pages: Block) -> Integers:
        result = np.full((queries.items, pages.items), maxsim.NO_VECTORS, dtype=np.int64)
        lengths = np.diff(pages.offsets)
        for batch in _batches_by_length(lengths, self.page_vectors):
            # A shorter page repeats its last vector, which changes no maximum.
            within = np.minimum(np.arange(lengths[batch[0]]), lengths[batch, None] - 1)
            stack = pages.vectors[pages.offsets[batch, None] + within]
            result[:, batch] = 0
            for start, stop in maxsim.spans(queries, QUERY_VECTORS):
                part = queries.cut(start, stop)
                if len(part.vectors):
                    result[start:stop, batch] = self._run_graph(part, stack)
        return result

    def _run_graph(self, queries: Block, pages: Fixed) -> Floats:
        """Score a stack of (pages, tokens, width), and return (queries, pages)."""
        # owners[v, q] is 1 if vector v belongs to query q, so a product with it sums by query.
        owners = np.eye(queries.items, dtype=np.uint8).repeat(np.diff(queries.offsets), axis=0)
        feeds: dict[str, NDArray[Any]] = {
            "pages": pages,
            "queries": queries.vectors.T.copy(),
            "owners": owners,
        }
        return self._graph.run(feeds).T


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
