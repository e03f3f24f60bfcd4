"""The parts of a manifest that are not scores: the run's metadata, the counts and the averages."""

import os
import platform
from collections.abc import Sequence
from datetime import UTC, datetime

from vdrfreeze import version
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import revisions
from vdrfreeze.formats.benchmark import Group
from vdrfreeze.formats.manifest import Mean, RunMetadata, TaskCounts, TaskResult
from vdrfreeze.formats.task import Task
from vdrfreeze.metrics import means
from vdrfreeze.pipeline import provenance
from vdrfreeze.verifier import structure
from vdrfreeze.workspace.workspace import Workspace


def run_metadata(ws: Workspace, rendered_pdfs: bool = False) -> RunMetadata:
    """Describe when, where and with which libraries a command ran, and what it computed."""
    versions = {"vdrfreeze": version.VERSION, "python": platform.python_version()}
    versions[revisions.KEY] = str(revisions.CURRENT)
    if rendered_pdfs:
        from vdrfreeze.pages.pdf import mupdf_version

        versions["mupdf"] = mupdf_version()
    if payload := os.environ.get("VDRFREEZE_PAYLOAD"):  # which the single binary's launcher sets
        versions["binary"] = f"sha256:{payload}"
    return RunMetadata(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        host=platform.node(),
        platform=f"{platform.system()} {platform.machine()}",
        threads=ws.machine.threads,
        provider=None,
        devices=ws.devices,
        versions=versions | version.installed(*version.LIBRARIES),
        seconds=ws.seconds,
        computed={"encoding_pages": 0, "encoding_queries": 0} | ws.computed,
        command=list(provenance.without_secrets(ws.machine.command)),
        git_commit=provenance.git_commit(),
    )


def task_counts(task: Task) -> TaskCounts:
    """Return a task's own counts and others'. A variant has only its own."""
    if task.variant:
        return TaskCounts(task.counts, None)
    return TaskCounts(task.counts, task.spec.official, task.spec.reported)


def require_distinct_names(groups: Sequence[Group], tasks: Sequence[Task]) -> None:
    """Raise BadInput if a task has the name of an average, and could pass for it."""
    names = {task.name for task in tasks}
    for group in groups:
        if group.name in names and len(names.intersection(group.tasks)) > 1:
            problem = f"{group.name} is the name of both a task and an average"
            raise BadInput(problem, "Rename one folder, or run them separately.")


def averages(groups: Sequence[Group], results: Sequence[TaskResult]) -> dict[str, Mean]:
    """Average each group of two or more tasks, and each of its variants, by its label.

    A partial average says so in its label, and is left out if another covers the same tasks. So is
    one that `verify` would refuse, as when a lockfile has a task that its group no longer lists.
    """
    tasks = {task.name: task for task in results}
    summary: dict[str, Mean] = {}
    for suffix in dict.fromkeys(f"+{task.variant}" if task.variant else "" for task in results):
        for group in groups:
            present = [[n + suffix for n in part if n + suffix in tasks] for part in group.parts]
            parts = [part for part in present if part]
            names = {name for part in parts for name in part}
            label = group.name + suffix
            if len(names) < len(group.tasks):
                label = f"{len(names)} of {len(group.tasks)} tasks of {label}"
                if any(names == set(mean.members) for mean in summary.values()):
                    continue
            if len(names) > 1 and (scores := means.over_tasks(parts, tasks, group.protocol)):
                mean = Mean(len(names), len(group.tasks), parts, group.protocol, scores)
                if not any(structure.average_mismatches(label, mean, tasks)):
                    summary[label] = mean
    return summary
