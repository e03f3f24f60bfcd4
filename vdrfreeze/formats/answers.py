"""A result of scored predictions: answers, counts or parsed pages."""

from typing import Any, Literal

from vdrfreeze import canonical
from vdrfreeze.formats.base import Count, Digest, Pin, Record
from vdrfreeze.formats.benchmark import ReportedCounts, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Metrics, RunMetadata, Slice

PREDICATE_TYPE = "urn:vdrfreeze:answers:v1"


class Question(Record, frozen=True):
    id: str
    gold: Any  # in the form that its scorers take
    facets: dict[str, list[str]] = {}
    answer_format: str | None = None


class ReferenceBlock(Record, frozen=True):
    """One block of a page's ground truth, against which a parser is scored."""

    kind: str  # OmniDocBench's category
    content: str  # text, LaTeX or HTML
    order: int | None  # in reading


class Prediction(Record, frozen=True):
    answer: Any = None  # None: it is missing
    grade: Any = None  # imported: a judge's, or CDM's


class QuestionScore(Record, frozen=True):
    """One line of a result's file of marks."""

    facets: list[tuple[str, str]]
    id: str
    missing: bool
    values: Metrics


class Tally(Record, frozen=True):
    expected: Count
    scored: Count
    missing: Count  # these count as wrong


class ScorerResult(Record, frozen=True):
    """One task under one scorer."""

    scorer: str
    counts: Tally
    metrics: Metrics
    facets: dict[str, dict[str, Slice]]
    marks: Digest


class AnsweredTask(Record, frozen=True):
    name: str
    counts: Tally
    official: ReportedCounts | None
    findings: list[Finding]
    results: list[ScorerResult]
    spec: TaskSpec
    files: dict[str, list[Pin]]  # the benchmark's
    predictions: list[Pin]
    cdm: Pin | None = None


class Declared(Record, frozen=True):
    """How the predictions were made, on the signer's word."""

    generator: str | None = None
    prompt: str | None = None
    decoding: dict[str, str] = {}
    extractor: str | None = None
    judge: str | None = None


class Mean(Record, frozen=True):
    tasks: list[str]
    metrics: Metrics  # of each task's first scorer


class Answers(Record, frozen=True, kw_only=True):
    version: Literal[1] = 1
    result_id: str = ""
    declared: Declared
    retrieval: str | None  # the id of the result whose pages the generator was given
    summary: dict[str, Mean]
    tasks: list[AnsweredTask]
    run: RunMetadata

    @property
    def identity(self) -> str:
        tasks = [
            [t.spec.layout, t.spec.where, t.files, [p.sha256 for p in t.predictions], t.results]
            for t in self.tasks
        ]
        return f"sha256:{canonical.digest([1, self.declared, self.retrieval, tasks])}"
