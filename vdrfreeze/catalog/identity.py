"""Tells the catalog's own tasks from others that only bear one of its names."""

from typing import Protocol

from msgspec.structs import replace

from vdrfreeze.catalog import lookup
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Group, TaskSpec

BORROWED = "not the catalog's"
MODEL_LABELLED = "model-labelled"


class PinnedTask(Protocol):
    """A task with its files: as read, in a lockfile, or in a result."""

    @property
    def spec(self) -> TaskSpec: ...

    @property
    def files(self) -> dict[str, list[Pin]]: ...


def entry_for(task: PinnedTask) -> TaskSpec | None:
    """Return the catalog's entry with the task's name, if the task has its source and settings.

    Any revision counts. The catalog knows few hashes, and only a lockfile pins the other files.
    """
    entry = specs(task.spec.name).get(task.spec.name)
    if entry is None or _reading(entry) != _reading(task.spec):
        return None
    pins = (pin for role in task.files.values() for pin in role)
    return entry if all(entry.sha256.get(p.path, p.sha256) == p.sha256 for p in pins) else None


def is_catalog_name(name: str) -> bool:
    """Say whether a name is, or lies below, one of the catalog's families or suites."""
    return _family(name) in (*lookup.families(), *lookup.suites())


def borrows_name(task: PinnedTask) -> bool:
    """Say whether a task bears a catalog name without being the catalog's task."""
    return is_catalog_name(task.spec.name) and entry_for(task) is None


def shown_name(name: str, *tasks: PinnedTask) -> str:
    """Return the name to show for a task or an average, marked if borrowed or model-labelled."""
    marks = {
        BORROWED: any(map(borrows_name, tasks)),
        MODEL_LABELLED: any(getattr(task, "model_judges", ()) for task in tasks),
    }
    return " ".join([name, *(f"({mark})" for mark, applies in marks.items() if applies)])


def group(name: str) -> Group | None:
    """Return the average with this name in one of the catalog's families or suites."""
    family = _family(name)
    if family in lookup.suites():
        groups = lookup.suite_tasks(family)[1]
    elif family in lookup.families():
        groups = [group for one in lookup.entries(family).values() for group in one.groups]
    else:
        return None
    return next((group for group in groups if group.name == name), None)


def specs(name: str) -> dict[str, TaskSpec]:
    """Return, by name, the catalog's tasks in the same family as this task or average."""
    family = _family(name)
    benchmarks = lookup.entries(family).values() if family in lookup.families() else ()
    return {spec.name: spec for benchmark in benchmarks for spec in benchmark.tasks}


def _family(name: str) -> str:
    return lookup.normalise(name).partition("/")[0].partition("@")[0].strip()


def _reading(spec: TaskSpec) -> tuple[object, ...]:
    """Return the settings that decide which pages, queries and judgments a task has."""
    roles = {"": spec.source, **spec.sources}
    sources = {role: replace(source, revision=None) for role, source in roles.items()}
    selection = spec.layout, spec.split, spec.configs, spec.files, spec.where
    return sources, selection, spec.facets, spec.reading
