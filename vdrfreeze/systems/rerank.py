"""A reranking: a cross-encoder puts the best pages of another system in a new order."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from vdrfreeze import limits
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.choices import TextMode
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.ranking import TOP, PoolPage, Ranking
from vdrfreeze.metrics.reranking import Reranking
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.embed import cut_pages
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.pipeline.models import pairs, records
from vdrfreeze.pipeline.models.pairs import Content, CrossEncoder, Pair, Pixels
from vdrfreeze.pipeline.ranking_rules import Rankings
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.pipeline.text.stored import TaskText
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.home import Store
from vdrfreeze.systems.base import Description, Run
from vdrfreeze.systems.derived import DerivedSystem

DEFAULT_TOP = 20
UNREAD = (
    -pairs.LIMIT * pairs.UNIT
)  # the score of a page that an imported run has and the pool lacks

PairScores = dict[str, int]  # one query's, by page id


class Reranker(DerivedSystem):
    """A `System` that reranks one parent. `text` is as --text takes it."""

    def __init__(
        self,
        store: Store,
        executor: Executor,
        model: CrossEncoder,
        rule: Reranking,
        text: TextMode | None,
    ) -> None:
        super().__init__()
        self._store = store
        self._executor = executor
        self._model = model
        self._rule = rule
        self._text = None if model.reads == "pixels" else TextStage(store, executor, text)

    def check(self, options: EvalOptions) -> None:
        if self._text:
            self._text.check(bool(options.degrade), options.locked)

    def required_files(self) -> list[FileRequest]:
        return self._model.required_files()

    def forecast(self, workload: Workload) -> Forecast:
        return Forecast(pairs=workload.queries * self._rule.top)

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        for task in tasks:
            yield self._by_text(task, self._text) if self._text else self._by_pixels(task)

    def derive(self, task: ProtocolTask, rankings: Sequence[Sequence[Ranking]]) -> Rankings:
        if self._text:
            return self._rank(task, self._text.of(task).refs, rankings[0])
        renderer = PageRenderer(self._store, self._executor)
        return self._rank(task, _pixels(renderer, task), rankings[0])

    def describe(self) -> Description:
        model = self._model.record()
        record = self.record(
            "rerank" if self._text else "visual-rerank",
            f"rerank({self.parent_names[0]}, {model.name})",
            {"top": self._rule.top} | records.reranker_settings(model),
            model.files,
        )
        provider = self._executor.provider if self._model.uses_onnxruntime else None
        return Description(replace(record, origin=records.reranker_origin(model)), provider)

    def _by_text(self, task: ProtocolTask, stage: TextStage) -> Run:
        text = stage.of(task)
        run = self._reranked(task, text.refs)
        read = [ranking.pages[: self._rule.top] for ranking in run.rankings.main]
        cut = cut_findings(self._store, self._executor, self._model, task, text, read)
        return run._replace(text=text.record, findings=text.findings(task.pages) + cut)

    def _by_pixels(self, task: ProtocolTask) -> Run:
        renderer = PageRenderer(self._store, self._executor)
        pages = _pixels(renderer, task)
        pool = [PoolPage(p.id, one.digest, None) for p, one in zip(task.pages, pages, strict=True)]
        return self._reranked(task, pages)._replace(
            pool=pool, findings=renderer.findings(task.base)
        )

    def _reranked(self, task: ProtocolTask, contents: Sequence[Content]) -> Run:
        (parent,) = self.parent_rankings(task)
        return self.run(task, self._rank(task, contents, parent))

    def _rank(
        self, task: ProtocolTask, contents: Sequence[Content], parent: Sequence[Ranking]
    ) -> Rankings:
        wanted = {row: ranking.pages[: self._rule.top] for row, ranking in enumerate(parent)}
        scores = score_pages(self._store, self._executor, self._model, task, contents, wanted)
        return rank(task, self._rule, parent, list(scores.values()))


def _pixels(renderer: PageRenderer, task: ProtocolTask) -> list[Pixels]:
    (requests,) = renderer.render_tasks([task])
    return [Pixels(request, renderer.for_worker(request)) for request in requests]


def named(
    fetcher: Fetcher,
    executor: Executor,
    model: str,
    top: int | None,
    settings: Sequence[str],
    text: TextMode | None,
    locked: bool,
) -> Reranker:
    """Return the system that --rerank and --top name. `settings` are the model's, as in --set."""
    rule = Reranking(DEFAULT_TOP if top is None else top)
    limits.require_integer("top", rule.top, 1, TOP)
    scorer = pairs.cross_encoder(fetcher, executor, model, settings, locked)
    return Reranker(fetcher.store, executor, scorer, rule, text)


def score_pages(
    store: Store,
    executor: Executor,
    model: CrossEncoder,
    task: ProtocolTask,
    contents: Sequence[Content],
    wanted: Mapping[int, Sequence[str]],
) -> dict[int, PairScores]:
    """Score the pages that are `wanted` for each query's row. `contents` is in the pool's order."""
    by_id: dict[str, Content] = {}
    for page, content in zip(task.pages, contents, strict=True):
        by_id.setdefault(page.id, content)
    asked = [(row, page) for row, pages in wanted.items() for page in pages if page in by_id]
    listed = [Pair(task.queries[row].text, by_id[page]) for row, page in asked]
    found = dict(zip(asked, pairs.score(store, executor, model, listed), strict=True))
    return {
        row: {page: found.get((row, page), UNREAD) for page in pages}
        for row, pages in wanted.items()
    }


def cut_findings(
    store: Store,
    executor: Executor,
    model: CrossEncoder,
    task: ProtocolTask,
    text: TaskText,
    reranked: Sequence[Sequence[str]],
) -> list[Finding]:
    """Return the finding on the pages that lose their end. `reranked` has each query's pages."""
    cutting = model.cutting()
    if cutting is None:
        return []
    refs = {page.id: ref for page, ref in zip(task.pages, text.refs, strict=True)}
    readings = [
        cut_pages.Reading(page, refs[page], query.text)
        for query, pages in zip(task.queries, reranked, strict=True)
        for page in pages
        if page in refs
    ]
    return cut_pages.findings(store, executor, cutting, readings)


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
