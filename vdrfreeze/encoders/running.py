"""Feeds inputs to an encoder: one on each core for a CPU, or in batches for a GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from vdrfreeze import parallel
from vdrfreeze.encoders.base import Encoder
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.runtime.graph import OutOfMemory

Encode = Callable[[Sequence[Any]], list[Embedding]]


class Runner:
    """Streams pages or queries through an encoder, and yields their embeddings in order.

    `batch` is the largest batch size. If it is None, every input is encoded alone, so that none can
    affect another, and `threads` inputs are encoded at once.
    """

    def __init__(self, encoder: Encoder, threads: int, batch: int | None, reporter: Reporter):
        self._encoder = encoder
        self._threads = threads
        self._batch_size = batch
        self._reporter = reporter

    def pages(self, loaders: Iterable[Callable[[], Any]]) -> Iterator[Embedding]:
        """Yield each page's embedding. A loader returns one page, and may run on any thread."""
        return self._run(
            lambda load: self._encoder.prepare(load()), self._encoder.encode_pages, loaders
        )

    def queries(self, texts: Iterable[str]) -> Iterator[Embedding]:
        """Yield each query's embedding."""
        return self._run(str, self._encoder.encode_queries, texts)

    def _run(
        self, prepare: Callable[[Any], Any], encode: Encode, items: Iterable[Any]
    ) -> Iterator[Embedding]:
        if self._batch_size is None:
            yield from parallel.in_threads(
                lambda item: encode([prepare(item)])[0], items, self._threads
            )
            return
        # Other threads decode and prepare the next batch while the device works on this one.
        prepared = parallel.in_threads(
            prepare, items, max(2, self._threads), ahead=self._batch_size
        )
        while batch := list(islice(prepared, self._batch_size)):
            yield from self._encode_within_memory(encode, batch)

    def _encode_within_memory(self, encode: Encode, items: list[Any]) -> Iterator[Embedding]:
        """Encode prepared inputs, and halve the batch size whenever the device runs out of memory.

        Later batches keep the smaller size. Raises OutOfMemory if a single input does not fit.
        """
        while batch := items[: self._batch_size]:
            try:
                outputs = encode(batch)
            except OutOfMemory:
                if len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
                note = f"the device ran out of memory; batches are now {self._batch_size}"
                self._reporter.note(note)
                continue
            yield from outputs
            items = items[len(batch) :]


class PairsAsPages:
    """Lets a `Runner` batch pairs: a pair goes in as a page, and its score is a vector of one."""

    def __init__(self, score_pairs: Callable[[Sequence[Any]], Any]) -> None:
        self._score_pairs = score_pairs

    def prepare(self, page: Any) -> Any:
        return page

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        return [Embedding(np.array([[value]])) for value in self._score_pairs(prepared)]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        raise TypeError("a cross-encoder takes no query by itself")
