"""Marks one task's predictions from pinned files. Scoring and verifying both do just this."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdrfreeze import canonical, digests, parallel, version
from vdrfreeze.answers import scorers
from vdrfreeze.benchmarks import predictions
from vdrfreeze.formats.answers import Prediction, Question, QuestionScore
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workflows.workspace import Workspace


class Paper(NamedTuple):
    task: str
    questions: list[Question]
    scorers: Sequence[str]
    predictions: list[Pin]
    cdm: Pin | None


class Marks(NamedTuple):
    by_scorer: dict[str, list[QuestionScore]]
    findings: list[Finding]
    retrievals: set[str]


def mark(workspace: Workspace, paper: Paper) -> Marks:
    reader = predictions.Reader(paper.task, paper.questions, workspace.store.path_of)
    is_parsing = "omnidocbench" in paper.scorers
    read = (
        reader.pages(paper.predictions, paper.cdm)
        if is_parsing
        else reader.table(paper.predictions, "judge" in paper.scorers)
    )
    by_scorer = {}
    for name in paper.scorers:
        jobs = [
            (name, q, read.given.get(q.id, Prediction()))
            for q in paper.questions
            if q.gold is not None
        ]
        by_scorer[name] = list(_cached(workspace, jobs) if is_parsing else map(scorers.mark, jobs))
    return Marks(by_scorer, read.findings, read.retrievals)


def encode(marks: Sequence[QuestionScore]) -> bytes:
    return b"".join(canonical.encode(mark) + b"\n" for mark in marks)


def _cached(
    workspace: Workspace, jobs: list[tuple[str, Question, Prediction]]
) -> Iterator[QuestionScore]:
    """Pages are slow, so they are marked on all cores, and kept."""
    recipe = CacheKeys("mark", version.installed("vdrfreeze", *scorers.PARSING_LIBRARIES))
    keys = [recipe.key(digests.of_bytes(canonical.encode(job))) for job in jobs]
    known = workspace.store.cache.get(keys, QuestionScore)
    todo = {key: job for key, job in zip(keys, jobs, strict=True) if key not in known}
    workers = parallel.processes_for(len(todo), workspace.threads)
    with workspace.stage("Marking", len(todo), "page") as advance:
        for key, one in zip(
            todo, parallel.in_processes(scorers.mark, todo.values(), workers), strict=True
        ):
            workspace.store.cache.put({key: one})
            known[key] = one
            advance(1)
    return (known[key] for key in keys)
