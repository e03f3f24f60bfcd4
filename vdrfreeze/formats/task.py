"""A task as it was read from its files: the pool, the queries with their judgments, findings."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Pin, Record
from vdrfreeze.formats.benchmark import Counts, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.ranking import GradeSources
from vdrfreeze.formats.revisions import Correction
from vdrfreeze.formats.scenes import Degradation


class Location(Record, frozen=True):
    """Where a page lies: in a PDF, in an image file, or in a row of a Parquet file."""

    kind: Literal["pdf", "image", "row"]
    file: Pin
    inner: str | None = None  # the member of a zip, or the image column of a Parquet file
    index: int = 0  # the PDF page, image frame or Parquet row, from 0


class Page(Record, frozen=True):
    """One page of a task's pool."""

    id: str
    location: Location | None  # None: the corpus lists ids alone, for imported vectors
    document: str | None = None


class Word(NamedTuple):
    """A word and its centre, from (0, 0) at the page's top left to (1, 1) at its bottom right."""

    text: str
    x: float
    y: float


class Query(Record, frozen=True):
    """One query, with its relevance judgments."""

    id: str
    text: str
    row: int  # in its table
    grades: dict[str, int]  # by page id
    facets: dict[str, list[str]] = {}
    review: dict[str, Any] = {}  # answers and the like, which only `sample` shows
    ignored: list[str] = []  # pages that are taken out of its ranking
    candidates: list[str] = []  # if there are any, only these pages compete for it
    sources: GradeSources | None = None  # of its grades, unless all are the benchmark's own


class Question(Record, frozen=True):
    """A question with its reference answer, which is None if the benchmark gives none."""

    id: str
    reference: Any  # the right answer, in the form that its scorers take
    facets: dict[str, list[str]] = {}
    answer_format: str | None = None
    text: str = ""  # what is asked, with any options
    media: str | None = None  # the path of the file that it is about, as its label gives it
    passage: str | None = None  # or else the text that it is about


class ReferenceBlock(Record, frozen=True):
    """One block of a page's ground truth, against which a parser is scored."""

    kind: str  # OmniDocBench's category
    content: str  # text, LaTeX or HTML
    order: int | None  # its position in reading order


class Prediction(Record, frozen=True):
    """What was predicted for one question."""

    answer: Any = None  # None: it is missing
    grade: Any = None  # one that was imported: a judge's grade, or a page's CDM score


class Task(Record, frozen=True):
    """A pool of pages with its judged queries, before any protocol is applied."""

    spec: TaskSpec
    files: dict[str, list[Pin]]  # by role
    pages: list[Page]
    queries: list[Query]
    findings: list[Finding]
    variant: str | None = None
    change: dict[str, Any] = {}  # the variant's settings
    degradation: Degradation | None = None
    language: str | None = None  # as its queries' table gives it, if all of them have the same
    shared_facets: dict[str, list[str]] = {}  # the values that all its queries had
    model_judges: list[str] = []  # the models whose grades count, since no person's overrules them
    within_document: bool = False  # a query competes only among its own documents' pages
    unjudged_queries: list[Query] = []  # left out, unless corrections give them a page
    # Paired rows that the standard protocol leaves out, and other protocols do not:
    blank_queries: list[Query] = []
    repeated_pages: list[Page] = []
    revision: int = revisions.CURRENT  # of the rules by which it is read and rendered
    concerned: list[Correction] = []  # the corrections that matter for its files, made or not

    @property
    def name(self) -> str:
        """The task's name, followed by "+" and the variant's if it is one."""
        return f"{self.spec.name}+{self.variant}" if self.variant else self.spec.name

    @property
    def counts(self) -> Counts:
        """The numbers of its queries, pages and judgments."""
        return count(self.pages, self.queries)

    @property
    def has_pdfs(self) -> bool:
        """Whether any page is rendered from a PDF."""
        return any(page.location and page.location.kind == "pdf" for page in self.pages)


def count(pages: Sequence[Page], queries: Sequence[Query]) -> Counts:
    """Count queries, pages and judgments. Pages that share an id count once."""
    qrels = sum(len(query.grades) for query in queries)
    return Counts(len(queries), len({page.id for page in pages}), qrels)
