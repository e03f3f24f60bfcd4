"""From the arguments to what is scored: each task and variant, under each of its protocols."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.benchmarks import protocol_task, variants, verdicts
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import protocol, scenes
from vdrfreeze.formats.benchmark import Group, data_id
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.task import Task
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.workflows import freezing, selection, signed
from vdrfreeze.workflows.leaks import audits
from vdrfreeze.workflows.planning import Pinning
from vdrfreeze.workflows.workspace import Workspace


@dataclass(frozen=True)
class Scope:
    benches: Sequence[str]
    protocols: Sequence[str] = ()
    variants: Sequence[str] = ()
    corrections: Path | None = None
    verdicts: Path | None = None
    judge: str | None = None
    leakage: Path | None = None
    degrade: Sequence[str] = ()
    seed: int = 0
    dpi: int | None = None
    locked: bool = False


class Trials(NamedTuple):
    by_task: list[list[ProtocolTask]]  # a task's views, in the order of the protocols
    groups: list[Group]

    @property
    def views(self) -> list[ProtocolTask]:
        return [view for of_task in self.by_task for view in of_task]


def prepare(workspace: Workspace, scope: Scope, also: Sequence[FileRequest] = ()) -> Trials:
    changes = [variants.named(name) for name in dict.fromkeys(scope.variants)]
    degradations = dict.fromkeys(
        d for text in scope.degrade for d in scenes.parse(text, scope.seed)
    )
    changes += [partial(variants.degraded, degradation=d) for d in degradations]
    audit = audits.read(signed.read(scope.leakage, None)) if scope.leakage else None
    of_files = {
        (path, workspace.store.take(path.name, path)): apply
        for path, apply in (
            (scope.corrections, variants.corrected),
            (scope.verdicts, partial(verdicts.judged, judge=scope.judge)),
        )
        if path
    }
    items, groups = selection.select(scope.benches, scope.protocols, workspace.reporter)
    selection.require_retrieval(items)
    tasks = freezing.freeze(workspace, items, Pinning(locked=scope.locked), also).tasks
    by_task = []
    for item, as_read in zip(items, tasks, strict=True):
        task = at_dpi(as_read, scope.dpi)
        forms = [task, *(change(task) for change in changes)]
        for (_, pin), apply in of_files.items():
            forms += filter(None, [apply(task, pin, workspace.store.path_of(pin), len(tasks) == 1)])
        forms += _unleaked(workspace, task, audit) if audit else []
        by_task += [
            [protocol_task.under(protocol.named(p), form) for p in item.protocols] for form in forms
        ]
    for path, pin in of_files:
        if not any([pin] in of_task[0].task.files.values() for of_task in by_task):
            raise BadInput(f"{path} has no row for any of these tasks", "Check its task column.")
    return Trials(by_task, groups)


def _unleaked(workspace: Workspace, task: Task, audit: Audit) -> list[Task]:
    audited = next((t for t in audit.tasks if t.data == data_id(task.spec, task.files)), None)
    if audited is None:
        raise BadInput(
            f"the leakage audit is not of {task.name}, with the files that it has now",
            "Run `vdrfreeze leakage scan` on it.",
            [f"the audit has {t.name}" for t in audit.tasks],
        )
    variant = variants.unleaked(task, audit.result_id, audited.leaked_queries)
    if not variant.queries:
        workspace.reporter.warn(f"every query of {task.name} leaked, so no score is without them")
    return [variant] if variant.queries else []


def at_dpi(task: Task, dpi: int | None) -> Task:
    if dpi is None:
        return task
    return replace(task, spec=replace(task.spec, render=replace(task.spec.render, dpi=dpi)))
