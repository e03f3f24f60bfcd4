"""The interface that every system implements, and the runs that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Costs, Manifest
from vdrfreeze.formats.ranking import PoolPage, Ranking, TextRecord
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.task import Page
from vdrfreeze.models import finding
from vdrfreeze.models.base import Model
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.retrieval.heat import Heat
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.verifier.parents import described
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.workspace import Workspace

FULL = "full"  # the label of an index that is not compressed
# Gives each parent's rankings of a task, from its first index and in the order of the queries.
Parents = Callable[[ProtocolTask], Sequence[Sequence[Ranking]]]
# Takes a page's row, and gives its heat map with the names of the query's tokens.
Trace = Callable[[int], tuple[Heat, list[str]]]


class IndexFacts(NamedTuple):
    """What a system with stored vectors says about the index that it searched."""

    vectors: int
    size: int  # in bytes
    full_size: int  # of the same pages, uncompressed
    digest: str  # of the list of its entries
    query_vectors: bytes  # the file that lists the queries' vectors
    notes: list[str]


class Run(NamedTuple):
    """A system's rankings for one task, under one protocol, from one of its indexes."""

    task: ProtocolTask
    label: str  # of the index, as the result shows it
    pool: Iterable[PoolPage]
    rankings: Rankings
    findings: Sequence[Finding]
    facts: IndexFacts | None = None
    costs: Costs | None = None
    size: int | None = None  # in bytes, of an index that has no `facts`
    text: TextRecord | None = None  # of the pages, if the system read it
    notes: Sequence[str] = ()  # on an index that has no `facts`
    languages: dict[str, list[str]] | None = None  # by whose rules BM25 cut each script


class Description(NamedTuple):
    """A system's record for the manifest, and what it ran on."""

    record: SystemRecord
    provider: str | None = None
    kernel: str | None = None


class Answer(NamedTuple):
    """A system's ranking for one new query."""

    ranking: Ranking
    scale: int  # the score that stands for 1
    trace: Trace | None = None
    text: TaskText | None = None  # of the pages, if the system read it


IndexColumns = dict[str, Any]  # one page's, chunk's or query's columns in an exported index


class IndexEncoder(NamedTuple):
    """Gives new pages and queries the form of one index."""

    pages: Callable[[ProtocolTask], Iterable[tuple[Page, IndexColumns]]]  # each of a task's rows
    queries: Callable[[Sequence[str]], Iterable[IndexColumns]]


class System(ABC):
    """Whatever ranks pages. Its rankings follow `ranking_rules`, in any order of the corpus."""

    kinds: ClassVar[Sequence[str]] = ()  # the rows of `SYSTEM_KINDS` that its records have
    scale: ClassVar[int] = 1  # the score that stands for 1

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws

    @classmethod
    @abstractmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        """Say whether a spec describes a system of this kind."""

    @classmethod
    @abstractmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        """Make the system that a spec describes. Raises BadInput for a wrong setting."""

    @classmethod
    @abstractmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        """Make a result's system again, trusting nothing that it reads there."""

    @classmethod
    def model_of(cls, spec: SystemSpec) -> object:
        """Return what names the spec's model, or None if it has none."""
        return None

    @classmethod
    def takes(cls, spec: SystemSpec, key: str) -> bool:
        """Say whether the system has a setting of this name, without making it."""
        model = cls.model_of(spec)
        return model is not None and finding.class_named(model).takes(model, key)

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        """Describe a result's system in a line."""
        return f"{manifest.system.description} ({manifest.system.name})"

    @property
    def indexes(self) -> list[str]:
        """The labels of the scores that it gives each task under each protocol."""
        return [FULL]

    def check(self, options: EvalOptions) -> None:  # noqa: B027 - most have nothing to check
        """Raise an error for whatever can fail on the arguments alone, before the long work."""

    def required_files(self) -> list[FileRequest]:
        """Return the files to fetch together with the benchmark's."""
        return []

    def forecast(self, workload: Workload) -> Forecast:
        """Say what `retrieve` would have to compute and store, without doing any of it."""
        return Forecast()

    @abstractmethod
    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        """Yield a run for each index and task. One task's runs go by index, then by protocol."""

    @abstractmethod
    def describe(self, parents: Sequence[Manifest]) -> Description:
        """Describe the system that made those runs."""

    def encoder(self, scored: Scored, task: ProtocolTask) -> IndexEncoder | None:
        """Return what gives pages and queries the form of a result's index, if it has one."""
        return None

    def ask(self, task: ProtocolTask, parents: Sequence[Answer], scored: Scored | None) -> Answer:
        """Rank a task's pages for its only query. `scored` names any stored index."""
        run = next(self.retrieve([task], lambda _: [[parent.ranking] for parent in parents]))
        trace = next((parent.trace for parent in parents if parent.trace), None)
        text = next((parent.text for parent in parents if parent.text), None)
        own = TaskText(self._ws.store, run.text) if run.text else None
        return Answer(run.rankings.main[0], self.scale, trace, text or own)


def bare_pool(pages: Iterable[Page]) -> Iterator[PoolPage]:
    """Yield the pool of a system that has neither pixels nor vectors."""
    return (PoolPage(page.id, None, None) for page in pages)


def text_stage(ws: Workspace, spec: SystemSpec, implied: str | None = None) -> TextStage:
    """Return the stage that gives a spec's system its text."""
    return TextStage(ws, implied or spec.text, spec.chunking)


def recorded_text(ws: Workspace, result: Result, copies: Sequence[Path]) -> TextStage:
    """Return the stage with the settings by which a result's text was made."""
    return TextStage.as_recorded(ws, next(result.scores()).score.text or None, copies)


def text_for(ws: Workspace, spec: SystemSpec, model: Model) -> TextStage | None:
    """Return the stage for a spec's model, or None if that reads no text."""
    if "text" in model.reads:
        return text_stage(ws, spec, model.implied_text)
    if spec.chunking:
        advice = "Name the text system that it is for, as in --set bm25:pages.chunk=200."
        raise BadInput(f"{model.name} reads no text, so pages.chunk has nothing to cut", advice)
    return None


def derived_record(
    kind: str,
    name: str,
    settings: dict[str, Any],
    parents: Sequence[Manifest],
    files: Sequence[Pin] = (),
) -> SystemRecord:
    """Return the record of a system that has parents. It has no id if one was imported."""
    settings = settings | {"parents": described(parents)}
    is_imported = any(parent.system.is_imported for parent in parents)
    identity = None if is_imported else system_id(settings, files)
    return SystemRecord(kind, name, identity, settings, list(files))
