"""Runs a caller's own Python object as an encoder.

We cannot hash its weights. It is known by its declared settings and by the exact vectors that it
gives for the probes, so a new checkpoint or prompt never meets the old one's cached vectors.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import canonical
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import vectors
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.settings import Changes
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import checking
from vdrfreeze.models.base import PIXELS, Loader, Model, Part, Unit, require_passed
from vdrfreeze.models.running import PageInput, Runner
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.runtime.graph import OutOfMemory
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

ADVICE = (
    "An encoder has encode_pages(images) and encode_queries(texts), which each return one array of "
    "tokens x width, or one vector, for each input."
)
# What an object may name in `page_inputs`, each with our word for that part of a page.
PAGE_INPUTS: dict[str, Part] = {"images": "pixels", "texts": "text", "ids": "id"}


class ObjectModel(Model):
    """An object with `encode_pages` and `encode_queries`. It is its own loader."""

    def __init__(self, encoder: Any) -> None:
        self._encoder = ExternalEncoder(encoder)
        self.name = self._encoder.name
        self.reads = self._encoder.reads
        self.trained_widths = getattr(encoder, "trained_widths", None)
        self._batch_size = max(1, int(getattr(encoder, "batch_size", GPU_BATCH)))
        self._runner: Runner | None = None
        self._declared = getattr(encoder, "settings", {})
        try:
            canonical.encode(self._declared)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self.name}.settings is not plain JSON: {error}", ADVICE) from error

        probed = checking.probe(self._encoder, "pixels" if self.reads == PIXELS else "text")
        self.width = probed.alone[0].vectors.shape[-1]
        self.page_vectors = len(probed.alone[0].vectors)
        self.gives = "vector" if all(len(one.vectors) == 1 for one in probed.alone) else "vectors"
        self._checks = checking.check_probes(probed, self.width, None, checking.EXTERNAL)
        require_passed(self.name, self._checks)
        digests = [vectors.digest(fixed.quantize(output)) for output in probed.alone]
        self._probes = {"page": digests[:2], "query": digests[2:]}

    @classmethod
    def is_named_by(cls, given: object) -> bool:
        return not isinstance(given, str)

    @classmethod
    def named(cls, ws: Workspace, given: object, changes: Changes, reranks: bool | None) -> Self:
        if changes:
            problem = f"{type(given).__name__} is an object, and has no setting {min(changes)}"
            raise BadInput(problem, "Change the object itself, and say so in its `settings`.")
        return cls(given)

    @classmethod
    def recorded(cls, ws: Workspace, record: SystemRecord, copies: Sequence[Path]) -> Self:
        raise Unavailable(
            f"the encoder {record.name} was a Python object, which a manifest cannot hold",
            "Pass it to vdrfreeze.verify, or to vdrfreeze.evaluate with an empty VDRFREEZE_HOME.",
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
        return CacheKeys(f"encode {unit} outside", self.name, self._declared, self._probes[unit])

    def loader(self) -> Loader:
        return self

    def blobs(self) -> list[str]:
        return []

    def load(self, store: Store, machine: Machine) -> Runner:
        if self._runner is None:  # one runner, which remembers the batch size that fits
            self._runner = Runner(
                self._encoder, machine.threads, self._batch_size, machine.reporter
            )
        return self._runner


class ExternalEncoder:
    """Wraps any object that has the methods `encode_pages` and `encode_queries`.

    Raises BadInput if a method is missing, or does not return one array for each input. Running out
    of memory becomes OutOfMemory, and the model's other exceptions pass through unchanged.
    """

    def __init__(self, model: Any) -> None:
        self.name = str(getattr(model, "name", type(model).__name__))
        self._model = model
        for method in ("encode_pages", "encode_queries"):
            if not callable(getattr(model, method, None)):
                raise BadInput(f"encoder {self.name} has no method {method}", ADVICE)
        given = getattr(model, "page_inputs", ["images"])
        self.page_inputs = list(given) if isinstance(given, list | tuple) else [given]
        parts = [part for name, part in PAGE_INPUTS.items() if name in self.page_inputs]
        if len(parts) < len(self.page_inputs) or parts in ([], ["id"]):
            problem = f'{self.name}.page_inputs must name "images" or "texts", and may add "ids"'
            raise BadInput(problem, ADVICE)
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
        return self._call("encode_queries", queries)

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
    return Embedding(_matrix(output["vectors"]), None if positions is None else _matrix(positions))


def _matrix(value: Any) -> NDArray[np.float64]:
    """Convert an array, a tensor or nested lists to float64. A single vector becomes one row."""
    if hasattr(value, "detach"):  # a PyTorch tensor, perhaps on a GPU or in bfloat16
        value = value.detach().cpu().double().numpy()
    return np.atleast_2d(np.asarray(value, dtype=np.float64))
