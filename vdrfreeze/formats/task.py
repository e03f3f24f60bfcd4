"""A task as it was read from its files: the pool, the queries with their judgments, findings."""

from collections.abc import Sequence
from typing import Any, Literal

from vdrfreeze import canonical
from vdrfreeze.formats.base import Count, Pin, Record
from vdrfreeze.formats.benchmark import Counts, TaskSpec
from vdrfreeze.formats.scenes import Degradation

MOST_EXAMPLES = 20


class Location(Record, frozen=True):
    """Where a page's picture lies."""

    kind: Literal["pdf", "image", "row"]
    file: Pin
    inner: str | None = None  # the member of a zip, or the image column of a Parquet file
    index: int = 0  # the PDF page, image frame or Parquet row, from 0


class Page(Record, frozen=True):
    id: str
    location: Location | None  # None: the corpus lists ids alone, for imported vectors
    document: str | None = None


class Query(Record, frozen=True):
    id: str
    text: str
    row: int
    grades: dict[str, int]  # by page id
    facets: dict[str, list[str]] = {}
    review: dict[str, Any] = {}  # answers and the like, which only `sample` shows
    ignored: list[str] = []  # pages that are taken out of its ranking


class Finding(Record, frozen=True):
    """Something about the data that a reader of its scores should know. It holds no content."""

    kind: str
    count: Count
    message: str
    examples: list[str] = []


class Task(Record, frozen=True):
    spec: TaskSpec
    files: dict[str, list[Pin]]
    pages: list[Page]
    queries: list[Query]
    findings: list[Finding]
    variant: str | None = None
    change: dict[str, Any] = {}  # the variant's settings
    degradation: Degradation | None = None
    within_document: bool = False  # a query competes only among its own documents' pages
    unjudged_queries: list[Query] = []  # left out, unless corrections give them a page
    # Paired rows that the standard protocol leaves out, and other protocols do not:
    blank_queries: list[Query] = []
    repeated_pages: list[Page] = []

    @property
    def name(self) -> str:
        return f"{self.spec.name}+{self.variant}" if self.variant else self.spec.name

    @property
    def counts(self) -> Counts:
        return count(self.pages, self.queries)


def data_id(spec: TaskSpec, files: dict[str, list[Pin]]) -> str:
    """Name a task by its content, whatever it is called and however it is drawn."""
    return canonical.digest([spec.layout, spec.where, files])


def count(pages: Sequence[Page], queries: Sequence[Query]) -> Counts:
    qrels = sum(len(query.grades) for query in queries)
    return Counts(len(queries), len({page.id for page in pages}), qrels)


class Findings:
    """Collects cases one by one, and gives one finding for each kind that had any."""

    def __init__(self, messages: dict[str, str]) -> None:
        self._messages = messages
        self._cases: dict[str, list[str]] = {kind: [] for kind in messages}

    def add(self, kind: str, *examples: str) -> None:
        self._cases[kind].extend(examples)

    def summarise(self) -> list[Finding]:
        return [
            Finding(kind, len(cases), self._messages[kind], cases[:MOST_EXAMPLES])
            for kind, cases in self._cases.items()
            if cases
        ]
