"""A benchmark as the catalog, or a user's `benchmark.toml`, describes it: facts and no code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Count, Digest, Pin, Record, Settings, Source
from vdrfreeze.languages import known

Layout = Literal["documents", "paired", "beir", "counting", "parsing"]
SourcedPin = tuple[Source | None, Pin]  # None: there is nowhere to fetch it from
READING = ("encoding", "columns", "first_page", "judge_by")


class RenderSettings(Record, frozen=True, forbid_unknown_fields=True):
    """How a PDF page becomes pixels. It is always RGB on white, with annotations shown."""

    dpi: Annotated[int, msgspec.Meta(ge=1, le=limits.DPI)] = 144
    box: Literal["crop", "media"] = "crop"
    jpeg_quality: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None  # None: no JPEG step


class Counts(Record, frozen=True):
    """The size of a task as it was read. `qrels` counts its judgments."""

    queries: Count
    pages: Count
    qrels: Count

    def __str__(self) -> str:
        return f"{self.queries:,} queries, {self.pages:,} pages and {self.qrels:,} judgments"


class ReportedCounts(Record, frozen=True, forbid_unknown_fields=True):
    """Counts that someone else gives. None means that they give none, never zero."""

    source: str
    queries: Count | None = None
    pages: Count | None = None
    qrels: Count | None = None


class TaskSpec(Settings, frozen=True):
    """One pool of pages with its queries. A role is one kind of file that the layout reads."""

    name: str
    layout: Layout
    source: Source
    sources: dict[str, Source] = {}  # role -> its source, if that is not `source`
    split: str = "test"
    configs: dict[str, str] = {}  # role -> the repository's config, if not named as the role
    files: dict[str, list[str]] = {}  # role -> patterns, each of which adds its files
    sha256: dict[str, Digest] = {}  # path -> a hash that is known before the first fetch
    where: dict[str, str] = {}  # column -> value: the paired rows, or the queries, to keep
    facets: dict[str, str] = {}  # facet -> the column that holds it
    encoding: str | None = None  # of text tables that are not UTF-8
    columns: dict[str, str] = {}  # our name for a column -> the files' own
    first_page: Literal[0, 1] | None = None  # as the questions count; None: by their columns
    judge_by: Literal["page", "document"] = "page"  # for a question that cites no page
    languages: list[str] = []  # of the pages, for OCR and BM25; none: they are found
    render: RenderSettings = RenderSettings()
    protocol: str | None = None  # the default, for a copy of the data that one protocol uses
    metric: str = "ndcg@10"  # the metric that the benchmark's makers report first
    scorer: str | None = None  # the default for predicted answers
    answers: Source | None = None  # a fuller copy of the queries, if `source` has no answers
    license: str | None = None
    sensitive: bool = False  # its pages and text are handed on only with --sensitive
    translated: bool = False  # `sample` prefers the task that it translates
    official: ReportedCounts | None = None  # the makers' counts
    reported: list[ReportedCounts] = []  # other people's

    @property
    def reading(self) -> dict[str, object]:
        """Those settings that change what the tables' cells mean, and are not the default."""
        usual = TaskSpec(self.name, self.layout, self.source)
        return {k: getattr(self, k) for k in READING if getattr(self, k) != getattr(usual, k)}

    def source_of(self, role: str) -> Source:
        """Return where the files of one role come from."""
        return (self.answers if role == "answers" else self.sources.get(role)) or self.source

    def with_sources(self, change: Callable[[Source], Source]) -> "TaskSpec":
        """Return the spec with `change` applied to its main source and to each role's."""
        sources = {role: change(source) for role, source in self.sources.items()}
        return replace(self, source=change(self.source), sources=sources)

    def with_all_sources(self, change: Callable[[Source], Source]) -> "TaskSpec":
        """Return the spec with `change` applied to the source of its answers too."""
        answers = change(self.answers) if self.answers else None
        return replace(self.with_sources(change), answers=answers)

    def sourced(self, files: dict[str, list[Pin]]) -> list[SourcedPin]:
        """Pair each of the task's pinned files, given by role, with its source."""
        return [(self.source_of(role), pin) for role, pins in files.items() for pin in pins]


class Group(Settings, frozen=True):
    """Tasks that may be averaged: first within each part, then over the parts."""

    name: str
    parts: list[list[str]]
    protocol: str | None = None  # if set, the average has this name only under that protocol
    official: ReportedCounts | None = None

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks in all parts."""
        return [name for part in self.parts for name in part]


class Benchmark(Record, frozen=True):
    """A named set of tasks, with the groups of them that may be averaged."""

    name: str
    title: str
    tasks: list[TaskSpec]
    groups: list[Group]


def data_id(spec: TaskSpec, files: dict[str, list[Pin]]) -> str:
    """Return a digest of a task's content, which its name and render settings do not change."""
    return canonical.digest([spec.layout, spec.where, files, *spec.reading.items()])


class Bench(NamedTuple):
    """A BENCH argument. For a folder, it may have settings as a benchmark.toml could."""

    name: str
    settings: Mapping[str, Any] = {}

    @classmethod
    def several(
        cls,
        names: Iterable[str],
        columns: Mapping[str, str] = {},
        facets: Sequence[str] = (),
        languages: Sequence[str] = (),
        first_page: int | None = None,
        judge_by: str | None = None,
    ) -> list["Bench"]:
        """Return these arguments, with the settings that --column and the like give them all."""
        if first_page not in (None, 0, 1) or judge_by not in (None, "page", "document"):
            raise BadInput("first_page is 0 or 1, and judge_by is page or document", "Correct it.")
        settings = {
            "columns": dict(columns),
            "facets": {column: column for column in facets},
            "languages": [
                known.require_named(one) for text in languages for one in text.split(",")
            ],
            "first_page": first_page,
            "judge_by": judge_by,
        }
        given = {key: value for key, value in settings.items() if value not in (None, {}, [])}
        return [cls(name, given) for name in names]
