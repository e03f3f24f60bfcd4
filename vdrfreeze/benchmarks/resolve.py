"""Resolves a BENCH argument, which is a name, a Hub data set, a lockfile or a folder, to tasks."""

import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze import files, paths
from vdrfreeze.benchmarks import hub_dataset
from vdrfreeze.benchmarks.layouts import labels, recognise
from vdrfreeze.catalog import lookup, search, tree
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import lockfile, protocol
from vdrfreeze.formats.base import Source, convert, read_toml
from vdrfreeze.formats.benchmark import Bench, Benchmark, Group, Layout, TaskSpec
from vdrfreeze.formats.json_files import pretty_json, says_format
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher

DESCRIPTION = "benchmark.toml"
# Settings that may stand alone in a benchmark.toml, for the one task that its folder holds
BARE_KEYS = (
    "first_page",
    "judge_by",
    "columns",
    "facets",
    "encoding",
    "languages",
    "files",
    "split",
    "render",
)
BARE_ADVICE = f"A file with no benchmark's table may set only {', '.join(BARE_KEYS)}. {tree.ADVICE}"


class ResolvedTask(NamedTuple):
    """One task that an argument names, before any of its files is fetched."""

    spec: TaskSpec
    benchmark: Benchmark
    is_folder: bool = False
    pinned: LockedTask | None = None  # if the argument was a lockfile
    protocols: tuple[str, ...] = ()
    pinned_in: Path | None = None  # that lockfile

    @property
    def lockfile(self) -> Path:
        """The lockfile that `fetch` writes for this task's benchmark."""
        return _lockfile_of(self.benchmark.name)


class Selection(NamedTuple):
    """Some tasks, and the groups of tasks that may be averaged."""

    tasks: list[ResolvedTask]
    groups: list[Group]


def select(
    benches: Sequence[Bench],
    protocols: Sequence[str],
    fetcher: Fetcher | None = None,
    update: bool = False,
    copy: Path | None = None,
) -> Selection:
    """Resolve the arguments to tasks, each with the protocols under which to score it.

    Where a protocol's own evaluator uses another copy of the data, that copy is selected for it.
    The `fetcher` reads the card of a `hub:` data set, with `update` and `copy` as `fetch` has them.
    """
    if not benches:
        raise BadInput("no benchmark is named", "Give a catalog name, a lockfile or a folder.")
    asked = [protocol.named(name).name for name in dict.fromkeys(protocols)]
    selected: dict[str, ResolvedTask] = {}
    groups: list[Group] = []
    for bench, settings in benches:
        if is_hub_dataset(bench):
            tasks, suite_groups = _hub_tasks(bench, fetcher, update, copy)
        else:
            tasks, suite_groups = _resolve(
                bench, settings, fetcher.reporter if fetcher else Reporter()
            )
        if settings and not all(task.is_folder for task in tasks):
            problem = f"{bench} is not a folder, so --column and the like cannot change its reading"
            raise BadInput(problem, "Name a folder, or put the settings in a benchmark.toml.")
        groups += suite_groups
        suite_protocol = suite_groups[0].protocol if suite_groups else None
        for task in tasks:
            for name in asked or [suite_protocol or task.spec.protocol or protocol.STANDARD.name]:
                for one in _copies_for_protocol(task, name):
                    selected[one.spec.name] = _with_protocol(selected.get(one.spec.name), one, name)
    benchmarks = {task.benchmark.name: task.benchmark for task in selected.values()}
    groups += [group for benchmark in benchmarks.values() for group in benchmark.groups]
    return Selection(list(selected.values()), groups)


def is_hub_dataset(bench: str) -> bool:
    """Say whether an argument names a Hub data set. A folder may also have such a name."""
    return bench.startswith(hub_dataset.PREFIX) and not Path(bench).exists()


def require_retrieval(tasks: Sequence[ResolvedTask]) -> None:
    """Raise BadInput for a task that has only labels, and so no pages to rank."""
    for spec in (task.spec for task in tasks):
        if spec.layout in labels.READERS:
            problem = f"{spec.name} is a {spec.layout} benchmark, with nothing to retrieve"
            raise BadInput(problem, "Score predictions with `vdrfreeze score --answers`.")


