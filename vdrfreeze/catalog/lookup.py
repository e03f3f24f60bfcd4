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
    """A set of whole families that is scored under one protocol and averaged first by family."""

    title: str
    protocol: str
    members: list[str]
    without: list[str] = []


class Choice(NamedTuple):
    """A benchmark, and those of its tasks that a name selects."""

    benchmark: Benchmark
    tasks: list[TaskSpec]


def families() -> list[str]:
    """Return the sorted names of the catalog's benchmark families."""
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


@cache
def entries(family: str) -> dict[str, Benchmark]:
    """Return a family, and any copy of its data that a protocol needs, named FAMILY@PROTOCOL."""
    return parse(read_toml(FOLDER / f"{family}.toml"), family, {})


def suites() -> dict[str, Suite]:
    """Return the catalog's suites by name."""
    return convert(read_toml(FOLDER.parent / "suites.toml"), dict[str, Suite], "suites", ADVICE)


def choose(name: str) -> Choice | None:
    """Look up FAMILY or FAMILY/TASK. An unknown family gives None; an unknown task, BadInput."""
    entry = _normalise(name).partition("/")[0]
    family = entry.partition("@")[0]
    if family not in families() or entry not in entries(family):
        return None
    benchmark = entries(family)[entry]
    tasks = [task for task in benchmark.tasks if is_within(task.name, name)]
    if not tasks:
        known = [task.name for task in benchmark.tasks] + [group.name for group in benchmark.groups]
        raise BadInput(f"{entry} has no task {name}", suggest(name, known, f"list {entry}"))
    return Choice(benchmark, tasks)


def copy_for(protocol: str, task: TaskSpec) -> Choice | None:
    """Return the copy of a task's data that a protocol's own evaluator uses, if it has one."""
    family, _, path = task.name.partition("/")
    copy = choose(f"{family}@{protocol}")
    if copy is None:
        return None
    name = f"{copy.benchmark.name}/{path}"
    tasks = [t for t in copy.tasks if is_within(t.name, name) or is_within(name, t.name)]
    return Choice(copy.benchmark, tasks)


def suite_tasks(name: str) -> tuple[list[Choice], list[Group]]:
    """Return a suite's tasks, and its averages: one for each family, then one over them all."""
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
    """Return whether `task` is `name` or lies below it, ignoring case and "_" against "-"."""
    return f"{_normalise(task)}/".startswith(f"{_normalise(name)}/")


def suggest(name: str, known: list[str], command: str) -> str:
    """Return advice for an unknown name: the closest known one, and the command that lists all."""
    advice = f"`vdrfreeze {command}` shows all."
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]}? {advice}" if close else advice


def _normalise(name: str) -> str:
    return name.lower().replace("_", "-").rstrip("/")
