"""Store the built-in encoders' probe vectors. The probe pages beside them never change."""

from vdrfreeze.cli import options
from vdrfreeze.encoders import checking, families
from vdrfreeze.encoders.base import Package
from vdrfreeze.formats import vectors
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.retrieval import fixed
from vdrfreeze.runtime.graph import CPU

fetcher = options.fetcher(offline=False)
for name in ("ocr-minilm", "text-minilm", "dense-minilm"):
    model = find_package.named(fetcher, name)
    package = Package(model.spec, fetcher.store.folder_of(model.pins), CPU)
    outputs = checking.probe(families.start(package), model.reads).alone
    shard = vectors.encode_shard([fixed.quantize(output) for output in outputs])
    (checking.PROBES / f"{name}.arrow").write_bytes(shard)