def describe_folder(given: Path, settings: Mapping[str, Any] | None = None) -> list[Benchmark]:
    """Return the benchmarks that a folder's benchmark.toml describes, or else that it holds.

    The `settings` are added to each task's own.
    """
    folder = given.resolve()
    source = Source(folder=str(folder))
    defaults = {"source": msgspec.to_builtins(source)}
    description = given / DESCRIPTION
    document = read_toml(description) if description.is_file() else None
    if document is None or _is_bare(document, description):
        name = folder.name or "benchmark"

        def spec_for(layout: Layout) -> TaskSpec:
            spec = TaskSpec(name, layout, source)
            if document:
                node = {"name": name, "layout": layout, **defaults, **document}
                spec = convert(node, TaskSpec, description, BARE_ADVICE)
            return with_settings(spec, settings or {})

        paths = list(folders.listing(source, folder).entries)
        layout = recognise.layout_of(str(given), paths, spec_for)
        return [Benchmark(name, name, [spec_for(layout)], [])]
    benchmarks = tree.parse(document, description, defaults).values()
    if not any(benchmark.tasks for benchmark in benchmarks):
        raise BadInput(f"{description} describes no task", tree.ADVICE)

    def absolute(spec: TaskSpec) -> TaskSpec:
        spec = with_settings(spec, settings or {})
        return _with_folders(spec, lambda relative: (folder / relative).resolve())

    return [replace(one, tasks=list(map(absolute, one.tasks))) for one in benchmarks]


def _is_bare(document: Mapping[str, Any], path: Path) -> bool:
    """Say whether a benchmark.toml has only settings, and no benchmark's table.

    Raises BadInput for a setting that needs such a table.
    """
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    for key in document:
        if key not in tables and key not in BARE_KEYS:
            raise BadInput(f"{path}: {key} is unknown, or needs a benchmark's table", BARE_ADVICE)
    # A benchmark may have a setting's name, such as [files].
    has_benchmark = any(table.keys() & {"layout", "tasks", "each"} for table in tables.values())
    return bool(document) and document.keys() <= set(BARE_KEYS) and not has_benchmark


def with_settings(spec: TaskSpec, settings: Mapping[str, Any]) -> TaskSpec:
    """Return the spec with these settings. A table is added to the spec's own."""
    merged = {
        key: getattr(spec, key) | value if isinstance(value, dict) else value
        for key, value in settings.items()
    }
    return replace(spec, **merged)


def read_lockfile(path: Path) -> Lockfile:
    """Read a lockfile, and make its folders absolute: they are stored relative to the file."""

    def absolute(folder: str) -> Path:
        base = Path.home() if folder.startswith("~/") else path.parent
        return (base / folder.removeprefix("~/")).resolve()

    return _with_task_folders(lockfile.read(path), absolute)


def write_lockfile(path: Path, locked: Lockfile) -> None:
    """Write a lockfile without credentials, and with its folders relative to the file.

    Where the way to a folder would spell out the home's name, it starts at ~ instead.
    """
    base = path.parent.resolve()
    home = Path.home().resolve()

    def relative(folder: str) -> Path:
        if Path(folder).is_relative_to(home) and not base.is_relative_to(home):
            return "~" / Path(folder).relative_to(home)
        return Path(os.path.relpath(folder, base))

    tasks = [
        replace(task, spec=task.spec.with_all_sources(Source.without_credentials))
        for task in _with_task_folders(locked, relative).tasks
    ]
    files.write(path, pretty_json(replace(locked, tasks=tasks)))


def _resolve(bench: str, settings: Mapping[str, Any], reporter: Reporter) -> Selection:
    """Resolve one argument. Only a suite gives groups here: the others' are their benchmark's."""
    path = Path(bench).expanduser()
    if bench in lookup.suites():
        choices, groups = lookup.suite_tasks(bench)
        return Selection([task for choice in choices for task in _tasks(choice)], groups)
    means_folder = bench.endswith("/") and path.is_dir()
    if not means_folder and (choice := search.choose(bench)):
        if path.exists():
            reporter.note(f"{bench} is the catalog's benchmark; write ./{bench} for the folder")
        return Selection(_tasks(choice), [])

    named_lockfile = paths.LOCKFILES / f"{bench}{lockfile.SUFFIX}"
    if not path.exists() and named_lockfile.is_file():
        path = named_lockfile
    if path.name == DESCRIPTION and path.is_file():
        path = path.parent
    if path.is_dir():
        benchmarks = describe_folder(path, settings)
        tasks = [ResolvedTask(spec, b, is_folder=True) for b in benchmarks for spec in b.tasks]
        return Selection(tasks, [])
    if path.is_file():
        _refuse_other_file(path)
        return Selection(_locked_tasks(path), [])
    raise BadInput(
        f"{bench} is not a catalog name, a lockfile or a folder", _advice_if_absent(bench, path)
    )


