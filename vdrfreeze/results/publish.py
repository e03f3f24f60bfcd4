"""The parts of a manifest that are not scores, and the limit on its size."""

import os
import platform
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from vdrfreeze import limits, version
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import revisions
from vdrfreeze.formats.benchmark import Group
from vdrfreeze.formats.manifest import Mean, RunMetadata, Slice, TaskCounts, TaskResult
from vdrfreeze.formats.task import Task
from vdrfreeze.metrics import means, query
from vdrfreeze.private import HIDDEN, scrub
from vdrfreeze.progress import counted
from vdrfreeze.verifier import structure
from vdrfreeze.workspace.workspace import Workspace

# Where the private key lies, the cluster's address, and the interpreter
PRIVATE_FLAGS = ("--key", "--ray", "--python")
GIT_SECONDS = 5
LONGEST_MEAN = 0.000012345678901234568  # no number from 0 to 1 takes more characters in JSON
SLICE_BYTES = len(msgspec.json.encode(Slice(10**9, dict.fromkeys(query.SIGNED, LONGEST_MEAN))))
# Besides its facets, a score has metrics, a share in an average, digests, file names and costs.
SCORE_BYTES = 2 * SLICE_BYTES + 2560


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
        command=list(without_secrets(ws.machine.command)),
        git_commit=git_commit(),
        machine=", ".join([*ws.devices, "Ray"]) if ws.cluster else ws.machine.kind,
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


def without_secrets(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the arguments without private values, credentials and the folders of absolute paths."""
    for earlier, argument in zip(["", *arguments], arguments, strict=False):
        flag, equals, value = argument.partition("=")
        if earlier in PRIVATE_FLAGS and argument != "local":
            yield HIDDEN
        elif equals and flag in PRIVATE_FLAGS and value != "local":
            yield f"{flag}={HIDDEN}"
        else:
            yield scrub(argument.encode(errors="replace").decode())


def git_commit() -> str | None:
    """Return the working folder's commit, with "-dirty" if tracked files differ from it."""
    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false"]
    status = [*git, "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(status, capture_output=True, timeout=GIT_SECONDS).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return None
    head = re.fullmatch(rb"# branch.oid ([0-9a-f]+)", lines[0]) if lines else None
    is_dirty = any(not line.startswith(b"#") for line in lines)
    return head[1].decode() + ("-dirty" if is_dirty else "") if head else None


def upper_bound(tasks: Sequence[ProtocolTask], indexes: int) -> int:
    """Return the most bytes that these tasks and their scores can take in a signed manifest."""
    size = sum(len(msgspec.json.encode(task.base.files)) for task in tasks)
    for task in tasks:
        values = _facet_values(task)
        names = len(msgspec.json.encode(list(values)))
        size += indexes * (SCORE_BYTES + names + len(values) * SLICE_BYTES)
    return size * 4 // 3  # the envelope holds it in base64


def require_verifiable(tasks: Sequence[ProtocolTask], indexes: int, carried: int = 0) -> None:
    """Raise BadInput if the manifest could pass its limit. Its parents' take `carried` bytes."""
    size = carried + upper_bound(tasks, indexes)
    if size <= limits.MANIFEST_BYTES:
        return
    by_facet = Counter(facet for task in tasks for facet, _ in _facet_values(task))
    raise BadInput(
        f"the manifest could take {size:,} bytes, and verify reads {limits.MANIFEST_BYTES:,}: "
        f"it has the metrics of {counted(by_facet.total(), 'facet value')} for each of "
        f"{indexes:,} indexes",
        "Nothing was computed. Split the indexes or the tasks among several runs, or leave out a "
        "facet that has many values.",
        [f"the facet {facet} has {count:,} values" for facet, count in by_facet.most_common(3)],
    )


def _facet_values(task: ProtocolTask) -> set[tuple[str, str]]:
    return {pair for judgment in task.judgments() for pair in judgment.facets}
