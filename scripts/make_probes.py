"""Store the built-in encoders' probe vectors. The probe pages beside them never change."""

from vdrfreeze.cli.command import Services
from vdrfreeze.encoders import checking, families
from vdrfreeze.encoders.base import Package
from vdrfreeze.formats import vectors
from vdrfreeze.models import finding
from vdrfreeze.retrieval import fixed
from vdrfreeze.runtime.graph import CPU

ws = Services().open()
for name in ("ocr-minilm", "text-minilm", "dense-minilm"):
    model = finding.named(ws, name, {})
    package = Package(model.spec, ws.store.folder_of(model.pins), CPU)
    outputs = checking.probe(
        families.start(package), families.FAMILIES[model.spec.family].reads
    ).alone
    shard = vectors.encode_shard([fixed.quantize(output) for output in outputs])
    (checking.PROBES / f"{name}.arrow").write_bytes(shard)
