"""Defines the result of graded predictions: answers, counts or parsed pages."""

from typing import Literal

from vdrfreeze import canonical
from vdrfreeze.formats.base import Count, Digest, Pin, Record
from vdrfreeze.formats.benchmark import ReportedCounts, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Metrics, RunMetadata, Slice

PREDICATE_TYPE = "urn:vdrfreeze:answers:v1"


class QuestionScore(Record, frozen=True):
    """One question's values under one scorer. A result lists them in its marks-*.jsonl."""

    facets: list[tuple[str, str]]
    id: str
    missing: bool  # there was no prediction
    values: Metrics


class AnswerTally(Record, frozen=True):
    """The number of questions with a reference, and of those with and without a prediction."""

    expected: Count
    scored: Count
    missing: Count  # these count as wrong


class ScorerResult(Record, frozen=True):
    """The metrics of one task under one scorer."""

    scorer: str
    counts: AnswerTally
    metrics: Metrics
    facets: dict[str, dict[str, Slice]]
    marks: Digest  # names the result's file that has each question's score


class AnsweredTask(Record, frozen=True):
    """One task: the files of its questions and predictions, and each scorer's metrics."""

    name: str
    counts: AnswerTally
    official: ReportedCounts | None
    findings: list[Finding]
    results: list[ScorerResult]
    spec: TaskSpec
    files: dict[str, list[Pin]]  # the benchmark's, by role
    predictions: list[Pin]
    cdm: Pin | None = None  # a table of imported formula scores


class Declared(Record, frozen=True):
    """How the signer says that the predictions were made. Nothing checks it."""

    generator: str | None = None
    prompt: str | None = None
    decoding: dict[str, str] = {}
    extractor: str | None = None
    judge: str | None = None


class AnswerMean(Record, frozen=True):
    """An average over tasks."""

    tasks: list[str]
    metrics: Metrics  # of each task's first scorer


class Answers(Record, frozen=True, kw_only=True):
    """The manifest of a result of `score --answers`."""

    version: Literal[1] = 1
    result_id: str = ""
    declared: Declared
    retrieval: str | None  # the id of the result whose pages the generator was given
    summary: dict[str, AnswerMean]
    tasks: list[AnsweredTask]
    run: RunMetadata

    @property
    def identity(self) -> str:
        """The result id, which covers the data, the predictions, the metrics and `declared`."""
        tasks = [
            [t.spec.layout, t.spec.where, t.files, [p.sha256 for p in t.predictions], t.results]
            for t in self.tasks
        ]
        return f"sha256:{canonical.digest([1, self.declared, self.retrieval, tasks])}"
