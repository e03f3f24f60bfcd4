"""A caller's own encoder object in use.

We cannot hash its weights. It is known by its declared settings and by the very bits that it gives
for the probes, so a new checkpoint or prompt never meets the old one's cached vectors.
"""

from collections.abc import Sequence
from typing import Any

from vdrfreeze import canonical
from vdrfreeze.encoders import checking
from vdrfreeze.encoders.external import ADVICE, ExternalEncoder
from vdrfreeze.encoders.running import GPU_BATCH, Runner
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workflows.encoding import Starter, Unit, require_passed
from vdrfreeze.workflows.workspace import Workspace


class ExternalModel:
    def __init__(self, workspace: Workspace, model: Any) -> None:
        adapted = ExternalEncoder(model)
        self.name, self.reads = adapted.name, "pixels"
        self.provider: str | None = None
        self.trained_widths: Sequence[int] | None = getattr(model, "trained_widths", None)
        self._declared = getattr(model, "settings", {})
        try:
            canonical.encode(self._declared)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self.name}.settings is not plain JSON: {error}", ADVICE) from error

        probed = checking.probe(adapted, self.reads)
        self.width: int = probed.alone[0].vectors.shape[-1]
        require_passed(self.name, checking.judge(probed, self.width, None, checking.EXTERNAL))
        digests = [vectors.digest(fixed.quantize(output)) for output in probed.alone]
        self._probes = {"page": digests[:2], "query": digests[2:]}
        batch = max(1, int(getattr(model, "batch_size", GPU_BATCH)))
        self._runner = Runner(adapted, workspace.threads, batch, workspace.reporter)

    def needs(self) -> list[FileRequest]:
        return []

    def record(self) -> SystemRecord:
        settings = {"width": self.width, "declared": self._declared, "probes": self._probes}
        return SystemRecord("external", self.name, system_id(settings, []), settings)

    def recipe(self, unit: Unit) -> CacheKeys:
        return CacheKeys(f"encode {unit} outside", self.name, self._declared, self._probes[unit])

    def starter(self) -> Starter:
        return Starter(lambda _: self._runner, [])
