"""Turns the arguments of `eval` into what is scored: each task and variant, under each protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import limits
from vdrfreeze.benchmarks import lock, protocol_task, resolve, variants, verdicts
from vdrfreeze.benchmarks.lock import LockOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import protocol, scenes
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Bench, Group, data_id
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import Reporter
from vdrfreeze.verifier import leakage, signed_result
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest

# Applies a file's rows to a task, given whether it is the only one. None: no row was the task's.
FileVariant = Callable[[Task, Pin, Path, bool], Task | None]


@dataclass(frozen=True)
class EvalOptions:
    """What to evaluate, whatever the system. The fields mirror the flags."""

    benches: Sequence[Bench]
    protocols: Sequence[str] = ()
    variants: Sequence[str] = ()
    corrections: Path | None = None
    verdicts: Path | None = None
    judge: str | None = None
    leakage: Path | None = None
    degrade: Sequence[str] = ()
    seed: int = 0
    dpi: int | None = None

    def __post_init__(self) -> None:
        limits.require_integer("seed", self.seed, 0, 2**32)
        if self.dpi is not None:
            limits.require_integer("dpi", self.dpi, 1, limits.DPI)


class PreparedTasks(NamedTuple):
    """The tasks to score: each original and then its variants, each under its protocols."""

    tasks: list[ProtocolTask]
    groups: list[Group]
    leakage: Audit | None  # from which the variant `unleaked` was made


def prepare_tasks(
    fetcher: Fetcher, options: EvalOptions, other_files: Sequence[FileRequest] = ()
) -> PreparedTasks:
    """Fetch and read the tasks, and make their variants. `other_files` are fetched with them."""
    store = fetcher.store
    changes = _changes(options)
    audit = leakage.read(signed_result.read(options.leakage)) if options.leakage else None
    given: list[tuple[Path | None, FileVariant]] = [
        (options.corrections, variants.corrected),
        (options.verdicts, partial(verdicts.judged, judge=options.judge)),
    ]
    from_files = [(path, store.add_file(path.name, path), apply) for path, apply in given if path]
    resolved, groups = resolve.select(options.benches, options.protocols, fetcher)
    resolve.require_retrieval(resolved)
    fetched = lock.fetch_tasks(fetcher, resolved, LockOptions(), other_files)

    tasks = []
    for named, as_read in zip(resolved, fetched.tasks, strict=True):
        original = at_dpi(as_read, options.dpi)
        forms: list[Task | None] = [original, *(change(original) for change in changes)]
        for _, pin, apply in from_files:
            forms.append(apply(original, pin, store.path_of(pin), len(resolved) == 1))
        if audit:
            forms.append(_unleaked(original, audit, fetcher.reporter))
        for form in filter(None, forms):
            tasks += [
                protocol_task.apply_protocol(protocol.named(name), form) for name in named.protocols
            ]
    for path, pin, _ in from_files:
        if not any([pin] in task.base.files.values() for task in tasks):
            raise BadInput(f"{path} has no row for any of these tasks", "Check its task column.")
    return PreparedTasks(tasks, groups, audit)


def at_dpi(task: Task, dpi: int | None) -> Task:
    """Return the task with this resolution in its render settings, if one is given."""
    if dpi is None:
        return task
    return replace(task, spec=replace(task.spec, render=replace(task.spec.render, dpi=dpi)))


def _changes(options: EvalOptions) -> list[Callable[[Task], Task]]:
    """Return the functions that make the variants of --variant and --degrade."""
    named = [variants.named(name) for name in dict.fromkeys(options.variants)]
    degradations = [one for text in options.degrade for one in scenes.parse(text, options.seed)]
    return named + [partial(variants.degraded, degradation=d) for d in dict.fromkeys(degradations)]


def _unleaked(task: Task, audit: Audit, reporter: Reporter) -> Task | None:
    """Return the task without the queries that leaked, or None if all did."""
    data = data_id(task.spec, task.files)
    audited = next((one for one in audit.tasks if one.data == data), None)
    if audited is None:
        raise BadInput(
            f"the leakage audit is not of {task.name}, with the files that it has now",
            "Run `vdrfreeze leakage scan` on it.",
            [f"the audit has {one.name}" for one in audit.tasks],
        )
    variant = variants.unleaked(task, audit.result_id, audited.leaked_queries)
    if not variant.queries:
        reporter.warn(f"every query of {task.name} leaked, so it has no score without them")
        return None
    return variant
