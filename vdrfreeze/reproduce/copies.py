"""Compares a result's tasks with what the auditor's own folders, given with --from, describe.

The signer's settings choose which files and rows count. Here the folder's settings do: those of
its benchmark.toml, or else the defaults, as if the auditor had run `eval` on it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.benchmarks import lock, reload, resolve
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.catalog import identity
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import revisions
from vdrfreeze.formats.benchmark import READING, Benchmark, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Manifest, TaskResult
from vdrfreeze.formats.revisions import Correction
from vdrfreeze.verifier import structure
from vdrfreeze.verifier.mismatch import compare
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.listing import FINDINGS

SETTINGS = ("layout", "where", "facets", *READING, "official", "reported")


class CopyComparison(NamedTuple):
    """How a task differs from the auditor's copy of it."""

    mismatches: list[str]
    is_complete: bool  # False: no folder describes it, or some of its files lie elsewhere
    unnamed: Sequence[Finding] = ()  # for the folder's files that the result does not name
    concerned: Sequence[Correction] = ()  # the corrections that matter for the choice of its files


class _Described(NamedTuple):
    spec: TaskSpec
    benchmark: Benchmark
    has_toml: bool


def compare_task(manifest: Manifest, task: TaskResult, copies: Sequence[Path]) -> CopyComparison:
    """Compare an original task with the folder that has its name or holds one of its files."""
    if task.spec.source.hub and identity.entry_for(task):
        return CopyComparison([], False)  # the catalog describes it, and a lockfile pins its files
    described = list(_described_tasks(task, copies))
    by_name = [one for one in described if one.spec.name == task.spec.name]
    candidates = [one for one in by_name if one.has_toml]
    candidates = candidates or [one for one in described if one in by_name or _overlaps(one, task)]
    comparisons = [_compare(manifest, task, one) for one in candidates]
    return min(comparisons, key=lambda one: len(one.mismatches), default=CopyComparison([], False))


def _described_tasks(task: TaskResult, copies: Sequence[Path]) -> Iterator[_Described]:
    for root in filter(Path.is_dir, reload.copy_roots(task.spec.source, copies)):
        with suppress(BadInput):  # it holds no benchmark; it may be the encoder's folder
            has_toml = (root / resolve.DESCRIPTION).is_file()
            for benchmark in resolve.describe_folder(root):
                yield from (_Described(spec, benchmark, has_toml) for spec in benchmark.tasks)


def _overlaps(described: _Described, task: TaskResult) -> bool:
    folder = described.spec.source.folder
    pins = (pin for role in task.files.values() for pin in role)
    return folder is not None and any(folders.file_in(Path(folder), p.path).is_file() for p in pins)


def _compare(manifest: Manifest, task: TaskResult, described: _Described) -> CopyComparison:
    spec = described.spec
    is_remote = task.spec.source.hub or task.spec.source.url
    if is_remote and not described.has_toml:
        # A copy of a repository cannot tell which of its configs is meant, but it has all files.
        guided = replace(task.spec, source=spec.source, sources={}, files={})
        with suppress(BadInput):
            return CopyComparison(list(_file_mismatches(task, guided)), False)
        return CopyComparison([], False)

    found = [
        line
        for name in SETTINGS
        for line in compare(name, getattr(task.spec, name), getattr(spec, name))
    ]
    found += _average_mismatches(manifest, described.benchmark)
    concerned: list[Correction] = []
    differing = _files_differ(task, spec)
    if differing and "all-patterns" in revisions.lacked_by(manifest.run.revision):
        concerned.append("all-patterns")
        differing = _files_differ(task, _with_first_patterns(spec))
    found += differing
    if found and not described.has_toml:
        found.append(
            f"{spec.source} has no benchmark.toml; if the signer used one, review and add it"
        )
    is_local = all(spec.source_of(role).folder for role in locate.ROLES[spec.layout])
    return CopyComparison(
        found, is_local and not concerned, _unnamed_files(manifest, spec), concerned
    )


def _files_differ(task: TaskResult, spec: TaskSpec) -> list[str]:
    try:
        return list(_file_mismatches(task, spec))
    except BadInput as error:
        return [error.problem]


def _with_first_patterns(spec: TaskSpec) -> TaskSpec:
    """Keep, of each role's patterns, only the first that matches a file in the folder."""
    files = {}
    for role, patterns in spec.files.items():
        source = spec.source_of(role)
        paths = list(folders.listing(source, Path(source.folder)).entries) if source.folder else []
        if matching := [pattern for pattern in patterns if locate.matching(pattern, paths)]:
            files[role] = matching[:1]
    return replace(spec, files=files)


def _unnamed_files(manifest: Manifest, spec: TaskSpec) -> list[Finding]:
    """Return the findings for a folder's files that the result neither pins nor names."""
    if spec.source.folder is None:
        return []
    named = {pin.path for task in manifest.tasks for role in task.files.values() for pin in role}
    signed = (finding for task in manifest.tasks for finding in task.findings)
    named.update(path for one in signed if one.kind in FINDINGS for path in one.examples)
    return lock.leftover_findings(folders.listing(spec.source, Path(spec.source.folder)), named)


def _file_mismatches(task: TaskResult, spec: TaskSpec) -> Iterator[str]:
    """Yield each file that only the folder's spec selects, or that only the result pins."""
    for role in locate.ROLES[spec.layout]:
        source = spec.source_of(role)
        if source.folder is None:
            continue
        root = Path(source.folder)
        paths = list(folders.listing(source, root).entries)
        selected = set(locate.files_for(role, spec, paths, partial(locate.local_card, source)))
        pinned = {pin.path for pin in task.files.get(role, [])}
        yield from (f"{path} is left out of the {role}" for path in sorted(selected - pinned))
        for path in sorted(pinned - selected):
            yield f"{path} is pinned, and is not among the {role} of {root}"


def _average_mismatches(manifest: Manifest, benchmark: Benchmark) -> Iterator[str]:
    sizes = {group.name: len(group.tasks) for group in benchmark.groups}
    tasks = {task.name: task for task in manifest.tasks}
    for label, mean in manifest.summary.items():
        name = structure.group_name(label, tasks[mean.members[0]])
        yield from compare(
            f"the number of tasks of {name}", mean.expected, sizes.get(name, mean.expected)
        )
