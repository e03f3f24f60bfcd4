"""Makes the system that a manifest describes, from files that are in the store."""

from collections.abc import Sequence
from pathlib import Path

from vdrfreeze import digests
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.metrics.fusion import Fusion
from vdrfreeze.metrics.reranking import Reranking
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.from_text import source_for
from vdrfreeze.pipeline.embed.precomputed import PrecomputedSource
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.models import library_model, pairs, records
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.store.home import Store
from vdrfreeze.systems import bm25
from vdrfreeze.systems.base import System
from vdrfreeze.systems.fusion import FusedSystems
from vdrfreeze.systems.late_interaction import LateInteraction
from vdrfreeze.systems.rerank import Reranker
from vdrfreeze.systems.run_file import RunFile


def require_repeatable(record: SystemRecord, copies: Sequence[Path]) -> None:
    """Raise Unavailable for a caller's own object, and for an import whose files are not found."""
    traits = record.traits
    if traits.is_imported and not traits.is_derived:
        _imported_from(record, copies)
    elif traits.has_vectors and not (traits.is_package or traits.is_library):
        problem = f"the encoder {record.name} was a Python object, which a manifest cannot hold"
        raise Unavailable(problem, "Give it to vdrfreeze.evaluate, with an empty VDRFREEZE_HOME.")


def recorded(
    store: Store, executor: Executor, manifest: Manifest, copies: Sequence[Path]
) -> System:
    """Return a result's system, with its indexes and its source of text."""
    record = manifest.system
    scores = [score for task in manifest.tasks for score in task.results]
    indexes = list(dict.fromkeys(score.index for score in scores))
    text = scores[0].text.mode if scores[0].text else None
    match record.kind:
        case "imported-run":
            has_chunks = any(f.kind == "merged-chunks" for t in manifest.tasks for f in t.findings)
            return RunFile(_imported_from(record, copies), has_chunks)
        case "imported-vectors":
            source = PrecomputedSource(store, executor, _imported_from(record, copies))
            return LateInteraction(store, executor, source, indexes)
        case "bm25":
            stage = TextStage(store, executor, text)
            return bm25.Bm25(executor, stage, bm25.recorded_settings(record))
        case "fusion":
            return FusedSystems(convert(record.settings, Fusion, "the fusion", ""))

    described = records.model_of(record)
    model: pairs.CrossEncoder
    if described.traits.is_library:
        model = library_model.recorded(store, executor, described)
    else:
        model = find_package.recorded(store, described)
    if record.traits.is_derived:
        rule = convert(record.settings, Reranking, "the reranking", "")
        return Reranker(store, executor, pairs.require_cross_encoder(model), rule, text)
    return LateInteraction(store, executor, source_for(store, executor, model, text), indexes)


def _imported_from(record: SystemRecord, copies: Sequence[Path]) -> Path:
    """Find the file or folder that was imported, by its hashes: in a copy, or here by its name."""
    name = Path(record.name).name
    for place in (*copies, *(copy / name for copy in copies), Path(name), Path()):
        paths = [place / pin.path for pin in record.files]
        found = [digests.of_file(path) if path.is_file() else None for path in paths]
        if found and found == [pin.sha256 for pin in record.files]:
            is_lone_run = record.kind == "imported-run" and paths[0].name == name
            return paths[0] if is_lone_run else place
    raise Unavailable(
        f"{record.name} was imported, and its files as they were signed are not here",
        "Name the folder that holds them with --from DIR.",
        [f"{pin.path} (sha256:{pin.sha256})" for pin in record.files],
    )
