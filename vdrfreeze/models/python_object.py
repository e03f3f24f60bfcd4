"""Runs a caller's own Python object as an encoder or a reranker.

We cannot hash its weights. It is known by its declared settings and by its outputs for the probes,
so a new checkpoint, prompt or chunk size never meets the old one's cached vectors.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import canonical, limits
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import vectors
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.ranking import TOP
from vdrfreeze.formats.settings import CHUNK_KEYS, Changes
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import checking, definitions, probes
from vdrfreeze.models.base import PIXELS, CallMeter, Loader, Model, Part, Unit, require_passed
from vdrfreeze.models.probes import Outputs
from vdrfreeze.models.running import Encoder, PageInput, PairsAsPages, Runner
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.runtime.graph import OutOfMemory
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.timing import Call
from vdrfreeze.workspace.workspace import Workspace

ROUNDING = 1e-6  # outputs that differ by less are the same, even if no noise was seen
BATCHING = 0.01  # a score that moves more with the pages beside it depends on them
RERANKER_ADVICE = "A reranker is called with a query and a list of pages, and returns their scores."
ADVICE = (
    "An encoder has encode_pages(images) and encode_queries(texts), which each return one array of "
    "tokens x width, or one vector, for each input."
)
# What an object may name in `page_inputs`, each with our word for that part of a page.
PAGE_INPUTS: dict[str, Part] = {"images": "pixels", "texts": "text", "ids": "id"}


class ObjectModel(Model):
    """An object with `encode_pages` and `encode_queries`, or one that scores pairs.

    It is its own loader.
    """

    runs_here = True

    def __init__(self, store: Store, given: Any, reranks: bool = False) -> None:
        self._encoder = ExternalEncoder(given, reranks)
        self.name = self._encoder.name
        self.reads = self._encoder.reads
        self.meter = self._encoder.meter
        self.trained_widths = getattr(given, "trained_widths", None)
        self._batch_size = max(1, int(getattr(given, "batch_size", TOP if reranks else GPU_BATCH)))
        self._runner: Runner | None = None
        self._declared = getattr(given, "settings", {})
        try:
            canonical.encode(self._declared)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self.name}.settings is not plain JSON: {error}", ADVICE) from error
        self._probes: dict[str, list[str]] = {}  # by unit: the digests of the short ones' outputs
        self._keys: dict[str, list[object]] = {}
        self._checks = (
            self._probe_pairs(store, definitions.digest(given))
            if reranks
            else self._probe_vectors(store)
        )

    @classmethod
    def is_named_by(cls, given: object) -> bool:
        return not isinstance(given, str)

    @classmethod
    def named(cls, ws: Workspace, given: object, changes: Changes, reranks: bool | None) -> Self:
        if changes:
            problem = f"{type(given).__name__} is an object, and has no setting {min(changes)}"
            raise BadInput(problem, "Change the object itself, and say so in its `settings`.")
        return cls(ws.store, given, bool(reranks))

    @classmethod
    def takes(cls, given: object, key: str) -> bool:
        return key in CHUNK_KEYS and "texts" in getattr(given, "page_inputs", ())

    @classmethod
    def recorded(cls, ws: Workspace, record: SystemRecord, copies: Sequence[Path]) -> Self:
        raise Unavailable(
            f"the encoder {record.name} was a Python object, which a manifest cannot hold",
            "In Python, give the object as `encoder` to vdrfreeze.evaluate, verify or encode.",
        )

    def check(self, store: Store, machine: Machine) -> list[Check]:
        return self._checks

    def record(self) -> SystemRecord:
        settings = {"width": self.width, "declared": self._declared, "probes": self._probes}
        if self.reads != PIXELS:
            settings["page_inputs"] = self._encoder.page_inputs
        kind = "external"
        if "text" in self.reads:
            kind = "mixed-external" if "pixels" in self.reads else "text-external"
        return SystemRecord(kind, self.name, system_id(settings, []), settings)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        return CacheKeys(f"encode {unit} outside", self.name, self._declared, *self._keys[unit])

    def loader(self) -> Loader:
        return self

    def blobs(self) -> list[str]:
        return []

    def load(self, store: Store, machine: Machine) -> Runner:
        if self._runner is None:  # one runner, which remembers the batch size that fits
            encoder: Encoder = (
                PairsAsPages(self._encoder.score_pairs)
                if self.gives == "pair score"
                else self._encoder
            )
            self._runner = Runner(encoder, machine.threads, self._batch_size, machine.reporter)
        return self._runner

    def _probe_vectors(self, store: Store) -> list[Check]:
        encoder = self._encoder
        probed = checking.probe(encoder, "pixels" if self.reads == PIXELS else "text")
        self.width = probed.alone[0].vectors.shape[-1]
        self.page_vectors = len(probed.alone[0].vectors)
        self.gives = "vector" if all(len(one.vectors) == 1 for one in probed.alone) else "vectors"
        checks = checking.check_probes(probed, self.width, None, checking.EXTERNAL)
        require_passed(self.name, checks)
        page, query = checking.long_probes()
        long_page = _tried(
            lambda: encoder.encode_pages([page.image if self.reads == PIXELS else page])[0].vectors
        )
        long_query = _tried(lambda: encoder.encode_queries([query])[0].vectors)
        if len(long_page) > 1:  # it cuts a long page into chunks
            self.gives = "vectors"
        for unit, part, long in (("page", slice(2), long_page), ("query", slice(2, 4), long_query)):
            first, second = (
                [one.vectors for one in outputs[part]]
                for outputs in (probed.alone, probed.together or probed.alone)
            )
            self._recognise(store, unit, [*first, long], [*second, long], probed.alone[part])
        return checks

    def _probe_pairs(self, store: Store, definition: str) -> list[Check]:
        self.width = 0
        self.gives = "pair score"
        pages = checking.probe_pages("pixels") if self.reads == PIXELS else checking.TEXTS
        pairs = [(query, page) for query in checking.QUERIES for page in pages]
        page, query = checking.long_probes()
        long = _tried(
            lambda: np.array(
                [
                    self._encoder.score_pairs(
                        [(query, page.image if self.reads == PIXELS else page.text.text)]
                    )
                ]
            )
        )
        first, second = (np.array([self._encoder.score_pairs(pairs)]) for _ in range(2))
        checks = checking.check_pair_scores(first[0].tolist())[:1]  # it may know none of the words
        require_passed(self.name, checks)
        alone = np.array([[self._encoder.score_pairs([pair])[0] for pair in pairs]])
        noise = probes.NOISE_FACTOR * probes.distance([first], [second])
        self.is_listwise = probes.distance([first], [alone]) > max(noise, BATCHING)
        self._encoder.meter.calls.clear()  # of the probes, which are unlike real pages
        if self.is_listwise:
            self._batch_size = limits.DOCUMENT_PAGES  # a list is never split
        for unit in ("page", "query"):
            self._recognise(store, unit, [first, long], [second, long], None)
            self._keys[unit].append(definition)
        return checks

    def _recognise(
        self,
        store: Store,
        unit: str,
        outputs: Outputs,
        again: Outputs,
        short: Sequence[Embedding] | None,
    ) -> None:
        """Find the object's generation. Its id covers the short probes, and its keys all."""
        key = CacheKeys("probes", self.name, self._declared, self._encoder.page_inputs).key(
            unit, self.width
        )
        digests = None if short is None else [vectors.digest(fixed.quantize(one)) for one in short]
        own, earlier = probes.recognise(store, key, outputs, lambda: again, ROUNDING, digests)
        self._probes[unit] = own.digests
        is_first = all(one.digests != own.digests for one in earlier)
        self._keys[unit] = [own.digests] if is_first else [own.digests, own.id]


