"""The table of systems, through which a spec or a result finds its class."""

from collections.abc import Sequence
from pathlib import Path

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.models import finding
from vdrfreeze.models.encoding import EncoderSource
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.retrieval import serving
from vdrfreeze.systems.base import Answer, System, recorded_text
from vdrfreeze.systems.bm25 import Bm25
from vdrfreeze.systems.fusion import FusedSystems
from vdrfreeze.systems.late_interaction import LateInteraction
from vdrfreeze.systems.rerank import Reranker
from vdrfreeze.systems.run_file import RunFile
from vdrfreeze.systems.service import LiveService
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace.workspace import Workspace

# A spec goes to the first that takes it, and the last takes any encoder.
SYSTEMS: list[type[System]] = [Bm25, FusedSystems, Reranker, RunFile, LiveService, LateInteraction]


def class_named(spec: SystemSpec) -> type[System]:
    """Return the kind of system that a spec describes."""
    return next(kind for kind in SYSTEMS if kind.is_named_by(spec))


def class_of(record: SystemRecord) -> type[System]:
    """Return the kind of system that a result names. Whatever has vectors ranks by MaxSim."""
    return next((kind for kind in SYSTEMS if record.kind in kind.kinds), LateInteraction)


def from_spec(ws: Workspace, spec: SystemSpec) -> System:
    """Make the system that a spec describes."""
    return class_named(spec).from_spec(ws, spec)


def from_result(ws: Workspace, result: Result, copies: Sequence[Path]) -> System:
    """Make a result's system again. Raises Unavailable if its files or its object are not here."""
    return class_of(result.manifest.system).from_result(ws, result, copies)


def with_object(ws: Workspace, result: Result, copies: Sequence[Path], given: object) -> System:
    """Do as `from_result`, with the Python object that made the result, if it was one."""
    record = result.manifest.system
    if given is None or record.traits.model != "object":
        return from_result(ws, result, copies)
    model = finding.named(ws, given, {})
    if model.record().id != record.id:
        raise CheckFailed(
            f"this {model.name} is not the one that made {result.path}", "Give that one."
        )
    source = EncoderSource(ws, model, recorded_text(ws, result, copies))
    return LateInteraction(ws, source, result.indexes)


def ask(ws: Workspace, scored: Scored, task: ProtocolTask, copies: Sequence[Path]) -> Answer:
    """Answer a task's only query from one of a result's scores, and from its parents'."""
    traits = scored.result.manifest.system.traits
    if traits.model == "object" or (traits.is_imported and not traits.is_derived):
        return _as_signed(scored, task)
    parents = [ask(ws, source, task, copies) for source in scored.sources()]
    return from_result(ws, scored.result, copies).ask(task, parents, scored)


def _as_signed(scored: Scored, task: ProtocolTask) -> Answer:
    """Answer for a system that cannot be run here, if the query is one of its benchmark's."""
    (asked,) = task.queries
    known = {query.id for query in task.base.queries if query.text == asked.text}
    ranking = next((one for one in scored.rankings() if one.query in known), None)
    if ranking is None:
        kind = scored.result.manifest.system.description
        raise BadInput(
            f"{scored.result.path} is from {kind}, and cannot encode a query",
            "Give the text of one of its own queries, or search the documents' folder with "
            "--encoder MODEL.",
        )
    score = scored.score
    scale = serving.score_scale(index.parse(score.index)[0]) if score.has_vectors else 1
    return Answer(Ranking(ranking.pages, asked.id, ranking.scores), scale)
