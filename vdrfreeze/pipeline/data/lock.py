"""Fetches a benchmark's files, reads its tasks, and pins them in a lockfile."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from msgspec.structs import replace

from vdrfreeze.benchmarks import layouts
from vdrfreeze.benchmarks.layouts import judgments
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import READING, Benchmark
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.formats.revisions import Correction
from vdrfreeze.formats.task import Task
from vdrfreeze.pipeline.data import leftovers, sensitive
from vdrfreeze.pipeline.data.plan import LockOptions, Plan, Planner
from vdrfreeze.pipeline.data.resolve import ResolvedTask, read_lockfile, write_lockfile
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.sources.fetcher import Fetcher, WrongContent
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.home import Store

LOCKED_SETTINGS = ("layout", "where", "facets", "render", *READING)
UNCHANGED = "The lockfile is unchanged. If the difference is meant, fetch --update accepts it."
FETCH_ANEW = "The lockfile is unchanged. To pin anew, name the benchmark or its folder instead."


class Fetched(NamedTuple):
    """The tasks that were read, in the order given, and the lockfiles of their benchmarks."""

    tasks: list[Task]
    lockfiles: list[Path]


def fetch_tasks(
    fetcher: Fetcher,
    resolved: Sequence[ResolvedTask],
    options: LockOptions,
    other_files: Sequence[FileRequest] = (),
    review: bool = False,
) -> Fetched:
    """Fetch and read tasks. Those that are pinned must match their lockfile; the rest get one.

    A folder is held to its lockfile only with --locked or `options.pin_folders`, and gets
    one only with the latter. `other_files` are fetched with the rest, so that one message names
    all that is missing. With `review`, queries also carry their answers.
    """
    store = fetcher.store
    planner = Planner(fetcher, resolved, options)
    plans = [planner.plan(task) for task in resolved]
    pins = _fetch_files(fetcher, planner, plans, other_files)

    tasks = []
    if fetcher.locked:
        _require_pinned_folders(planner, resolved, fetcher.reporter)
    unpinned: dict[Path, list[tuple[ResolvedTask, LockedTask]]] = defaultdict(list)
    shown_total = len(plans) if len(plans) > 1 else 0
    with fetcher.reporter.stage("Reading", shown_total, "task") as advance:
        for (named, spec, files, pinned), unread in zip(
            plans, planner.leftovers(plans), strict=True
        ):
            by_role = {role: [pins[file] for file in listed] for role, listed in files.items()}
            try:
                task = layouts.read(spec, by_role, store.path_of, review)
            except BadInput as error:
                raise leftovers.explain(error, unread) from error
            _warn(task, fetcher.reporter)
            tasks.append(replace(task, findings=task.findings + unread))
            as_read = LockedTask(spec, by_role, task.counts, unread)
            if named.is_folder and (options.pin_folders or fetcher.locked):
                pinned = planner.locked_tasks(named).get(spec.name)
            if pinned:
                settings = LOCKED_SETTINGS if fetcher.locked else READING
                advice = FETCH_ANEW if named.pinned else UNCHANGED
                _require_same(pinned, as_read, settings, task.concerned, advice)
            elif options.pin_folders or not named.is_folder:
                unpinned[named.lockfile].append((named, as_read))
            advance(1)

    sensitive.remember(store, tasks)
    for path, additions in unpinned.items() if fetcher.writes_pins else ():
        _add_to_lockfile(store, path, additions[0][0].benchmark, [task for _, task in additions])
        fetcher.reporter.note(f"pinned {counted(len(additions), 'task')} in {path}")
    for path in {task.pinned_in or task.lockfile for task in resolved if not task.is_folder}:
        store.keep(path)
    lockfiles = [
        task.lockfile
        for task in resolved
        if not task.pinned and (options.pin_folders or not task.is_folder)
    ]
    return Fetched(tasks, list(dict.fromkeys(lockfiles)))


def _fetch_files(
    fetcher: Fetcher, planner: Planner, plans: Sequence[Plan], other_files: Sequence[FileRequest]
) -> dict[FileRequest, Pin]:
    """Fetch every file. For one with other content, advise --update only if that would take it."""
    requests = [file for plan in plans for role in plan.files.values() for file in role]
    try:
        return fetcher.fetch([*requests, *other_files])
    except WrongContent as wrong:
        if any(planner.update_would_accept(plan, wrong) for plan in plans):
            raise CheckFailed(wrong.problem, UNCHANGED, wrong.evidence) from wrong
        raise


def _warn(task: Task, reporter: Reporter) -> None:
    """Show at once, before any long work, the findings that may make every score wrong."""
    for finding in task.findings:
        if finding.kind in judgments.WARNINGS:
            reporter.warn(f"{task.name}: {finding.message}: {finding.count:,}")


def _require_pinned_folders(
    planner: Planner, resolved: Sequence[ResolvedTask], reporter: Reporter
) -> None:
    """For --locked: a folder must have just its lockfile's tasks, and is warned of without one."""
    for path, folder in {task.lockfile: task for task in resolved if task.is_folder}.items():
        pinned = planner.locked_tasks(folder).keys()
        described = {spec.name for spec in folder.benchmark.tasks}
        name = folder.benchmark.name
        if not pinned:
            reporter.warn(f"{name} was never pinned, so --locked cannot check it; `fetch` pins it")
        elif pinned != described:
            differences = [f"{task} is pinned, and gone" for task in sorted(pinned - described)]
            differences += [f"{task} is not pinned" for task in sorted(described - pinned)]
            raise CheckFailed(f"{name} differs from its lockfile {path}", UNCHANGED, differences)


def _require_same(
    pinned: LockedTask,
    as_read: LockedTask,
    settings: Sequence[str],
    concerned: Sequence[Correction],
    advice: str,
) -> None:
    """Raise CheckFailed if a task differs in its files, its counts or one of these settings."""
    before, now = _hashes(pinned), _hashes(as_read)
    differences = [
        f"{path}: pinned {before.get(path, 'nothing')}, found {now.get(path, 'nothing')}"
        for path in sorted(before | now)
        if before.get(path) != now.get(path)
    ]
    if pinned.counts != as_read.counts:
        if concerned and not differences:
            fixes = "; ".join(map(revisions.lacked_by(1).__getitem__, concerned))
            differences.append(f"the files are as pinned, but the reader was corrected: it {fixes}")
        differences += [f"pinned {pinned.counts}", f"read   {as_read.counts}"]
    for setting in settings:
        if getattr(pinned.spec, setting) != getattr(as_read.spec, setting):
            differences.append(f"its setting `{setting}` has changed")
    if differences:
        raise CheckFailed(f"{as_read.spec.name} differs from its lockfile", advice, differences)


def _hashes(task: LockedTask) -> dict[str, str]:
    return {pin.path: f"sha256:{pin.sha256}" for pins in task.files.values() for pin in pins}


def _add_to_lockfile(
    store: Store, path: Path, benchmark: Benchmark, additions: Sequence[LockedTask]
) -> None:
    """Merge tasks into a lockfile, in the benchmark's order. Other processes may be adding too."""
    with FileLock(store.partial_path(repr(path.resolve())).with_suffix(".lock")):
        earlier = read_lockfile(path).tasks if path.exists() else []
        tasks = {task.spec.name: task for task in (*earlier, *additions)}
        order = {spec.name: number for number, spec in enumerate(benchmark.tasks)}
        ordered = sorted(tasks.values(), key=lambda task: order.get(task.spec.name, len(order)))
        write_lockfile(path, Lockfile(name=benchmark.name, tasks=ordered, groups=benchmark.groups))
    store.keep(path)