class ExternalEncoder:
    """Wraps any object that has the methods `encode_pages` and `encode_queries`.

    Raises BadInput if a method is missing, or does not return one array for each input. Running out
    of memory becomes OutOfMemory, and the model's other exceptions pass through unchanged.
    """

    def __init__(self, model: Any, reranks: bool) -> None:
        self.name = str(getattr(model, "name", getattr(model, "__name__", type(model).__name__)))
        self._model = model
        self.meter = CallMeter()
        if isinstance(model, type):
            raise BadInput(f"{model.__name__} is a class", f"Give an object: {model.__name__}().")
        if reranks and not callable(model):
            raise BadInput(f"the reranker {self.name} cannot be called", RERANKER_ADVICE)
        for method in () if reranks else ("encode_pages", "encode_queries"):
            if not callable(getattr(model, method, None)):
                raise BadInput(f"encoder {self.name} has no method {method}", ADVICE)
        given = getattr(model, "page_inputs", ["texts"] if reranks else ["images"])
        self.page_inputs = list(given) if isinstance(given, list | tuple) else [given]
        parts = [part for name, part in PAGE_INPUTS.items() if name in self.page_inputs]
        if len(parts) < len(self.page_inputs) or parts in ([], ["id"]):
            problem = f'{self.name}.page_inputs must name "images" or "texts", and may add "ids"'
            raise BadInput(problem, ADVICE)
        if reranks and len(parts) > 1:
            raise BadInput(f'{self.name}.page_inputs must be "images" or "texts"', RERANKER_ADVICE)
        self.reads = frozenset(parts)

    def prepare(self, page: Any) -> Any:
        """Return the page unchanged: the model does its own preprocessing."""
        return page

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        """Call the model's `encode_pages`, and convert its outputs to embeddings."""
        if self.reads == PIXELS:
            return self._call("encode_pages", prepared)
        lists = ([_part(page, name) for page in prepared] for name in self.page_inputs)
        return self._call("encode_pages", *lists)

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Call the model's `encode_queries`, and convert its outputs to embeddings."""
        start = time.perf_counter()
        outputs = self._call("encode_queries", queries)
        if list(queries) == [checking.QUERIES[1]]:  # a probe, alone, and after one that warms it
            self.meter.calls.append(Call(1, time.perf_counter() - start))
        return outputs

    def score_pairs(self, pairs: Sequence[tuple[str, Any]]) -> list[float]:
        """Call a reranker, once for each run of pairs that have the same query."""
        scores: list[float] = []
        for query, own in groupby(pairs, lambda pair: pair[0]):
            pages = [page for _, page in own]
            start = time.perf_counter()
            given = self._model(query, pages)
            self.meter.calls.append(Call(len(pages), time.perf_counter() - start))
            try:
                scores += _matrix(given).reshape(len(pages)).tolist()
            except (TypeError, ValueError) as error:
                raise BadInput(
                    f"{self.name} gave no score for each of {len(pages)} pages", RERANKER_ADVICE
                ) from error
        return scores

    def _call(self, method: str, inputs: Sequence[Any], *more: list[Any]) -> list[Embedding]:
        try:
            outputs = getattr(self._model, method)(list(inputs), *more)
        except Exception as error:
            # PyTorch's error is recognised by name, since torch is not imported here.
            if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
                advice = "Free memory on its device, or give the model smaller images."
                raise OutOfMemory(f"encoder {self.name} ran out of memory", advice) from error
            raise
        try:
            embeddings = [_embedding(output) for output in outputs]
        except (TypeError, ValueError, KeyError) as error:
            raise BadInput(f"{self.name}.{method} gave no arrays ({error})", ADVICE) from error
        if len(embeddings) != len(inputs):
            problem = (
                f"{self.name}.{method} gave {len(embeddings)} outputs for {len(inputs)} inputs"
            )
            raise BadInput(problem, ADVICE)
        return embeddings


