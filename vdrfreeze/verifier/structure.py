"""Checks what a result says about its own structure: names, official counts and averages.

None of this is taken from the signer where the catalog, or the tasks' names, can tell.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from vdrfreeze.catalog import identity, tree
from vdrfreeze.formats.answers import AnsweredTask
from vdrfreeze.formats.benchmark import Group, ReportedCounts
from vdrfreeze.formats.manifest import Manifest, Mean, TaskResult
from vdrfreeze.verifier.mismatch import compare

PARTIAL = re.compile(r"\d+ of \d+ tasks of ")


def task_mismatches(manifest: Manifest) -> Iterator[str]:
    """Yield whatever is wrong with the tasks' names, their variants and their official counts."""
    tasks = {task.name: task for task in manifest.tasks}
    if len(tasks) < len(manifest.tasks):
        yield "two tasks have one name"
    for task in manifest.tasks:
        yield from compare("a task's name", task.name, task.spec.name + suffix(task))
        if len({(score.index, score.protocol) for score in task.results}) < len(task.results):
            yield f"{task.name} has two scores for one index and protocol"
        if task.variant is None:
            yield from official_mismatches(task, task.counts.official)
            yield from compare(
                f"{task.name}: others' counts", task.counts.reported, task.spec.reported
            )
        elif task.counts.official or task.counts.reported:
            yield f"{task.name} is a variant, and shows the original's official counts as its own"
        elif not _is_variant_of(task, tasks.get(task.spec.name)):
            yield f"{task.name} does not stand beside an original with the same files and settings"


def official_mismatches(
    task: TaskResult | AnsweredTask, official: ReportedCounts | None
) -> Iterator[str]:
    """Compare a task's official counts with those in its spec and, if it is there, the catalog."""
    yield from compare(f"{task.name}: official counts", official, task.spec.official)
    if entry := identity.entry_for(task):
        yield from compare(f"{task.name}: the catalog's counts", official, entry.official)
        if any(counts not in entry.reported for counts in task.spec.reported):
            yield f"{task.name} cites counts of others that the catalog does not have"


def average_mismatches(label: str, mean: Mean, tasks: Mapping[str, TaskResult]) -> Iterator[str]:
    """Yield the ways in which an average has other members, or other weights, than it must."""
    members = [tasks[name] for name in mean.members]
    if len(set(mean.members)) < len(members) or len({task.variant for task in members}) > 1:
        yield f"{label} counts a task twice, or mixes variants"
    yield from compare(f"{label}: tasks", mean.tasks, len(members))
    name = group_name(label, members[0])
    ending = suffix(members[0])
    share = "" if mean.tasks == mean.expected else f"{mean.tasks} of {mean.expected} tasks of "
    yield from compare("an average's name", label, share + name + ending)

    same_variant = [task for task in tasks.values() if suffix(task) == ending]
    group = known_group(name, same_variant)
    if group is None:
        return
    present = [[n + ending for n in part if n + ending in tasks] for part in group.parts]
    expected_parts = sorted(sorted(part) for part in present if part)
    yield from compare(f"{label}: parts", sorted(map(sorted, mean.parts)), expected_parts)
    yield from compare(f"{label}: protocol", mean.suite_protocol, group.protocol)
    if group == identity.group(name):
        yield from compare(f"{label}: expected tasks", mean.expected, len(group.tasks))


def known_group(name: str, tasks: Sequence[TaskResult | AnsweredTask]) -> Group | None:
    """Return the average that a name stands for, by the catalog or else by the tasks' names.

    None means that only a lockfile can tell: the name is that of no node above these tasks.
    """
    in_catalog = identity.group(name)
    below = [task for task in tasks if task.spec.name.startswith(f"{name.partition('/*/')[0]}/")]
    if in_catalog and all(map(identity.entry_for, below)):
        return in_catalog
    names = [task.spec.name for task in below]
    if "/*/" in name:
        parts = [[one] for one in names if one.endswith(f"/{name.partition('/*/')[2]}")]
        return Group(name, parts)
    return Group(name, tree.parts_by_child(name, names)) if names else None


def group_name(label: str, member: TaskResult) -> str:
    """Return the name of an average's group: its label, less the variant and "2 of 3 tasks of"."""
    share = PARTIAL.match(label)
    return label[share.end() if share else 0 :].removesuffix(suffix(member))


def suffix(task: TaskResult) -> str:
    """Return what a variant adds to a name, such as "+dedup". An original adds nothing."""
    return "" if task.variant is None else f"+{task.variant}"


def _is_variant_of(variant: TaskResult, original: TaskResult | None) -> bool:
    if original is None or original.variant is not None or original.spec != variant.spec:
        return False
    shared = {role: variant.files.get(role, []) for role in original.files}
    return shared == original.files
