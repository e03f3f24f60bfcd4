"""What a BENCH argument means: a catalog name, a suite, a lockfile or a folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze import catalog, files
from vdrfreeze.benchmarks.layouts import labels, locate
from vdrfreeze.catalog import tree
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import lockfile, protocol
from vdrfreeze.formats.base import Source, read_toml
from vdrfreeze.formats.benchmark import Benchmark, Group, TaskSpec
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.progress import Reporter
from vdrfreeze.sources import folders

LOCKFILES = Path("lockfiles")


class Item(NamedTuple):
    """One task to work on."""

    spec: TaskSpec
    benchmark: Benchmark
    is_folder: bool = False
    pinned: LockedTask | None = None  # when a lockfile was named
    protocols: tuple[str, ...] = ()
    pinned_in: Path | None = None

    @property
    def lockfile(self) -> Path:
        return LOCKFILES / f"{files.safe_name(self.benchmark.name)}{lockfile.SUFFIX}"


class Selection(NamedTuple):
    items: list[Item]
    groups: list[Group]


def select(benches: Sequence[str], protocols: Sequence[str], reporter: Reporter) -> Selection:
    """Resolve the arguments. A protocol whose evaluator uses other pools brings those in."""
    asked = [protocol.named(name).name for name in dict.fromkeys(protocols)]
    items: dict[str, Item] = {}
    groups: list[Group] = []
    for bench in benches:
        named, suite_groups = _resolve(bench, reporter)
        groups += suite_groups
        default = suite_groups[0].protocol if suite_groups else None
        for item in named:
            for name in asked or [default or item.spec.protocol or protocol.STANDARD.name]:
                for chosen in _for_protocol(item, name):
                    items[chosen.spec.name] = _merged(items.get(chosen.spec.name), chosen, name)
    benchmarks = {item.benchmark.name: item.benchmark for item in items.values()}
    groups += [group for benchmark in benchmarks.values() for group in benchmark.groups]
    return Selection(list(items.values()), groups)


def require_retrieval(items: Sequence[Item]) -> None:
    if other := next((item.spec for item in items if item.spec.layout in labels.READERS), None):
        problem = f"{other.name} is a {other.layout} benchmark, with nothing to retrieve"
        raise BadInput(problem, "Score predictions with `vdrfreeze score --answers`.")


def read_lockfile(path: Path) -> lockfile.Lockfile:
    """Read a lockfile, in which a folder is relative to the lockfile itself."""
    locked = lockfile.read(path)
    tasks = [_moved(task, lambda folder: (path.parent / folder).resolve()) for task in locked.tasks]
    return replace(locked, tasks=tasks)


def write_lockfile(path: Path, locked: lockfile.Lockfile) -> None:
    base = path.parent.resolve()
    tasks = [_moved(t, lambda folder: Path(os.path.relpath(folder, base))) for t in locked.tasks]
    lockfile.write(path, replace(locked, tasks=tasks))


def with_sources(spec: TaskSpec, change: Callable[[Source], Source]) -> TaskSpec:
    sources = {role: change(source) for role, source in spec.sources.items()}
    return replace(spec, source=change(spec.source), sources=sources)


def _resolve(bench: str, reporter: Reporter) -> tuple[list[Item], list[Group]]:
    path = Path(bench).expanduser()
    if bench in catalog.suites():
        choices, groups = catalog.members(bench)
        return [item for choice in choices for item in _items(choice)], groups
    if not (bench.endswith("/") and path.is_dir()) and (choice := catalog.choose(bench)):
        if path.exists():
            reporter.note(f"{bench} is the catalog's benchmark; write ./{bench} for the folder")
        return _items(choice), []
    if not path.exists() and (named := LOCKFILES / f"{bench}{lockfile.SUFFIX}").is_file():
        path = named
    if path.name == "benchmark.toml" and path.is_file():
        path = path.parent
    if path.is_dir():
        benchmarks = _describe_folder(path)
        return [Item(spec, b, is_folder=True) for b in benchmarks for spec in b.tasks], []
    if path.is_file():
        locked = read_lockfile(path)
        if not locked.tasks:
            raise BadInput(f"{path} pins no task", "Delete it, and fetch again.")
        specs = [task.spec for task in locked.tasks]
        benchmark = Benchmark(locked.name, locked.name, specs, locked.groups)
        return [
            Item(task.spec, benchmark, pinned=task, pinned_in=path) for task in locked.tasks
        ], []
    raise BadInput(
        f"{bench} is not a catalog name, a lockfile or a folder",
        catalog.suggest(bench, [*catalog.families(), *catalog.suites()], "list"),
    )


def _describe_folder(given: Path) -> list[Benchmark]:
    folder = given.resolve()
    source = Source(folder=str(folder))
    description = given / "benchmark.toml"
    if not description.is_file():
        layout = locate.recognise(str(given), list(folders.listing(source, folder).entries))
        name = folder.name or "benchmark"
        return [Benchmark(name, name, [TaskSpec(name, layout, source)], [])]
    defaults = {"source": msgspec.to_builtins(source)}
    benchmarks = tree.parse(read_toml(description), description, defaults).values()
    if not any(benchmark.tasks for benchmark in benchmarks):
        raise BadInput(f"{description} describes no task", tree.ADVICE)
    return [
        replace(b, tasks=[_with_folders(t, lambda f: (folder / f).resolve()) for t in b.tasks])
        for b in benchmarks
    ]


def _items(choice: catalog.Choice) -> list[Item]:
    return [Item(spec, choice.benchmark) for spec in choice.tasks]


def _for_protocol(item: Item, name: str) -> Iterator[Item]:
    copy = catalog.copy_for(name, item.spec) if item.spec.source.hub else None
    yield from _items(copy) if copy and copy.tasks else [item]


def _merged(earlier: Item | None, item: Item, name: str) -> Item:
    if earlier and earlier.spec != item.spec:
        problem = f"two different benchmarks are named {item.spec.name}"
        raise BadInput(problem, "Rename one folder, or run them separately.")
    protocols = earlier.protocols if earlier else ()
    return item._replace(protocols=tuple(dict.fromkeys((*protocols, name))))


def _moved(task: LockedTask, move: Callable[[str], Path]) -> LockedTask:
    return replace(task, spec=_with_folders(task.spec, move))


def _with_folders(spec: TaskSpec, move: Callable[[str], Path]) -> TaskSpec:
    def change(source: Source) -> Source:
        return replace(source, folder=move(source.folder).as_posix()) if source.folder else source

    return with_sources(spec, change)