def _tried(encode: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Return the output for a long probe, or none if the model cannot take so much."""
    with suppress(Exception):
        output = encode()
        if output.ndim == 2 and np.isfinite(output).all():
            return output
    return np.empty((0, 0))


def _part(page: PageInput, name: str) -> object:
    return {"images": page.image, "texts": page.text.text, "ids": page.id}[name]


def _embedding(output: Any) -> Embedding:
    """Convert one output: an array, or a dict of "vectors" and optional "positions".

    In a list of positions, None stands for a context token.
    """
    if not isinstance(output, dict):
        return Embedding(_matrix(output))
    positions = output.get("positions")
    if isinstance(positions, list):
        positions = [(np.nan, np.nan) if point is None else point for point in positions]
    return Embedding(
        _matrix(output["vectors"]),
        None if positions is None else _matrix(positions).astype(np.float64),
    )


def _matrix(value: Any) -> NDArray[Any]:
    """Copy an array, a tensor or nested lists as floats. A single vector becomes one row."""
    if hasattr(value, "detach"):  # a PyTorch tensor, perhaps on a GPU or in bfloat16
        value = value.detach().cpu()
        value = (value.float() if "float16" in str(value.dtype) else value).numpy()
    is_single = getattr(value, "dtype", None) in (np.float32, np.float16)
    return np.array(value, np.float32 if is_single else np.float64, ndmin=2)
