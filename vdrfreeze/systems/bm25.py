"""BM25 over the pages' text, as MTEB's baseline defines it. It needs no model."""

import time
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
import numpy as np

from vdrfreeze import canonical
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.catalog import lookup
from vdrfreeze.catalog.mteb import mteb_tasks
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.ranking import TOP, PoolPage, Ranking
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.task import Task
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.pipeline.ranking_rules import Rankings
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval.bm25 import terms
from vdrfreeze.retrieval.bm25.index import Index
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.systems.base import Description, Run

NAME = "bm25"
DESCRIPTION = "text baseline: BM25 as MTEB defines it, over the text that --text chooses"
LABEL = "full"  # of its one index, which is not compressed
ADVICE = "bm25 takes pages.language, pages.k1 and pages.b, as in --set pages.language=french."


class Bm25Settings(Settings, frozen=True):
    """What --set can change."""

    language: str = "auto"  # each task's own
    k1: Annotated[float, msgspec.Meta(ge=0, le=100)] = 1.5
    b: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.75

    def record(self) -> SystemRecord:
        """Describe BM25 with these settings, and with the rules of every language."""
        settings = msgspec.structs.asdict(self) | {"rules": canonical.digest(terms.languages())}
        return SystemRecord("bm25", NAME, system_id(settings, []), settings)

    def index(self, task: Task, texts: Iterator[str]) -> Index:
        """Index the texts of a task's pages."""
        return Index(texts, self.language_of(task), self.k1, self.b)

    def language_of(self, task: Task) -> str:
        """Return the language that was set, or else that of the task's queries, or else English."""
        if self.language != "auto":
            return self.language
        stated = (terms.language_named(text) for text in _stated_languages(task))
        by_script = terms.language_by_script(query.text for query in task.queries)
        return next(filter(None, stated), by_script or "english")


def parse_settings(assignments: Sequence[str]) -> Bm25Settings:
    """Read the --set of BM25. The "pages." before a name may be left out."""
    pairs = (assignment.partition("=") for assignment in assignments)
    given = {key.strip().removeprefix("pages."): value.strip(" \"'") for key, _, value in pairs}
    if (typed := given.get("language", "auto")) != "auto":
        language = terms.language_named(typed)
        if language is None:
            advice = f"Use one of {', '.join(sorted(terms.languages()))}, or its ISO code."
            raise BadInput(f"bm25 has no rules for the language {typed!r}", advice)
        given["language"] = language
    try:
        return msgspec.convert(given, Bm25Settings, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"bm25 with these settings: {error}", ADVICE) from error


def recorded_settings(record: SystemRecord) -> Bm25Settings:
    """Return the settings that a result names. Raises BadInput if they are not BM25's."""
    given = {key: value for key, value in record.settings.items() if key != "rules"}
    settings = convert(given, Bm25Settings, "the settings of bm25", "")
    if settings.language != "auto" and settings.language not in terms.languages():
        raise BadInput(f"bm25 has no rules for the language {settings.language!r}")
    return settings


class Bm25:
    """A `System` that indexes each task's text and searches it."""

    def __init__(self, executor: Executor, text: TextStage, settings: Bm25Settings) -> None:
        self._executor = executor
        self.text = text
        self.settings = settings

    def check(self, options: EvalOptions) -> None:
        self.text.check(degrades=bool(options.degrade))

    def required_files(self) -> list[FileRequest]:
        return []

    def forecast(self, workload: Workload) -> Forecast:
        unread = [task for task in workload.tasks if self.text.cached(task) is None]
        return Forecast(pages=workload._replace(tasks=unread).as_unread().unread_pages)

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        return map(self._run, tasks)

    def describe(self) -> Description:
        return Description(self.settings.record())

    def _run(self, task: ProtocolTask) -> Run:
        text = self.text.of(task)
        # These stages are too quick to cache, so the executor does not count them as computed.
        stage = self._executor.reporter.stage
        start = time.perf_counter()
        with stage("Indexing", len(task.pages), "page") as advance:
            index = self.settings.index(task.base, text.strings(advance))
        built = time.perf_counter()
        with stage("Searching", len(task.queries), "query") as advance:
            rankings = rank(task, index, advance)
        seconds = (time.perf_counter() - built) / len(task.queries)
        return Run(
            task,
            LABEL,
            (PoolPage(page.id, None, None) for page in task.pages),
            rankings,
            text.findings(task.pages),
            costs=Costs(built - start, seconds, 1 / seconds),
            size=index.size,
            text=text.record,
            notes=[f"the terms follow the rules for {self.settings.language_of(task.base)}"],
        )


def rank(task: ProtocolTask, index: Index, advance: Advance = lambda _: None) -> Rankings:
    """Rank every query of a task. A page with none of a query's terms scores 0, and is ranked."""
    rules = ranking_rules.tie_rules(task)
    by_rule: list[dict[int, Ranking]] = [{} for _ in rules]
    for page_rows, query_rows in ranking_rules.candidates(task):
        ids = [task.pages[row].id for row in page_rows]
        orders = [np.array(page_rows, np.int64)[np.argsort(rule(ids))] for rule in rules]
        spare = 1 + len(ids) - len(set(ids))  # with the ignored pages, all that `cut` can remove
        for row in query_rows:
            query = task.queries[row]
            scores = index.scores(query.text)
            for order, rankings in zip(orders, by_rule, strict=True):
                best = order[_best(scores[order], TOP + spare + len(query.ignored))]
                pages = [task.pages[page].id for page in best.tolist()]
                rankings[row] = ranking_rules.cut(task, query, pages, scores[best].tolist())
            advance(1)
    return Rankings(*([found[row] for row in sorted(found)] for found in by_rule))


def _best(scores: Integers, k: int) -> Integers:
    """Return the places of the k highest scores, best first. The earlier place wins a tie."""
    if len(scores) <= k:
        return np.argsort(-scores, kind="stable")
    floor = np.partition(scores, -k)[-k]
    above = np.flatnonzero(scores > floor)
    places = np.concatenate([above, np.flatnonzero(scores == floor)[: k - len(above)]])
    return places[np.argsort(-scores[places], kind="stable")]


def _stated_languages(task: Task) -> Iterator[str]:
    """Yield what may name a task's language, best first: its own files, and then the catalog."""
    yield task.language or ""
    family, *below = task.spec.name.split("/")
    family = family.partition("@")[0]
    known = mteb_tasks()
    for name in (family, f"{family}@mteb"):
        if entry := known.get("/".join([name, *below])):
            yield entry.languages
    if family in lookup.families():
        yield from reversed(below)  # as in miracl-vision/de
