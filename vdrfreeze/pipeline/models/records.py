"""Puts a reranker's model into its result's record, and finds the model in any record."""

from typing import Any

from vdrfreeze.formats.base import Record, convert
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.system import KindName, SystemRecord, system_id
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.snapshots import snapshot

RERANKINGS = ("rerank", "visual-rerank")


class _Reranker(Record, frozen=True):
    kind: KindName
    settings: dict[str, Any]


def reranker_settings(model: SystemRecord) -> dict[str, Any]:
    """Return what a reranking's settings say of its model. The files are the reranking's own."""
    return {"model": {"kind": model.kind, "settings": model.settings}}


def reranker_origin(model: SystemRecord) -> dict[str, Any]:
    """Return the origin of a reranking, which is its model's, with that model's name."""
    return model.origin | {"model": model.name}


def model_of(system: SystemRecord) -> SystemRecord:
    """Return the record of a reranking's model, or else the system's own."""
    if system.kind not in RERANKINGS:
        return system
    model = convert(system.settings.get("model"), _Reranker, "the reranker", "")
    name = str(system.origin.get("model", "reranker"))
    identity = system_id(model.settings, system.files)
    return SystemRecord(model.kind, name, identity, model.settings, system.files, system.origin)


def sourced_files(model: SystemRecord) -> list[SourcedPin]:
    """Return the files of a model of any kind, each with its source if that is known."""
    if model.traits.is_library:
        return snapshot.sourced_files(model)
    return find_package.sourced_files(model)
