"""Reads the catalog's families and suites."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.catalog.tree import ADVICE, parse
from vdrfreeze.formats.base import Settings, convert, read_toml
from vdrfreeze.formats.benchmark import Benchmark, Group, TaskSpec

FOLDER = Path(__file__).parent / "families"


class Suite(Settings, frozen=True):
    """A set of whole families that is scored under one protocol and averaged first by family."""

    title: str
    protocol: str
    members: list[str]
    without: list[str] = []


class ChosenTasks(NamedTuple):
    """A benchmark, and those of its tasks that a name selects."""

    benchmark: Benchmark
    tasks: list[TaskSpec]


@cache
def families() -> list[str]:
    """Return the sorted names of the catalog's benchmark families."""
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


@cache
def entries(family: str) -> dict[str, Benchmark]:
    """Return a family, and any copy of its data that a protocol needs, named FAMILY@PROTOCOL."""
    return parse(read_toml(FOLDER / f"{family}.toml"), family, {})


@cache
def suites() -> dict[str, Suite]:
    """Return the catalog's suites by name."""
    return convert(read_toml(FOLDER.parent / "suites.toml"), dict[str, Suite], "suites", ADVICE)


def suite_tasks(name: str) -> tuple[list[ChosenTasks], list[Group]]:
    """Return a suite's tasks, and its averages: one for each family, then one over them all."""
    suite = suites()[name]
    choices = []
    for member in suite.members:
        benchmark = entries(member)[member]
        kept = [t for t in benchmark.tasks if not any(is_within(t.name, n) for n in suite.without)]
        choices.append(ChosenTasks(benchmark, kept))
    parts = {choice.benchmark.name: [task.name for task in choice.tasks] for choice in choices}
    groups = [Group(f"{name}/{family}", [part], suite.protocol) for family, part in parts.items()]
    return choices, [*groups, Group(name, list(parts.values()), suite.protocol)]


def is_within(task: str, name: str) -> bool:
    """Return whether `task` is `name` or lies below it, ignoring case and "_" against "-"."""
    return f"{normalise(task)}/".startswith(f"{normalise(name)}/")


def normalise(name: str) -> str:
    """Return a name without the differences that a lookup ignores."""
    return name.lower().replace("_", "-").rstrip("/")
