"""From the arguments to what is scored: each task and variant, under each of its protocols."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import files, limits
from vdrfreeze.benchmarks import variants, views
from vdrfreeze.benchmarks.views import View
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import protocol
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Group
from vdrfreeze.formats.task import Task
from vdrfreeze.sources.listing import Wanted
from vdrfreeze.workflows import freezing, selection
from vdrfreeze.workflows.planning import Pinning
from vdrfreeze.workflows.workspace import Workspace


@dataclass(frozen=True)
class Scope:
    benches: Sequence[str]
    protocols: Sequence[str] = ()
    variants: Sequence[str] = ()
    corrections: Path | None = None
    dpi: int | None = None
    locked: bool = False


class Trials(NamedTuple):
    by_task: list[list[View]]  # a task's views, in the order of the protocols
    groups: list[Group]

    @property
    def views(self) -> list[View]:
        return [view for of_task in self.by_task for view in of_task]


def prepare(workspace: Workspace, scope: Scope, also: Sequence[Wanted] = ()) -> Trials:
    changes = [variants.named(name) for name in dict.fromkeys(scope.variants)]
    corrections = _pin(workspace, scope.corrections) if scope.corrections else None
    items, groups = selection.select(scope.benches, scope.protocols, workspace.reporter)
    tasks = freezing.freeze(workspace, items, Pinning(locked=scope.locked), also).tasks
    by_task = []
    for item, as_read in zip(items, tasks, strict=True):
        task = at_dpi(as_read, scope.dpi)
        forms = [task, *(change(task) for change in changes)]
        if corrections:
            path = workspace.store.path_of(corrections)
            forms += filter(None, [variants.corrected(task, corrections, path, len(tasks) == 1)])
        by_task += [
            [views.under(protocol.named(p), form) for p in item.protocols] for form in forms
        ]
    if corrections and not any("corrections" in of_task[0].task.files for of_task in by_task):
        raise BadInput(
            f"{scope.corrections} corrects none of these tasks", "Check its task column."
        )
    return Trials(by_task, groups)


def at_dpi(task: Task, dpi: int | None) -> Task:
    if dpi is None:
        return task
    return replace(task, spec=replace(task.spec, render=replace(task.spec.render, dpi=dpi)))


def _pin(workspace: Workspace, path: Path) -> Pin:
    data = files.read(path, limits.TABLE_BYTES)
    return Pin(path.name, workspace.store.blobs.put([data]), len(data))
