"""Store the built-in encoders' probe vectors. The probe pages beside them never change."""

from vdrfreeze.cli.progress import TerminalReporter
from vdrfreeze.encoders import checking, families
from vdrfreeze.encoders.base import Package
from vdrfreeze.formats import vectors
from vdrfreeze.retrieval import fixed
from vdrfreeze.workflows import packages
from vdrfreeze.workflows.workspace import Workspace

workspace = Workspace(TerminalReporter())
for name in ("ocr-minilm", "text-minilm"):
    model = packages.named(workspace, name)
    package = Package(model.spec, workspace.store.folder_of(model.pins), workspace.device)
    outputs = checking.probe(families.start(package), model.reads).alone
    shard = vectors.encode_shard([fixed.quantize(output) for output in outputs])
    (checking.PROBES / f"{name}.arrow").write_bytes(shard)
