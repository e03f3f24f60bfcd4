"""`list`: tells what the catalog and the lockfiles know, without fetching or reading any data."""

from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze.benchmarks import resolve
from vdrfreeze.catalog import identity, lookup
from vdrfreeze.formats.base import Pin, Record
from vdrfreeze.formats.benchmark import Bench, TaskSpec
from vdrfreeze.formats.manifest import TaskCounts
from vdrfreeze.workflows.inspect import Facts, TaskFacts, group_totals


class CatalogEntry(Record, frozen=True):
    """One benchmark or suite of the catalog."""

    name: str
    title: str
    pools: int  # one for each of its tasks


class _Listed(NamedTuple):
    spec: TaskSpec
    files: dict[str, list[Pin]]  # those that a lockfile pins, if any


def catalog_entries() -> list[CatalogEntry]:
    """Return the catalog's benchmarks, and then its suites."""
    entries = [
        CatalogEntry(benchmark.name, benchmark.title, len(benchmark.tasks))
        for family in lookup.families()
        for benchmark in lookup.entries(family).values()
    ]
    for name, suite in lookup.suites().items():
        choices, _ = lookup.suite_tasks(name)
        entries.append(CatalogEntry(name, suite.title, sum(len(one.tasks) for one in choices)))
    return entries


def describe(benches: Sequence[Bench]) -> Facts:
    """Return each task's published counts, and its local ones if a lockfile has them."""
    resolved, groups = resolve.select(benches, ())
    lockfiles = {task.lockfile for task in resolved if not task.is_folder}
    locked = {
        task.spec.name: task
        for path in lockfiles
        if path.exists()
        for task in resolve.read_lockfile(path).tasks
    }
    facts = []
    for task in resolved:
        spec = task.spec
        pinned = task.pinned or locked.get(spec.name)
        counts = TaskCounts(pinned.counts if pinned else None, spec.official, spec.reported)
        is_borrowed = identity.borrows_name(_Listed(spec, pinned.files if pinned else {}))
        facts.append(TaskFacts(spec.name, spec.layout, spec.license, counts, [], is_borrowed))
    return Facts(facts, group_totals(groups, facts))
