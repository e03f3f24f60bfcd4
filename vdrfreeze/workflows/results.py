"""Assembles a result: its scores, its averages, its files and its signed manifest."""

import os
import platform
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from vdrfreeze import version
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats import manifest, ranking, task
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Group, data_id
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import (
    Digests,
    History,
    Manifest,
    Mean,
    RunMetadata,
    Score,
    TaskCounts,
    TaskResult,
)
from vdrfreeze.formats.ranking import PoolPage, Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.metrics import derived, means
from vdrfreeze.store import history
from vdrfreeze.workflows import signed
from vdrfreeze.workflows.signing import Signer
from vdrfreeze.workflows.workspace import Workspace

LIBRARIES = (
    *("numpy", "pyarrow", "pillow", "pymupdf", "tokenizers"),
    *("onnxruntime", "onnxruntime-gpu", "rapidocr", "opencv-python-headless"),
)


class Published(NamedTuple):
    manifest: Manifest
    path: Path
    signer: Signer

    def as_json(self) -> dict[str, Any]:
        claims: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.manifest))
        for of_task, shown in zip(self.manifest.tasks, claims["tasks"], strict=True):
            for score, figures in zip(of_task.results, shown["results"], strict=True):
                figures |= derived.trade_off(of_task, score)._asdict()
        losses = {"robustness": msgspec.to_builtins(derived.robustness(self.manifest))}
        place = {"path": str(self.path), "signer": self.signer.fingerprint}
        return {"result_id": self.manifest.result_id} | place | claims | losses


class ResultBuilder:
    def __init__(self, workspace: Workspace, signer: Signer, out: Path | None) -> None:
        signed.require_folder(out)
        self._workspace = workspace
        self._signer = signer
        self._out = out
        self.subjects = signed.Subjects(workspace)
        self._tasks: list[TaskResult] = []

    def score(
        self,
        view: ProtocolTask,
        index: str,
        pool: Iterable[PoolPage],
        ranked: Sequence[list[Ranking]],
    ) -> Score:
        """`ranked` holds the rankings, and then any others that the protocol's MRR needs."""
        judgments = view.judgments()
        for_mrr = ranked[1] if len(ranked) > 1 else None
        measures = means.over_queries(judgments, ranked[0], for_mrr, view.protocol)
        return Score(
            **msgspec.structs.asdict(measures),
            index=index,
            protocol=view.protocol.name,
            counts=task.count(view.pages, view.queries),
            digests=Digests(
                pool=self._keep("pool", pool),
                judgments=self._keep("judgments", judgments),
                rankings=self._keep("rankings", ranked[0]),
                mrr_rankings=None if for_mrr is None else self._keep("rankings", for_mrr),
            ),
        )

    def add(
        self, task: Task, scores: list[Score], findings: Iterable[Finding], drawn: bool
    ) -> None:
        has_pdfs = any(page.location and page.location.kind == "pdf" for page in task.pages)
        of_run = {finding.kind: finding for finding in findings if not task.variant}
        self._tasks.append(
            TaskResult(
                name=task.name,
                variant=task.variant,
                counts=counts_of(task),
                findings=[*task.findings, *of_run.values()],
                results=scores,
                spec=task.spec,
                files=task.files,
                render=task.spec.render if drawn and has_pdfs else None,
                change=task.change,
            )
        )

    def publish(
        self,
        encoder: SystemRecord,
        groups: list[Group],
        provider: str | None,
        kernel: str | None = None,
    ) -> Published:
        run = circumstances(self._workspace, provider, kernel, any(t.render for t in self._tasks))
        claims = Manifest(
            result_id=manifest.result_id(encoder, self._tasks),
            system=encoder,
            summary=_summary(groups, {task.name: task for task in self._tasks}),
            tasks=self._tasks,
            run=msgspec.structs.replace(run, history=self._history(encoder)),
        )
        folder = self._out or signed.default_folder(
            self._tasks[0].name, claims.result_id, self._signer
        )
        self.subjects.seal(folder, manifest.PREDICATE_TYPE, claims, self._signer)
        return Published(claims, folder, self._signer)

    def _history(self, encoder: SystemRecord) -> dict[str, History]:
        return {
            one.name: history.note(
                self._workspace.store,
                data_id(one.spec, one.files),
                encoder.id or [pin.sha256 for pin in encoder.files],
                [(one.render, score.index, score.protocol) for score in one.results],
            )
            for one in self._tasks
            if not one.variant
        }

    def _keep(self, kind: str, records: Iterable[Record]) -> str:
        return self.subjects.add(kind, ranking.encode(records))


def circumstances(
    workspace: Workspace, provider: str | None = None, kernel: str | None = None, drew: bool = False
) -> RunMetadata:
    ours = {"vdrfreeze": version.VERSION, "python": platform.python_version()}
    if drew:
        from vdrfreeze.pages.pdf import MUPDF_VERSION

        ours["mupdf"] = MUPDF_VERSION
    if payload := os.environ.get("VDRFREEZE_PAYLOAD"):  # which the single binary's launcher sets
        ours["binary"] = f"sha256:{payload}"
    return RunMetadata(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        host=platform.node(),
        platform=f"{platform.system()} {platform.machine()}",
        threads=workspace.threads,
        provider=provider,
        kernel=kernel,
        costs=workspace.costs,
        devices=sorted(workspace.cluster.devices) if workspace.cluster else [workspace.device.name],
        versions=ours | version.installed(*LIBRARIES),
        seconds=workspace.seconds,
        computed={"encoding_pages": 0, "encoding_queries": 0} | workspace.computed,
    )


def counts_of(task: Task) -> TaskCounts:
    """Others' counts describe the original, so a variant does not show them as its own."""
    if task.variant:
        return TaskCounts(task.counts, None)
    return TaskCounts(task.counts, task.spec.official, task.spec.reported)


def _summary(groups: Sequence[Group], tasks: dict[str, TaskResult]) -> dict[str, Mean]:
    """A partial average says so in its name, and is left out if another covers the same tasks."""
    summary: dict[str, Mean] = {}
    for suffix in dict.fromkeys(f"+{t.variant}" if t.variant else "" for t in tasks.values()):
        for group in groups:
            present = [[n + suffix for n in part if n + suffix in tasks] for part in group.parts]
            parts = [part for part in present if part]
            names = {name for part in parts for name in part}
            label = group.name + suffix
            if len(names) < len(group.tasks):
                label = f"{len(names)} of {len(group.tasks)} tasks of {label}"
                if any(names == {n for p in mean.parts for n in p} for mean in summary.values()):
                    continue
            if len(names) > 1 and (results := means.over_tasks(parts, tasks, group.protocol)):
                summary[label] = Mean(len(names), len(group.tasks), parts, group.protocol, results)
    return summary
