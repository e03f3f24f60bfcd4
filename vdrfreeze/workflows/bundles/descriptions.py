"""Writes the lockfiles by which a bundle describes its files.

They depend on content alone, and not on the machine, so the same content gives the same bundle.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze.catalog import search
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.benchmark import Group
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.formats.manifest import Manifest


def encode_lockfile(name: str, tasks: Sequence[LockedTask], groups: list[Group]) -> bytes:
    """Return a benchmark's lockfile, which names a folder but not where it lay."""
    moved = [replace(task, spec=task.spec.with_all_sources(_portable)) for task in tasks]
    return pretty_json(Lockfile(name=name, tasks=moved, groups=groups))


def result_lockfiles(manifest: Manifest) -> dict[str, bytes]:
    """Return a lockfile for each benchmark in a result, by name. Variants are left out."""
    by_benchmark = defaultdict(list)
    for task in manifest.tasks:
        if not task.variant and task.counts.local:
            locked = LockedTask(task.spec, task.files, task.counts.local)
            by_benchmark[task.spec.name.partition("/")[0]].append(locked)
    lockfiles = {}
    for name, tasks in by_benchmark.items():
        in_catalog = None if tasks[0].spec.source.folder else search.choose(name)
        groups = in_catalog.benchmark.groups if in_catalog else _whole_groups(manifest)
        lockfiles[name] = encode_lockfile(name, tasks, groups)
    return lockfiles


def _whole_groups(manifest: Manifest) -> list[Group]:
    """Return the groups of original tasks that a result averages with no task missing."""
    variants = {task.name for task in manifest.tasks if task.variant}
    return [
        Group(name, mean.parts)
        for name, mean in manifest.summary.items()
        if mean.tasks == mean.expected and variants.isdisjoint(mean.members)
    ]


def _portable(source: Source) -> Source:
    """Make a folder lie beside the `lockfiles` folder, under its own name."""
    if not source.folder:
        return source.without_credentials()
    return replace(source, folder=f"../{Path(source.folder).name}")
