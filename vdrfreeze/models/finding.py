"""Finds a model of any kind: by what a user gave, or by a result's record of it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vdrfreeze.errors import Unavailable, VdrfreezeError
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.settings import Changes
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.models.base import Model, ModelFiles, require_use
from vdrfreeze.models.libraries.library_model import LibraryModel
from vdrfreeze.models.packages.package import PackageModel
from vdrfreeze.models.python_object import ObjectModel
from vdrfreeze.models.served.model import ServedModel
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

# By `SystemKind.model`. A name goes to the first that takes it, and a package takes any.
MODELS: dict[str, type[Model]] = {
    "object": ObjectModel,
    "served": ServedModel,
    "library": LibraryModel,
    "package": PackageModel,
}


def class_named(given: object) -> type[Model]:
    """Return the kind of model that --encoder or --rerank gave."""
    return next(kind for kind in MODELS.values() if kind.is_named_by(given))


def class_of(record: SystemRecord) -> type[Model] | None:
    """Return the kind of model that makes a system's vectors, if it has one."""
    return MODELS.get(record.traits.model or "")


def named(ws: Workspace, given: object, changes: Changes, reranks: bool | None = False) -> Model:
    """Return the model that a user gave: a cross-encoder if `reranks`, and for None either kind."""
    model = class_named(given).named(ws, given, changes, reranks)
    require_use(model.name, model.gives == "pair score", reranks)
    return model


def recorded(ws: Workspace, system: SystemRecord, copies: Sequence[Path]) -> Model:
    """Rebuild the model of a result's system. Raises Unavailable if that cannot be done."""
    kind = class_of(system.model)
    if kind is None:
        raise Unavailable("the result was imported, so it names no encoder")
    model = kind.recorded(ws, system.model, copies)
    require_use(model.name, model.gives == "pair score", system.model is not system)
    return model


def sourced_files(system: SystemRecord) -> list[SourcedPin]:
    """Return the files of a system's model, each with its source if that is known."""
    kind = class_of(system.model)
    return kind.sourced_files(system.model) if kind else []


def files_recorded(store: Store, system: SystemRecord) -> ModelFiles | None:
    """Return what a bundle carries of a system's model, if anything."""
    kind = class_of(system.model)
    return kind.files_recorded(store, system.model) if kind else None


def query_tokens(store: Store, system: SystemRecord, query: str, count: int) -> list[str]:
    """Spell a query's `count` tokens if the store has the tokenizer, and else number them."""
    kind = class_of(system)
    with suppress(VdrfreezeError):
        if kind and len(tokens := kind.query_tokens(store, system, query)) == count:
            return tokens
    return [f"token {number + 1}" for number in range(count)]
