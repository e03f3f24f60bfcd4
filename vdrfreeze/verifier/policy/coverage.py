"""The rules on which tasks a result has, and what the policy's names for tasks mean.

A name means what the policy's lockfiles say, or else what the catalog says. Only where neither
knows it do the result's own names decide.
"""

from collections.abc import Iterator, Sequence

from vdrfreeze.catalog import identity, lookup
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.benchmark import Group, data_id
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.formats.manifest import Manifest, TaskResult
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.verifier import structure


class Coverage:
    """One result's tasks, seen through a policy's lockfiles and the catalog."""

    def __init__(self, manifest: Manifest, lockfiles: Sequence[Lockfile]) -> None:
        self._manifest = manifest
        self.tasks = {task.name: task for task in manifest.tasks}
        self.originals = [task for task in manifest.tasks if not task.variant]
        self._locked = {task.spec.name: task for file in lockfiles for task in file.tasks}
        self._locked_groups = {group.name: group for file in lockfiles for group in file.groups}

    def task(self, name: str) -> TaskResult:
        """Return the task that a rule names. Raises CheckFailed if it is absent, or an impostor."""
        if name not in self.tasks:
            raise CheckFailed(f"the task {name} is missing")
        task = self.tasks[name]
        if task.spec.name not in self._locked and identity.borrows_name(task):
            raise CheckFailed(f"{name} is {identity.BORROWED} task: its source or settings differ")
        return task

    def average(self, label: str) -> Group | None:
        """Return the average that a label such as "acme" or "acme+dedup" names, if it names one."""
        endings = {structure.suffix(task) for task in self.tasks.values()}
        ending = max((ending for ending in endings if label.endswith(ending)), key=len)
        name = label.removesuffix(ending)
        group = self._locked_groups.get(name)
        if group is None and not self._locked_within(name):
            group = identity.group(name)
        mean = self._manifest.summary.get(label)
        if group is None and mean and mean.tasks == mean.expected:
            group = structure.known_group(name, self.originals)
            if group and self._locked_within(name) and not set(group.tasks) <= self._locked.keys():
                raise CheckFailed(f"{label} averages tasks that the lockfiles do not pin")
        if group is None:
            return None
        if label in self.tasks:
            raise CheckFailed(f"{label} is an average, and the result has a task of that name")
        return Group(label, [[n + ending for n in part] for part in group.parts], group.protocol)

    def own_protocol(self, task: TaskResult) -> str:
        """Return the protocol that `eval` uses for a task when none is asked for."""
        locked = self._locked.get(task.spec.name)
        spec = locked.spec if locked else identity.entry_for(task)
        return (spec and spec.protocol) or STANDARD.name

    def missing(self, name: str) -> Iterator[str]:
        """Yield a line for each task of a family, a suite or a single name that is not there."""
        for member in self._members(name):
            try:
                self.task(member)
            except CheckFailed as failure:
                yield failure.problem

    def lockfile_mismatches(self, lockfile: Lockfile) -> Iterator[str]:
        """Yield a line for each of a lockfile's tasks that the result lacks, or has otherwise."""
        if not lockfile.tasks:
            yield "it pins no task"
        for locked in lockfile.tasks:
            task = self.tasks.get(locked.spec.name)
            if task is None:
                yield f"the task {locked.spec.name} is missing"
            elif not _has_pinned_data(task, locked):
                yield f"{task.name} has other files, counts or settings than its lockfile"

    def unpinned(self) -> Iterator[str]:
        """Yield a line for each task whose files, facets or official counts no lockfile pins."""
        for task in self.tasks.values():
            locked = self._locked.get(task.spec.name)
            if locked is None:
                yield f"no lockfile of the policy pins {task.name}; see allow_unpinned"
            elif task.files != locked.files:
                yield f"{task.name} has files that its lockfile does not pin"
            elif any(
                getattr(task.spec, field) != getattr(locked.spec, field)
                for field in ("facets", "official", "reported")
            ):
                yield f"{task.name} has other facets or official counts than its lockfile"

    def partial(self, names: Sequence[str]) -> Iterator[str]:
        """Yield the signs that a run is partial. `names` and the lockfiles say what whole means."""
        traits = self._manifest.system.traits
        may_match_nothing = not traits.has_vectors and not traits.is_imported  # as BM25 may
        for task in () if may_match_nothing else self.tasks.values():
            if unranked := max(score.unranked for score in task.results):
                yield f"the run is partial: {unranked:,} queries of {task.name} have no ranking"
        wants_all = not names and not self._locked
        if wants_all:
            families = {t.name.partition("/")[0] for t in self.originals if t.spec.source.hub}
            for family in sorted(families):
                if not self.tasks.keys() >= set(self._members(family)):
                    yield f"the run is partial: it has only some of {family}"
        for label, mean in self._manifest.summary.items():
            group = structure.group_name(label, self.tasks[mean.members[0]])
            is_wanted = wants_all or any(lookup.is_within(group, name) for name in names)
            if mean.tasks < mean.expected and is_wanted:
                yield f"the run is partial: {label}"
        for name in names:
            listed = self._locked_groups[name].tasks if name in self._locked_groups else []
            if absent := [task for task in listed if task not in self.tasks]:
                yield f"the run is partial: the lockfile's {name} also has {', '.join(absent)}"

    def _members(self, name: str) -> list[str]:
        locked = self._locked_within(name)
        is_own_data = any(identity.borrows_name(self._locked[task]) for task in locked)
        if identity.is_catalog_name(name) and not is_own_data:
            if group := identity.group(name):
                return group.tasks
            known = list(identity.specs(name))
        else:
            known = locked or [task.name for task in self.originals]
        return [task for task in known if lookup.is_within(task, name)] or [name]

    def _locked_within(self, name: str) -> list[str]:
        return [task for task in self._locked if lookup.is_within(task, name)]


def _has_pinned_data(task: TaskResult, locked: LockedTask) -> bool:
    return (
        task.variant is None
        and data_id(task.spec, task.files) == data_id(locked.spec, locked.files)
        and task.counts.local == locked.counts
        and task.spec.render == locked.spec.render
    )
