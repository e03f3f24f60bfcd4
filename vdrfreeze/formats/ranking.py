"""The files beside a manifest: the pool, the judgments and the rankings.

Each is canonical JSON, one record a line, so its bytes are its logical content. Fields are
declared in alphabetical order for that reason.
"""

from typing import Annotated, Any, Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.choices import TextOrigin
from vdrfreeze.formats.base import Count, Digest, Pin, Record

MODEL = "model:"  # starts the name of a judge that is no person
TOP = 100  # the pages kept for each query

Grade = Annotated[int, msgspec.Meta(ge=-limits.GRADE, le=limits.GRADE)]
TextSource = Literal["provided", "layer", "ocr", "file", "none"]  # none: the page has no text


class PoolPage(Record, frozen=True):
    """One page of a pool, with the hashes of its pixels and of its uncompressed vectors."""

    id: str
    pixels: Digest | None  # None: vectors or a run were imported, and no page was rendered
    vectors: Digest | None  # None: a run was imported


class Chunking(Record, frozen=True):
    """How a page's text is cut, in words."""

    chunk: Annotated[int, msgspec.Meta(ge=1, le=10**6)]
    overlap: Count = 0

    def __post_init__(self) -> None:
        if 10 * self.overlap > 9 * self.chunk:
            raise ValueError("the overlap can be at most nine tenths of the chunk")


class TextRecord(Record, frozen=True):
    """Names the file of a pool's text. The file stays in the store, outside the result."""

    mode: TextOrigin  # as --text gave it
    sha256: Digest
    pages: dict[TextSource, Count]  # how many have their text from each source
    ocr: dict[str, Any] | None  # its settings and its models' digests; None: it read no page
    files: list[Pin] | msgspec.UnsetType = msgspec.UNSET  # a parser's output
    chunking: Chunking | msgspec.UnsetType = msgspec.UNSET

    @property
    def has_chunks(self) -> bool:
        """Whether a page may have several texts, each with a row of its own in the pool."""
        return self.mode == "file" or bool(self.chunking)


class GradeSources(Record, frozen=True):
    """Who gave a query's grades, as pairs of a page's id and its grade."""

    by_model: list[tuple[str, Grade]] = []  # also those that a person has overruled
    by_people: list[tuple[str, Grade]] = []  # in a file of judgments
    cited: list[tuple[str, Grade]] = []  # by people, in the questions or the qrels

    @property
    def human(self) -> dict[str, int]:
        """The grades that people gave."""
        return dict(self.cited + self.by_people)

    @property
    def grades(self) -> dict[str, int]:
        """The grades that count: a person's overrules a model's."""
        return dict(self.by_model) | self.human

    @property
    def unchecked(self) -> list[str]:
        """The pages that only a model has graded."""
        human = self.human
        return [page for page, _ in self.by_model if page not in human]

    @property
    def is_checked(self) -> bool:
        """Whether a model graded some pages, and people have graded them all."""
        return bool(self.by_model) and not self.unchecked


class Judgment(Record, frozen=True):
    """One query's relevance grades, and its facets."""

    facets: list[tuple[str, str]]  # pairs of a facet and a value
    grades: list[tuple[str, Grade]]  # pairs of a page's id and its grade
    query: str
    sources: GradeSources | msgspec.UnsetType = msgspec.UNSET  # unset: all are the benchmark's own


class Ranking(Record, frozen=True):
    """A query's best pages, best first.

    A score is the exact integer MaxSim, an imported run's own number, or None for a page
    with no vectors.
    """

    pages: list[str]
    query: str
    scores: list[int | float | None]

    def __post_init__(self) -> None:
        if len(self.pages) != len(self.scores):
            raise ValueError("a ranking needs one score for each page")
