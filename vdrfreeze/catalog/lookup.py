"""Finds a family, a task or a suite of the catalog by its name."""

import difflib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.catalog.tree import ADVICE, parse
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert, read_toml
from vdrfreeze.formats.benchmark import Benchmark, Group, TaskSpec

FOLDER = Path(__file__).parent / "families"


class Suite(Settings, frozen=True):
    """Whole families under one protocol, averaged first by family."""

    title: str
    protocol: str
    members: list[str]
    without: list[str] = []


class Choice(NamedTuple):
    """Some or all of a benchmark's tasks."""

    benchmark: Benchmark
    tasks: list[TaskSpec]


def families() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


@cache
def entries(family: str) -> dict[str, Benchmark]:
    """Return a family, and any copy of its data that a protocol needs, named FAMILY@PROTOCOL."""
    return parse(read_toml(FOLDER / f"{family}.toml"), family, {})


def suites() -> dict[str, Suite]:
    return convert(read_toml(FOLDER.parent / "suites.toml"), dict[str, Suite], "suites", ADVICE)


def choose(name: str) -> Choice | None:
    """Look up FAMILY or FAMILY/TASK, whatever its letter case. None means no such family."""
    entry = _plain(name).partition("/")[0]
    family = entry.partition("@")[0]
    if family not in families() or entry not in (benchmarks := entries(family)):
        return None
    benchmark = benchmarks[entry]
    tasks = [task for task in benchmark.tasks if is_within(task.name, name)]
    if not tasks:
        known = [task.name for task in benchmark.tasks] + [g.name for g in benchmark.groups]
        raise BadInput(f"{entry} has no task {name}", suggest(name, known, f"list {entry}"))
    return Choice(benchmark, tasks)


def copy_for(protocol: str, task: TaskSpec) -> Choice | None:
    """Return the pools on which a protocol's own evaluator scores this task, if they are others."""
    family, _, path = task.name.partition("/")
    copy = choose(f"{family}@{protocol}")
    if copy is None:
        return None
    name = f"{copy.benchmark.name}/{path}"
    tasks = [t for t in copy.tasks if is_within(t.name, name) or is_within(name, t.name)]
    return Choice(copy.benchmark, tasks)


def members(name: str) -> tuple[list[Choice], list[Group]]:
    """Return a suite's tasks, and the averages that it is known by."""
    suite = suites()[name]
    choices = []
    for member in suite.members:
        benchmark = entries(member)[member]
        kept = [t for t in benchmark.tasks if not any(is_within(t.name, n) for n in suite.without)]
        choices.append(Choice(benchmark, kept))
    parts = {choice.benchmark.name: [task.name for task in choice.tasks] for choice in choices}
    groups = [Group(f"{name}/{family}", [part], suite.protocol) for family, part in parts.items()]
    return choices, [*groups, Group(name, list(parts.values()), suite.protocol)]


def is_within(task: str, name: str) -> bool:
    return f"{_plain(task)}/".startswith(f"{_plain(name)}/")


def suggest(name: str, known: list[str], command: str) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"`vdrfreeze {command}` shows all."


def _plain(name: str) -> str:
    return name.lower().replace("_", "-").rstrip("/")
