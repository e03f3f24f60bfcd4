"""Exact MaxSim through onnxruntime. Every value is an integer below 2^53, held in float64."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vdrfreeze import runtime
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.retrieval import maxsim
from vdrfreeze.runtime.graph import Device, Graph, OutOfMemory

QUERY_VECTORS = 2048
PAGE_VECTORS = 32_768  # with the above, 512 MiB of products


class DeviceScorer:
    def __init__(self, device: Device) -> None:
        self._graph = Graph(Path(runtime.__file__).with_name("maxsim.onnx"), device)
        self.page_vectors = PAGE_VECTORS

    def __call__(self, queries: Block) -> Callable[[Block], Integers]:
        return partial(self._scores, queries)

    def _scores(self, queries: Block, pages: Block) -> Integers:
        while True:
            try:
                return self._in_parts(queries, pages)
            except OutOfMemory:
                if self.page_vectors == 1:
                    raise
                self.page_vectors //= 2

    def _in_parts(self, queries: Block, pages: Block) -> Integers:
        result = np.full((queries.items, pages.items), maxsim.NO_VECTORS, dtype=np.int64)
        lengths = np.diff(pages.offsets)
        for places in _alike(lengths, self.page_vectors):
            # A shorter page repeats its last vector, which changes no maximum.
            within = np.minimum(np.arange(lengths[places[0]]), lengths[places, None] - 1)
            stack = pages.vectors[pages.offsets[places, None] + within]
            result[:, places] = 0
            for start, stop in maxsim.spans(queries, QUERY_VECTORS):
                part = queries.cut(start, stop)
                if len(part.vectors):
                    owners = np.eye(part.items, dtype=np.uint8).repeat(
                        np.diff(part.offsets), axis=0
                    )
                    feeds: dict[str, Any] = {
                        "pages": stack,
                        "queries": part.vectors.T.copy(),
                        "owners": owners,
                    }
                    result[start:stop, places] = self._graph.run(feeds).T
        return result


def _alike(lengths: Integers, most_vectors: int) -> Iterator[Integers]:
    """Group the pages that have vectors, longest first, so that little is padded."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(order):
        count = max(1, most_vectors // int(lengths[order[0]]))
        yield order[:count]
        order = order[count:]
