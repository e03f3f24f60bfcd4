"""Grades one task's predictions from pinned files, for `score --answers` and for `verify`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdrfreeze import canonical, digests, parallel, version
from vdrfreeze.answers import predictions, scorers
from vdrfreeze.formats.answers import QuestionScore
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.task import Prediction, Question
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace


class GradingJob(NamedTuple):
    """A task's questions, the files that predict their answers, and the scorers to use."""

    task: str
    questions: list[Question]
    scorers: Sequence[str]
    predictions: list[Pin]
    cdm: Pin | None


class Graded(NamedTuple):
    """The score of each question that has a reference answer."""

    by_scorer: dict[str, list[QuestionScore]]
    findings: list[Finding]
    retrievals: set[str]  # the ids of the results that the predictions say they were made from


def grade(ws: Workspace, job: GradingJob) -> Graded:
    """Read the predictions, and grade them with each scorer. A missing one counts as wrong."""
    reader = predictions.Reader(job.task, job.questions, ws.store.path_of)
    is_parsing = "omnidocbench" in job.scorers
    if is_parsing:
        read = reader.pages(job.predictions, job.cdm)
    else:
        read = reader.table(job.predictions, "judge" in job.scorers)
    by_scorer = {}
    for scorer in job.scorers:
        items = [
            (scorer, question, read.given.get(question.id, Prediction()))
            for question in job.questions
            if question.reference is not None
        ]
        if is_parsing:
            by_scorer[scorer] = _grade_pages(ws, items)
        else:
            by_scorer[scorer] = list(map(scorers.grade, items))
    return Graded(by_scorer, read.findings, read.retrievals)


def encode(scores: Sequence[QuestionScore]) -> bytes:
    """Return a result's file of these scores: canonical JSON, one a line."""
    return b"".join(canonical.encode(score) + b"\n" for score in scores)


def _grade_pages(
    ws: Workspace, items: list[tuple[str, Question, Prediction]]
) -> list[QuestionScore]:
    """Grade parsed pages, which is slow, on all cores and through the cache."""
    cache_keys = CacheKeys("mark", version.installed("vdrfreeze", *scorers.PARSING_LIBRARIES))
    keys = [cache_keys.key(digests.of_bytes(canonical.encode(item))) for item in items]

    def grade_all(missing: list[tuple[str, Question, Prediction]]) -> Iterator[QuestionScore]:
        workers = parallel.processes_for(len(missing), ws.machine.threads)
        return parallel.in_processes(scorers.grade, missing, workers)

    by_key = dict(zip(keys, items, strict=True))
    known = ws.cached("Marking", "page", grade_all, by_key, QuestionScore)
    return [known[key] for key in keys]
