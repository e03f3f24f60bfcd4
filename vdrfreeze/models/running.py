"""The interface of a loaded encoder, and the runner that feeds it on a CPU or a GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from vdrfreeze import parallel
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import ADVICE, EncoderSpec
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.runtime.graph import Device, Graph, OutOfMemory

Encode = Callable[[Sequence[Any]], list[Embedding]]


class PageInput(NamedTuple):
    """One page, for an encoder that reads its text or its id. It has only the parts asked for."""

    id: str
    text: PageText
    image: Image.Image | None = None


class Encoder(Protocol):
    """Turns pages and queries into embeddings of floats. All methods are thread-safe."""

    def prepare(self, page: Any) -> Any:
        """Preprocess one page, an RGB image, a list of words or a `PageInput`, for `encode_pages`.

        This is the work that needs no batch, so it can run while the device encodes other pages.
        """

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        """Return one embedding for each page that `prepare` returned, in order."""

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Return one embedding for each query, in order."""


@dataclass(frozen=True)
class Package:
    """Gives an encoder the files of a package that lies in `folder`, and loads its graphs.

    A copy made with `dataclasses.replace`, to use another spec, shares the loaded graphs.
    """

    spec: EncoderSpec
    folder: Path
    device: Device
    graphs: dict[str, Graph] = field(default_factory=dict)

    def file(self, role: str) -> Path:
        """Return the path of the file that has this role. Raises BadInput if the spec has none."""
        if role not in self.spec.files:
            raise BadInput(f"encoder {self.spec.name} lacks files.{role}", ADVICE)
        return self.folder / self.spec.files[role].path

    def graph(self, role: str) -> Graph:
        """Return the ONNX graph that has this role, loading it onto the device on first use."""
        if role not in self.graphs:
            self.graphs[role] = Graph(self.file(role), self.device)
        return self.graphs[role]


class Runner:
    """Streams pages or queries through an encoder, and yields their embeddings in order.

    `batch` is the largest batch size. If it is None, every input is encoded alone, so that none can
    affect another, and `threads` inputs are encoded at once. Otherwise `in_flight` batches are.
    """

    def __init__(
        self,
        encoder: Encoder,
        threads: int,
        batch: int | None,
        reporter: Reporter,
        in_flight: int = 1,
        prepares_ahead: bool = True,  # False: preparing takes less than handing it to a thread
    ):
        self._in_flight = in_flight
        self._preparers = max(2, threads) if prepares_ahead else 1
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
        prepared = parallel.in_threads(prepare, items, self._preparers, ahead=self._batch_size)
        batches = iter(lambda: list(islice(prepared, self._batch_size)), [])
        if self._in_flight == 1:
            outputs = map(partial(self._encode_within_memory, encode), batches)
            yield from chain.from_iterable(outputs)
        else:
            yield from chain.from_iterable(
                parallel.in_threads(
                    lambda batch: list(self._encode_within_memory(encode, batch)),
                    batches,
                    self._in_flight,
                )
            )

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
