"""Runs a caller's own Python object as an encoder.

We cannot hash its weights. It is known by its declared settings and by the exact vectors that it
gives for the probes, so a new checkpoint or prompt never meets the old one's cached vectors.
"""

from collections.abc import Sequence
from typing import Any

from vdrfreeze import canonical
from vdrfreeze.encoders import checking
from vdrfreeze.encoders.external import ADVICE, ExternalEncoder
from vdrfreeze.encoders.running import GPU_BATCH, Runner
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.system import KindName, SystemRecord, system_id
from vdrfreeze.formats.task import Task
from vdrfreeze.pipeline.embed.encode import Loader, Unit, require_passed
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store


class ObjectModel:
    """A `Model` around an object with `encode_pages` and `encode_queries`. It is its own loader."""

    uses_onnxruntime = False

    def __init__(self, encoder: Any) -> None:
        self._encoder = ExternalEncoder(encoder)
        self.name = self._encoder.name
        self.reads = self._encoder.reads
        self.trained_widths: Sequence[int] | None = getattr(encoder, "trained_widths", None)
        self._batch_size = max(1, int(getattr(encoder, "batch_size", GPU_BATCH)))
        self._runner: Runner | None = None
        self._declared = getattr(encoder, "settings", {})
        try:
            canonical.encode(self._declared)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self.name}.settings is not plain JSON: {error}", ADVICE) from error

        probed = checking.probe(self._encoder, self.reads)
        self.width: int = probed.alone[0].vectors.shape[-1]
        self.page_vectors = len(probed.alone[0].vectors)
        require_passed(
            self.name, checking.check_probes(probed, self.width, None, checking.EXTERNAL)
        )
        digests = [vectors.digest(fixed.quantize(output)) for output in probed.alone]
        self._probes = {"page": digests[:2], "query": digests[2:]}

    def required_files(self) -> list[FileRequest]:
        return []

    def record(self) -> SystemRecord:
        settings = {"width": self.width, "declared": self._declared, "probes": self._probes}
        if self.reads != "pixels":
            settings["page_inputs"] = self._encoder.page_inputs
        parts = self.reads.split("+")
        kind: KindName = "external"
        if "text" in parts:
            kind = "mixed-external" if "pixels" in parts else "text-external"
        return SystemRecord(kind, self.name, system_id(settings, []), settings)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        return CacheKeys(f"encode {unit} outside", self.name, self._declared, self._probes[unit])

    def loader(self) -> Loader:
        return self

    def for_task(self, task: Task) -> "ObjectModel":
        return self

    def cutting(self) -> None:
        return None

    def blobs(self) -> list[str]:
        return []

    def load(self, store: Store, machine: Machine) -> Runner:
        if self._runner is None:  # one runner, which remembers the batch size that fits
            self._runner = Runner(
                self._encoder, machine.threads, self._batch_size, machine.reporter
            )
        return self._runner
