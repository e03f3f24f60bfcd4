"""Finds the tasks that a user's name for them selects, and suggests a name where it is unknown."""

import difflib

from vdrfreeze.catalog.lookup import ChosenTasks, entries, families, is_within, normalise
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import TaskSpec


def choose(name: str) -> ChosenTasks | None:
    """Look up FAMILY or FAMILY/TASK. An unknown family gives None; an unknown task, BadInput."""
    entry = normalise(name).partition("/")[0]
    family = entry.partition("@")[0]
    if family not in families() or entry not in entries(family):
        return None
    benchmark = entries(family)[entry]
    tasks = [task for task in benchmark.tasks if is_within(task.name, name)]
    if not tasks:
        known = [task.name for task in benchmark.tasks] + [group.name for group in benchmark.groups]
        raise BadInput(f"{entry} has no task {name}", suggest(name, known, f"list {entry}"))
    return ChosenTasks(benchmark, tasks)


def copy_for(protocol: str, task: TaskSpec) -> ChosenTasks | None:
    """Return the copy of a task's data that a protocol's own evaluator uses, if it has one."""
    family, _, path = task.name.partition("/")
    copy = choose(f"{family}@{protocol}")
    if copy is None:
        return None
    name = f"{copy.benchmark.name}/{path}"
    tasks = [t for t in copy.tasks if is_within(t.name, name) or is_within(name, t.name)]
    return ChosenTasks(copy.benchmark, tasks)


def suggest(name: str, known: list[str], command: str) -> str:
    """Return advice for an unknown name: the closest known one, and the command that lists all."""
    advice = f"`vdrfreeze {command}` shows all."
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]}? {advice}" if close else advice
