"""Fetch a benchmark, read it, and pin it in a lockfile."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks import layouts
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import counted
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.workflows.planning import Pinning, Planner
from vdrfreeze.workflows.selection import Item, read_lockfile, write_lockfile
from vdrfreeze.workflows.workspace import Workspace


class Frozen(NamedTuple):
    tasks: list[Task]  # one for each item, in order
    lockfiles: list[Path]


class NeededFile(Record, frozen=True):
    source: str
    revision: str | None
    path: str
    size: int | None
    license: str | None
    stored: bool


def freeze(
    workspace: Workspace,
    items: Sequence[Item],
    pinning: Pinning,
    also: Sequence[FileRequest] = (),
    review: bool = False,
) -> Frozen:
    """Files in `also` are fetched with the rest, so that one message names all that is missing."""
    planner = Planner(workspace, items, pinning)
    plans = [planner.plan(item) for item in items]
    needed = [wanted for plan in plans for role in plan.wanted.values() for wanted in role]
    pins = workspace.fetcher.fetch([*needed, *also])
    tasks = []
    new: dict[Path, list[tuple[Item, LockedTask]]] = defaultdict(list)
    with workspace.reporter.stage(
        "Reading", len(plans) if len(plans) > 1 else 0, "task"
    ) as advance:
        for item, spec, wanted, pinned in plans:
            by_role = {role: [pins[file] for file in files] for role, files in wanted.items()}
            tasks.append(layouts.read(spec, by_role, workspace.store.path_of, review))
            frozen = LockedTask(spec, by_role, tasks[-1].counts)
            if item.is_folder and pinning.folders:
                pinned = planner.locked(item).get(spec.name)
            if pinned:
                _require_same(pinned, frozen)
            elif pinning.folders or not item.is_folder:
                new[item.lockfile].append((item, frozen))
            advance(1)
    for path, additions in new.items():
        _add_to_lockfile(workspace, path, additions)
    for path in {item.pinned_in or item.lockfile for item in items if not item.is_folder}:
        workspace.store.keep(path)
    written = (i.lockfile for i in items if not i.pinned and (pinning.folders or not i.is_folder))
    return Frozen(tasks, list(dict.fromkeys(written)))


def needed_files(workspace: Workspace, items: Sequence[Item], pinning: Pinning) -> list[NeededFile]:
    """Say what `freeze` would fetch. Only listings and cards are read."""
    planner = Planner(workspace, items, pinning)
    licenses = {
        wanted: plan.spec.license
        for plan in map(planner.plan, items)
        for role in plan.wanted.values()
        for wanted in role
    }
    return [
        NeededFile(
            str(wanted.source),
            wanted.source.revision,
            wanted.entry.path,
            wanted.entry.size,
            license,
            workspace.fetcher.stored(wanted) is not None,
        )
        for wanted, license in licenses.items()
    ]


def _require_same(pinned: LockedTask, read: LockedTask) -> None:
    before, now = (
        {pin.path: f"sha256:{pin.sha256}" for pins in task.files.values() for pin in pins}
        for task in (pinned, read)
    )
    differences = [
        f"{path}: pinned {before.get(path, 'nothing')}, found {now.get(path, 'nothing')}"
        for path in sorted(before | now)
        if before.get(path) != now.get(path)
    ]
    if pinned.counts != read.counts:
        differences += [f"pinned {pinned.counts}", f"read   {read.counts}"]
    if differences:
        raise CheckFailed(
            f"{read.spec.name} differs from its lockfile",
            "The lockfile is unchanged. If the difference is meant, fetch --update accepts it.",
            differences,
        )


def _add_to_lockfile(
    workspace: Workspace, path: Path, additions: Sequence[tuple[Item, LockedTask]]
) -> None:
    from filelock import FileLock

    benchmark = additions[0][0].benchmark
    with FileLock(workspace.store.partial(repr(path.resolve())).with_suffix(".lock")):
        earlier = read_lockfile(path).tasks if path.exists() else []
        tasks = {task.spec.name: task for task in (*earlier, *(task for _, task in additions))}
        order = {spec.name: place for place, spec in enumerate(benchmark.tasks)}
        ordered = sorted(tasks.values(), key=lambda task: order.get(task.spec.name, len(order)))
        write_lockfile(path, Lockfile(name=benchmark.name, tasks=ordered, groups=benchmark.groups))
    workspace.store.keep(path)
    workspace.reporter.note(f"pinned {counted(len(additions), 'task')} in {path}")
