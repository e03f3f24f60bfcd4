"""A reranking: a cross-encoder puts the best pages of another system in a new order."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Self, TypeVar

from msgspec.structs import replace

from vdrfreeze import limits
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Costs, Manifest
from vdrfreeze.formats.ranking import TOP, PoolPage, Ranking
from vdrfreeze.metrics.reranking import Reranking
from vdrfreeze.models import cut_pages, finding, pairs, usage
from vdrfreeze.models.base import PIXELS, Model
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.models.pairs import Content, Pair, Pixels
from vdrfreeze.results.result import Result
from vdrfreeze.retrieval import ranking_rules
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.systems.base import (
    FULL,
    Description,
    Parents,
    Run,
    System,
    bare_pool,
    derived_record,
    recorded_text,
    text_for,
)
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.workspace import Workspace

DEFAULT_TOP = 20
UNREAD = -pairs.LIMIT * pairs.UNIT  # for a page that an imported run has and the pool lacks

Read = TypeVar("Read", bound=Content)
PairScores = dict[str, int]  # one query's, by page id


class Reranker(System):
    """Reranks one parent."""

    kinds = ("rerank", "visual-rerank")
    scale = pairs.UNIT

    def __init__(
        self, ws: Workspace, model: Model, rule: Reranking, text: TextStage | None
    ) -> None:
        super().__init__(ws)
        self._model = model
        self._rule = rule
        self._text = None if model.reads == PIXELS else text

    @classmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        return spec.rerank is not None

    @classmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        rule = Reranking(DEFAULT_TOP if spec.top is None else spec.top)
        limits.require_integer("top", rule.top, 1, TOP)
        if isinstance(spec.model, str) and spec.model == "bm25":
            advice = "Name a cross-encoder, as in st:cross-encoder/ms-marco-MiniLM-L6-v2."
            raise BadInput("bm25 ranks whole pools, and cannot score pairs", advice)
        model = finding.named(ws, spec.model, spec.changes, reranks=True)
        return cls(ws, model, rule, text_for(ws, spec, model))

    @classmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        record = result.manifest.system
        rule = convert(record.settings, Reranking, "the reranking", "")
        return cls(
            ws, finding.recorded(ws, record, copies), rule, recorded_text(ws, result, copies)
        )

    @classmethod
    def model_of(cls, spec: SystemSpec) -> object:
        return spec.model

    def check(self, options: EvalOptions) -> None:
        if self._text:
            self._text.check(bool(options.degrade))

    def required_files(self) -> list[FileRequest]:
        return self._model.required_files()

    def forecast(self, workload: Workload) -> Forecast:
        pages: list[str | None] = []
        queries = workload.unread_texts
        for task in workload.tasks if self._ws.is_dry else ():
            self._model.for_task(task.base)
            # Which pages will be read is not known yet, so each is taken as often as any other.
            known = self._text.of(task) if self._text and self._text.is_quick(task) else None
            texts = [one.text for one in known] if known else [None] * len(task.pages)
            pairs_of_task = len(task.queries) * min(self._rule.top, len(task.pages))
            pages += islice(cycle(texts), pairs_of_task * len(texts) // len(task.pages))
            queries += [query.text for query in task.queries]
        pages += [None] * (workload.unread_queries * self._rule.top)
        traffic = self._model.traffic(pages, queries) if self._ws.is_dry else None
        return Forecast(pairs=workload.queries * self._rule.top, traffic=traffic)

    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        for task in tasks:
            self._model.for_task(task.base)  # which may refuse the task
            (parent,) = parents(task)
            yield (
                self._by_text(task, parent, self._text)
                if self._text
                else self._by_pixels(task, parent)
            )

    def describe(self, parents: Sequence[Manifest]) -> Description:
        model = self._model.record()
        record = derived_record(
            "rerank" if self._text else "visual-rerank",
            f"rerank({parents[0].name}, {model.name})",
            {"top": self._rule.top, "model": {"kind": model.kind, "settings": model.settings}},
            parents,
            model.files,
        )
        provider = self._model.provider(self._ws)
        return Description(replace(record, origin=model.origin | {"model": model.name}), provider)

    def _by_text(self, task: ProtocolTask, parent: Sequence[Ranking], stage: TextStage) -> Run:
        text = stage.of(task)
        task = text.rows_of(task)
        rankings = self._rank(task, text.refs, parent)
        read = [ranking.pages[: self._rule.top] for ranking in rankings.main]
        findings = text.findings(task.pages) + cut_findings(self._ws, self._model, task, text, read)
        return Run(
            task,
            FULL,
            bare_pool(task.pages),
            rankings,
            findings,
            costs=self._costs(task, text.refs, parent),
            text=text.record,
        )

    def _by_pixels(self, task: ProtocolTask, parent: Sequence[Ranking]) -> Run:
        renderer = PageRenderer(self._ws)
        (requests,) = renderer.render_tasks([task])
        pages = [Pixels(request, renderer.for_worker(request)) for request in requests]
        pool = [PoolPage(p.id, one.digest, None) for p, one in zip(task.pages, pages, strict=True)]
        rankings = self._rank(task, pages, parent)
        findings = renderer.findings(task.base)
        return Run(task, FULL, pool, rankings, findings, costs=self._costs(task, pages, parent))

    def _costs(
        self, task: ProtocolTask, contents: Sequence[Content], parent: Sequence[Ranking]
    ) -> Costs:
        ws, model = self._ws, self._model
        by_id = _by_id(task, contents)
        lists = [
            [
                Pair(query.text, one)
                for page in ranking.pages[: self._rule.top]
                for one in by_id.get(page, ())
            ]
            for query, ranking in timing.sample(list(zip(task.queries, parent, strict=True)))
        ]
        job = pairs.ScorePairs(model.loader())
        key = model.cache_keys("page", model.provider(ws)).key().hex()
        subject = [key, [[(query, page.digest) for query, page in own] for own in lists]]
        each = fmean(map(len, lists))
        seconds = usage.query_seconds(
            ws, model, subject, lambda own: list(job.run(ws.store, ws.machine, own)), lists, each
        )
        tokens, cost = usage.of(ws, model, "query", [key, task.base.spec.name], each)
        return Costs(query_seconds=seconds, page_seconds={}, query_tokens=tokens, query_cost=cost)

    def _rank(
        self, task: ProtocolTask, contents: Sequence[Content], parent: Sequence[Ranking]
    ) -> Rankings:
        wanted = {row: ranking.pages[: self._rule.top] for row, ranking in enumerate(parent)}
        scores = score_pages(self._ws, self._model, task, contents, wanted)
        return rank(task, self._rule, parent, list(scores.values()))


def score_pages(
    ws: Workspace,
    model: Model,
    task: ProtocolTask,
    contents: Sequence[Content],
    wanted: Mapping[int, Sequence[str]],
) -> dict[int, PairScores]:
    """Score the pages that are `wanted` for each query's row. `contents` is in the pool's order."""
    by_id = _by_id(task, contents)
    asked = [
        (row, page, one)
        for row, pages in wanted.items()
        for page in pages
        for one in by_id.get(page, ())
    ]
    scores = pairs.score(ws, model, [Pair(task.queries[row].text, one) for row, _, one in asked])
    best = {row: dict.fromkeys(pages, UNREAD) for row, pages in wanted.items()}
    for (row, page, _), score in zip(asked, scores, strict=True):
        best[row][page] = max(best[row][page], score)
    return best


def _by_id(task: ProtocolTask, contents: Sequence[Read]) -> dict[str, list[Read]]:
    """Return what is read of each page: all its chunks, or else its first row."""
    by_id: dict[str, list[Read]] = {}
    for page, content in zip(task.pages, contents, strict=True):
        if task.unchunked or page.id not in by_id:
            by_id.setdefault(page.id, []).append(content)
    return by_id


def cut_findings(
    ws: Workspace,
    model: Model,
    task: ProtocolTask,
    text: TaskText,
    reranked: Sequence[Sequence[str]],
) -> list[Finding]:
    """Return the finding on the pages that lose their end. `reranked` has each query's pages."""
    cutting = model.cutting()
    if cutting is None:
        return []
    refs = _by_id(task, text.refs)
    readings = [
        cut_pages.GivenPage(page, ref, query.text)
        for query, pages in zip(task.queries, reranked, strict=True)
        for page in pages
        for ref in refs.get(page, ())
    ]
    return cut_pages.findings(ws, cutting, readings)


def rank(
    task: ProtocolTask, rule: Reranking, parent: Sequence[Ranking], scores: Sequence[PairScores]
) -> Rankings:
    """Rerank each of a parent's rankings. No score is clamped: a logit's sign means nothing."""
    row_of = {page: row for row, page in enumerate(dict.fromkeys(p.id for p in task.pages))}
    by_rule: list[list[Ranking]] = []
    for tie_rule in ranking_rules.tie_rules(task):
        by_rule.append([])
        for ranking, pair_scores in zip(parent, scores, strict=True):
            values = rule.scores(ranking, pair_scores)
            pages = sorted(values, key=lambda page: row_of.get(page, len(row_of)))
            ties = dict(zip(pages, tie_rule(pages), strict=True))
            pages.sort(key=lambda page: (-values[page], ties[page]))
            by_rule[-1].append(Ranking(pages, ranking.query, [values[page] for page in pages]))
    return Rankings(*by_rule)