def _refuse_other_file(path: Path) -> None:
    """Raise BadInput for a file that was plainly never a lockfile, such as a questions.csv."""
    if path.suffix == ".json" or says_format(path, "vdrfreeze-lockfile"):
        return
    advice = f"Give the folder that holds the documents and the questions, such as {path.parent}/."
    if path.suffix == ".toml":
        advice = "If it is an experiment, give it to `vdrfreeze run`."
    raise BadInput(f"{path} is not a lockfile or a folder", advice)


def _advice_if_absent(bench: str, path: Path) -> str:
    """Suggest the nearest name in the catalog, or among the path's neighbours."""
    known = [*lookup.families(), *lookup.suites()]
    with suppress(OSError):
        neighbours = [one.name for one in path.parent.iterdir()]
        close = difflib.get_close_matches(path.name, neighbours, n=1, cutoff=0.8)
        if close and not difflib.get_close_matches(bench, known, cutoff=0.8):
            return f"Did you mean {path.parent}/{close[0]}?"
    return f"Check the path, or the name in the catalog. {search.suggest(bench, known, 'list')}"


def _hub_tasks(bench: str, fetcher: Fetcher | None, update: bool, copy: Path | None) -> Selection:
    name = hub_dataset.parse(bench)
    path = _lockfile_of(name.benchmark)
    locked = read_lockfile(path) if path.exists() else None
    return Selection(_tasks(hub_dataset.choose(name, locked, fetcher, update, copy)), [])


def _lockfile_of(benchmark: str) -> Path:
    return paths.LOCKFILES / f"{files.safe_name(benchmark)}{lockfile.SUFFIX}"


def _locked_tasks(path: Path) -> list[ResolvedTask]:
    locked = read_lockfile(path)
    if not locked.tasks:
        raise BadInput(f"{path} pins no task", "Delete it, and fetch again.")
    specs = [task.spec for task in locked.tasks]
    benchmark = Benchmark(locked.name, locked.name, specs, locked.groups)
    return [ResolvedTask(t.spec, benchmark, pinned=t, pinned_in=path) for t in locked.tasks]


def _tasks(choice: lookup.ChosenTasks) -> list[ResolvedTask]:
    return [ResolvedTask(spec, choice.benchmark) for spec in choice.tasks]


def _copies_for_protocol(task: ResolvedTask, protocol_name: str) -> list[ResolvedTask]:
    copy = search.copy_for(protocol_name, task.spec) if task.spec.source.hub else None
    return _tasks(copy) if copy and copy.tasks else [task]


def _with_protocol(earlier: ResolvedTask | None, task: ResolvedTask, name: str) -> ResolvedTask:
    """Add a protocol to those that an `earlier` argument gave the task of the same name."""
    if earlier and earlier.spec != task.spec:
        problem = f"two different benchmarks are named {task.spec.name}"
        raise BadInput(problem, "Rename one folder, or run them separately.")
    protocols = earlier.protocols if earlier else ()
    return task._replace(protocols=tuple(dict.fromkeys((*protocols, name))))


def _with_task_folders(locked: Lockfile, move: Callable[[str], Path]) -> Lockfile:
    tasks = [replace(task, spec=_with_folders(task.spec, move)) for task in locked.tasks]
    return replace(locked, tasks=tasks)


def _with_folders(spec: TaskSpec, move: Callable[[str], Path]) -> TaskSpec:
    def change(source: Source) -> Source:
        return replace(source, folder=move(source.folder).as_posix()) if source.folder else source

    return spec.with_all_sources(change)
