"""Store the built-in encoders' probe vectors. The probe pages beside them never change."""

from vdrfreeze.cli.command import Services
from vdrfreeze.formats import vectors
from vdrfreeze.models import checking, finding
from vdrfreeze.models.packages import families
from vdrfreeze.models.running import Package
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.runtime.graph import CPU

ws = Services().open()
for name in ("ocr-minilm", "text-minilm", "dense-minilm"):
    model = finding.named(ws, name, {})
    package = Package(model.spec, ws.store.folder_of(model.pins), CPU)
    outputs = checking.probe(
        families.start(package), families.FAMILIES[model.spec.family].reads
    ).alone
    shard = vectors.encode_shard([fixed.quantize(output) for output in outputs])
    (checking.PROBES / f"{name}.arrow").write_bytes(shard)
