"""A retrieval result, as every command opens it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.benchmarks import reload
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import index
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Costs, Manifest, Metrics, Score, TaskResult
from vdrfreeze.formats.ranking import Judgment, PoolPage, Ranking
from vdrfreeze.models.source import TaskEmbeddings
from vdrfreeze.results import result_vectors
from vdrfreeze.verifier import measuring, parents, retrieval, signed_result
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

OVERLAP_CUTOFF = 10
JUDGED_DEPTH = 10
TopPages = Mapping[str, list[str]]  # by query id


class RankedPages(Record, frozen=True):
    """A line of a result's rankings, without the scores, which take long to parse."""

    pages: list[str]
    query: str


class Outcome(NamedTuple):
    """Holds one query's judgments, the pages that it retrieved, and its metrics."""

    judgment: Judgment
    pages: list[str]  # ids, the best first
    metrics: Metrics

    @property
    def rank(self) -> int | None:
        """Return the best relevant page's rank, from 1, or None if it is not in the top 100."""
        relevant = {page for page, grade in self.judgment.grades if grade > 0}
        return next((rank for rank, page in enumerate(self.pages, 1) if page in relevant), None)


@dataclass(frozen=True, eq=False)
class Result:
    """A result whose files are as they were signed."""

    signed: SignedResult
    manifest: Manifest
    name: str  # tells it from the other results that are shown
    is_trusted: bool = True  # False: no key that the user trusts has signed it

    @classmethod
    def of(cls, signed: SignedResult, is_trusted: bool = True) -> "Result":
        """Wrap a signed folder. Raises BadInput if it holds answers or an audit."""
        manifest = signed.retrieval()
        return cls(signed, manifest, manifest.name, is_trusted)

    @classmethod
    def load(cls, path: Path) -> "Result":
        """Open a result, whoever signed it. Raises CheckFailed unless its metrics hold."""
        signed = signed_result.read(path)
        retrieval.check(signed)
        return cls.of(signed)

    @property
    def path(self) -> Path:
        """Its folder."""
        return self.signed.folder

    @property
    def indexes(self) -> list[str]:
        """The names of its indexes, in order."""
        return list(dict.fromkeys(scored.score.index for scored in self.scores()))

    @property
    def protocols(self) -> list[str]:
        """The names of its protocols, in order."""
        return list(dict.fromkeys(scored.score.protocol for scored in self.scores()))

    @property
    def parents(self) -> list["Result"]:
        """The results from which it is derived."""
        return [Result.of(parent, self.is_trusted) for parent in self.signed.parents()]

    def with_metrics(self, metrics: Iterable[str]) -> "Result":
        """Return the result with these metrics too, and its tasks' own, whether signed or not."""
        wanted = dict.fromkeys([*metrics, *(task.spec.metric for task in self.manifest.tasks)])
        return dataclasses.replace(
            self, manifest=measuring.with_metrics(self.signed, self.manifest, wanted)
        )

    def with_tasks(self, tasks: list[TaskResult]) -> "Result":
        """Return the result with only these of its tasks."""
        return dataclasses.replace(self, manifest=replace(self.manifest, tasks=tasks))

    def scores(
        self, task: str | None = None, index: str | None = None, protocol: str | None = None
    ) -> Iterator["Scored"]:
        """Yield every score, or those of this task, index and protocol."""
        for own in self.manifest.tasks:
            for score in own.results if task in (None, own.name) else ():
                if index in (None, score.index) and protocol in (None, score.protocol):
                    yield Scored(self, own, score)

    def scored(self, task: str | None, index: str | None) -> "Scored":
        """Return the score that --task and --index choose, under the first protocol."""
        return next(self.scores(self.task(task).name, self.index(index)))

    def index(self, text: str | None) -> str:
        """Return the result's name for an index, however the user spelt it, or else its first."""
        text = text or self.indexes[0]
        name = text if text in self.indexes else str(index.parse(text)[0])
        return self.choose("index", name, self.indexes)

    def task(self, name: str | None) -> TaskResult:
        """Return the task with this name, or the only one."""
        tasks = {task.name: task for task in self.manifest.tasks}
        if name is None and sum(not task.variant for task in tasks.values()) > 1:
            problem = f"{self.path} has several tasks"
            raise BadInput(problem, "Name one with --task.", list(tasks))
        return tasks[self.choose("task", name or next(iter(tasks)), list(tasks))]

    def choose(self, noun: str, name: str, known: Sequence[str]) -> str:
        """Return `name`, or raise BadInput with the `known` ones if it is not among them."""
        if name not in known:
            raise BadInput(f"{self.path} has no {noun} {name}", "Use one of these.", known)
        return name


