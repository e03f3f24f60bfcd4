"""Feeds an encoder: one input on each core for a CPU, or in batches for a GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from vdrfreeze import parallel
from vdrfreeze.encoders.base import Encoder
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.runtime.graph import OutOfMemory

GPU_BATCH = 8
Encode = Callable[[Sequence[Any]], list[Embedding]]


class Runner:
    """Without a `batch`, every input is encoded alone, so that none can affect another."""

    def __init__(self, encoder: Encoder, threads: int, batch: int | None, reporter: Reporter):
        self._encoder = encoder
        self._threads = threads
        self._batch = batch
        self._reporter = reporter

    def pages(self, loaders: Iterable[Callable[[], Any]]) -> Iterator[Embedding]:
        return self._run(
            lambda load: self._encoder.prepare(load()), self._encoder.encode_pages, loaders
        )

    def queries(self, texts: Iterable[str]) -> Iterator[Embedding]:
        return self._run(str, self._encoder.encode_queries, texts)

    def _run(
        self, prepare: Callable[[Any], Any], encode: Encode, items: Iterable[Any]
    ) -> Iterator[Embedding]:
        if self._batch is None:
            yield from parallel.in_threads(lambda i: encode([prepare(i)])[0], items, self._threads)
            return
        # Other threads decode and prepare the next batch while the device works on this one.
        prepared = parallel.in_threads(prepare, items, max(2, self._threads), ahead=self._batch)
        while batch := list(islice(prepared, self._batch)):
            yield from self._shrinking(encode, batch)

    def _shrinking(self, encode: Encode, items: list[Any]) -> Iterator[Embedding]:
        while batch := items[: self._batch]:
            try:
                outputs = encode(batch)
            except OutOfMemory:
                if len(batch) == 1:
                    raise
                self._batch = len(batch) // 2
                self._reporter.note(f"the device ran out of memory; batches are now {self._batch}")
                continue
            yield from outputs
            items = items[len(batch) :]
