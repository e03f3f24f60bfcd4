"""Runs a caller's own Python object as an encoder.

We cannot hash its weights. It is known by its declared settings and by the exact vectors that it
gives for the probes, so a new checkpoint or prompt never meets the old one's cached vectors.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from vdrfreeze import canonical
from vdrfreeze.encoders import checking
from vdrfreeze.encoders.external import ADVICE, ExternalEncoder
from vdrfreeze.encoders.running import Runner
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import vectors
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.settings import Changes
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.models.base import PIXELS, Loader, Model, Unit, require_passed
from vdrfreeze.retrieval import fixed
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.workspace import Workspace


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