class Scored(NamedTuple):
    """One task's score under one index and protocol. Its files are read on demand."""

    result: Result
    task: TaskResult
    score: Score

    @property
    def costs(self) -> Costs | None:
        """What the signer states that its index costs."""
        return self.result.manifest.run.costs.get(self.task.name, {}).get(self.score.index)

    def judgments(self) -> list[Judgment]:
        """Return the judged queries, in order."""
        return self.result.signed.lines(self.score.digests.judgments, Judgment)

    def rankings(self) -> list[Ranking]:
        """Return the signed rankings."""
        return self.result.signed.lines(self.score.digests.rankings, Ranking)

    def top_pages(self, for_mrr: bool = False) -> TopPages:
        """Return each query's pages, best first. MRR may have rankings of its own."""
        digests = self.score.digests
        digest = (for_mrr and digests.mrr_rankings) or digests.rankings
        return {line.query: line.pages for line in self.result.signed.lines(digest, RankedPages)}

    def outcomes(self) -> dict[str, Outcome]:
        """Measure each judged query by all of the score's metrics."""
        pages = self.top_pages()
        rows = measuring.by_query(self.result.signed, self.score, self.score.metrics)
        return {
            judgment.query: Outcome(judgment, pages.get(judgment.query, []), metrics)
            for judgment, metrics in zip(self.judgments(), rows, strict=True)
        }

    def overlap_with_full(self) -> float | None:
        """Return how much of the top 10 of `full` it keeps, if the result has that index."""
        full = next(self.result.scores(self.task.name, "full", self.score.protocol), None)
        if full is None or not self.score.has_vectors:
            return None
        if full.score.digests.rankings == self.score.digests.rankings:
            return 1.0
        return overlap(self.top_pages(), full.top_pages())

    def judged(
        self, depths: Sequence[int] = (JUDGED_DEPTH,), if_unranked: float = 0
    ) -> list[float]:
        """Return, for each depth, the mean share of a query's top pages that have any grade."""
        top = self.top_pages()
        by_query = []
        for judgment in self.judgments():
            graded = dict(judgment.grades)
            found = [page in graded for page in top.get(judgment.query, [])[: max(depths)]]
            by_query.append([fmean(found[:k]) if found else if_unranked for k in depths])
        return [fmean(shares) for shares in zip(*by_query, strict=True)] or [0] * len(depths)

    def read(self, store: Store, copies: Sequence[Path] = ()) -> ProtocolTask:
        """Read its task from the pinned files, by the rules that made the result."""
        revision = self.result.manifest.run.revision
        return reload.protocol_tasks(store, self.task, copies, revision)[self.score.protocol]

    def rows_of(self, task: ProtocolTask) -> ProtocolTask:
        """Return the task with the rows of its pool: one for each chunk, if it has chunks."""
        if not self.score.has_chunks:
            return task
        return task.with_rows(
            one.id for one in self.result.signed.lines(self.score.digests.pool, PoolPage)
        )

    def vectors(self, store: Store) -> TaskEmbeddings:
        """Return the vectors that it names. Raises Unavailable if the store lacks any."""
        return result_vectors.find(store, self.result.signed, self.score)

    def text(self, ws: Workspace, task: ProtocolTask) -> TaskText | None:
        """Return the pages' text that it names, if any. What the store has lost is made again."""
        record = self.score.text
        if record and not ws.store.blobs.holds(record.sha256):
            return TextStage.as_signed(ws, record).of(task)
        return TaskText(ws.store, record) if record else None

    def sources(self) -> list["Scored"]:
        """Return the parents' scores from which this one is derived."""
        names = (self.task.name, self.score.protocol)
        return [Scored(one, *parents.source(one.manifest, *names)) for one in self.result.parents]


def overlap(own: TopPages, full: TopPages) -> float | None:
    """Return the share of a query's top 10 under `full` that `own` has too, on average."""
    tops = (
        (own.get(query, [])[:OVERLAP_CUTOFF], pages[:OVERLAP_CUTOFF])
        for query, pages in full.items()
    )
    shares = [len(set(pages).intersection(kept)) / len(pages) for kept, pages in tops if pages]
    return fmean(shares) if shares else None
