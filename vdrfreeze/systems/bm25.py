"""BM25 over the pages' text. It needs no model."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from vdrfreeze import canonical
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.text import task_languages
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats.base import Settings, convert
from vdrfreeze.formats.manifest import Costs, Manifest, Score
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.formats.settings import CHUNK_KEYS, Changes
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.languages import detect, known
from vdrfreeze.languages.detect import ByScript
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.progress import Advance, Reporter
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.retrieval import heat, ranking_rules
from vdrfreeze.retrieval.bm25 import sparse, terms
from vdrfreeze.retrieval.bm25.index import SCALE, Fields, InvertedIndex
from vdrfreeze.retrieval.bm25.terms import Vocabulary
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.systems.base import (
    FULL,
    Answer,
    Description,
    IndexColumns,
    IndexEncoder,
    Parents,
    Run,
    System,
    bare_pool,
    recorded_text,
    text_stage,
)
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.workspace import Workspace

NAME = "bm25"
DESCRIPTION = "text baseline: BM25 in any language, over the text that --text chooses"
KEYS = ("pages.language", "pages.terms", "pages.k1", "pages.b")
ADVICE = f"bm25 takes {', '.join((*KEYS, *CHUNK_KEYS))}, as in --set pages.language=french."


class Bm25Settings(Settings, frozen=True):
    """What --set can change."""

    language: str = "auto"  # each task's own; or else some, with commas between them
    k1: Annotated[float, msgspec.Meta(ge=0, le=100)] = 1.5
    b: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.75
    terms: Literal["auto", "scripts", "mteb"] = "auto"  # auto: MTEB's rule only under its protocol

    def record(self) -> SystemRecord:
        """Describe BM25 with these settings, and with the rules of every language."""
        settings = msgspec.structs.asdict(self) | {"rules": canonical.digest(known.stemming())}
        if self.terms == "mteb":  # which is what a result without this setting followed
            del settings["terms"]
        return SystemRecord("bm25", NAME, system_id(settings, []), settings)

    def languages_of(self, task: ProtocolTask, pages: Iterable[str]) -> ByScript | None:
        """Return each script's languages, given some of the pages. MTEB's rule needs none."""
        if self._follows_mteb(task.protocol.name):
            return None
        base = task.base
        chosen = (
            task_languages.of_pages(base) if self.language == "auto" else self.language.split(",")
        )
        texts = chain(pages, task_languages.query_sample(base))
        found = detect.by_script(texts, task_languages.of_queries(base)) | detect.by_script(
            (), chosen
        )
        return {script: _with_own_rules(languages) for script, languages in found.items()}

    def signed_languages(self, score: Score) -> ByScript | None:
        """Return what a score says that `languages_of` found, so that no detector is needed.

        Raises CheckFailed if that does not fit these settings.
        """
        signed = None if score.languages is msgspec.UNSET else score.languages
        chosen = detect.by_script((), [] if self.language == "auto" else self.language.split(","))
        is_chosen = all((signed or {}).get(s) == _with_own_rules(own) for s, own in chosen.items())
        if (signed is None) != self._follows_mteb(score.protocol) or not (
            signed is None or is_chosen
        ):
            raise CheckFailed("the languages of a score are not those of BM25's settings")
        return signed

    def vocabularies(self, task: Task, languages: ByScript | None) -> list[Vocabulary]:
        """Return one for each field: as many as one script has languages."""
        if languages is None:
            return [terms.ByMtebRule(self._mteb_language(task))]
        fields = range(max(map(len, languages.values()), default=1))
        return [
            terms.ByScript({s: own[n % len(own)] for s, own in languages.items()}) for n in fields
        ]

    def index(
        self,
        task: Task,
        languages: ByScript | None,
        texts: Callable[[], Iterable[str]],
        rows: Sequence[int] | None = None,
    ) -> Fields:
        """Index a task's pages. `texts` gives their texts, once for each field."""
        vocabularies = self.vocabularies(task, languages)
        indexes = [
            InvertedIndex(texts(), vocabulary, self.k1, self.b) for vocabulary in vocabularies
        ]
        return Fields(indexes, languages is None, None if rows is None else np.array(rows))

    def note(self, task: Task, languages: ByScript | None) -> str:
        """Say by which rules the text was cut."""
        if languages is None:
            return f"the terms follow MTEB's rule for {self._mteb_language(task)}"
        names = [language for own in languages.values() for language in own] or ["english"]
        return f"the terms follow the rules for {', '.join(names)}"

    def _follows_mteb(self, protocol: str) -> bool:
        return self.terms == "mteb" or (self.terms == "auto" and protocol == "mteb")

    def _mteb_language(self, task: Task) -> str:
        """Return the language that was set, or else that of the task's queries, or else English."""
        if self.language != "auto":
            return self.language.partition(",")[0]
        stated = map(
            known.named,
            [*task.spec.languages, task.language or "", *task_languages.in_catalog(task)],
        )
        with_rules = (language for language in stated if language in known.stemming())
        return next(with_rules, None) or terms.mteb_language(query.text for query in task.queries)


def chosen_settings(changes: Changes) -> Bm25Settings:
    """Return the settings that --set chose."""
    given = {key.removeprefix("pages."): value for key, value in changes.items()}
    if unknown := [key for key in changes if key not in KEYS]:
        raise BadInput(f"bm25 has no setting {unknown[0]}", ADVICE)
    try:
        if (typed := str(given.get("language", "auto"))) != "auto":
            given["language"] = ",".join(map(known.require_named, typed.split(",")))
        return msgspec.convert(given, Bm25Settings, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"bm25 with these settings: {error}", ADVICE) from error
    except BadInput as error:
        raise BadInput(f"bm25: {error.problem}", error.advice) from error


def recorded_settings(record: SystemRecord) -> Bm25Settings:
    """Return the settings that a result names. Raises BadInput if they are not BM25's."""
    given = {key: value for key, value in record.settings.items() if key != "rules"}
    settings = convert({"terms": "mteb"} | given, Bm25Settings, "the settings of bm25", "")
    for language in settings.language.split(","):
        if language != "auto" and known.named(language) != language:
            raise BadInput(f"bm25 has no rules for the language {language!r}")
    return settings


def _with_own_rules(languages: list[str]) -> list[str]:
    """Keep the languages that have a stemmer, since any field finds the words of the others."""
    rules = known.stemming()
    stemmed = [name for name in languages if name in rules and rules[name].terms == "stems"]
    return stemmed or languages[:1]


class Bm25(System):
    """Indexes each task's text, and searches it."""

    kinds = ("bm25",)
    scale = SCALE

    def __init__(self, ws: Workspace, text: TextStage, settings: Bm25Settings) -> None:
        super().__init__(ws)
        self.text = text
        self.settings = settings

    @classmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        return isinstance(spec.encoder, str) and spec.encoder == NAME

    @classmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        return cls(ws, text_stage(ws, spec), chosen_settings(spec.changes))

    @classmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        return cls(ws, recorded_text(ws, result, copies), recorded_settings(result.manifest.system))

    @classmethod
    def takes(cls, spec: SystemSpec, key: str) -> bool:
        return key in (*KEYS, *CHUNK_KEYS)

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        return f"{manifest.system.name}, a text baseline: it sees no charts or layout"

    def check(self, options: EvalOptions) -> None:
        self.text.check(bool(options.degrade))

    def forecast(self, workload: Workload) -> Forecast:
        unread = [
            task
            for task in workload.tasks
            if self.text.mode != "file" and not self.text.cached(task)
        ]
        return Forecast(pages=workload._replace(tasks=unread).as_unread().unread_pages)

    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        return map(self._run, tasks)

    def describe(self, parents: Sequence[Manifest]) -> Description:
        return Description(self.settings.record())

    def ask(self, task: ProtocolTask, parents: Sequence[Answer], scored: Scored | None) -> Answer:
        settings = self.settings
        text = (scored and scored.text(self._ws, task)) or self.text.of(task)
        task = text.rows_of(task)
        if scored:
            languages = settings.signed_languages(scored.score)
        else:
            languages = settings.languages_of(task, text.sample(task_languages.SAMPLE))
        index = settings.index(
            task.base, languages, partial(text.searched, self._ws.reporter), text.documents
        )
        trace = partial(_trace, task, text, settings.vocabularies(task.base, languages)[0])
        return Answer(
            rank(task, index).main[0], self.scale, None if task.unchunked else trace, text
        )

    def encoder(self, scored: Scored, task: ProtocolTask) -> IndexEncoder:
        signed = scored.text(self._ws, task) or self.text.of(task)
        languages = self.settings.signed_languages(scored.score)
        index = self.settings.index(task.base, languages, partial(signed.searched, Reporter()))

        def pages(new: ProtocolTask) -> Iterator[tuple[Page, IndexColumns]]:
            text = signed if new is task else self.text.of(new)
            vectors = (sparse.of_page(index, one.searched) for one in text)
            return zip(text.rows_of(new).pages, vectors, strict=True)

        return IndexEncoder(pages, lambda queries: (sparse.of_query(index, one) for one in queries))

    def _run(self, task: ProtocolTask) -> Run:
        text = self.text.of(task)
        task = text.rows_of(task)
        # These stages are too quick to cache, so the ws does not count them as computed.
        stage = self._ws.reporter.stage
        start = time.perf_counter()
        languages = self.settings.languages_of(task, text.sample(task_languages.SAMPLE))
        index = self.settings.index(
            task.base, languages, partial(text.searched, self._ws.reporter), text.documents
        )
        built = time.perf_counter()
        with stage("Searching", len(task.queries), "query") as advance:
            rankings = rank(task, index, advance)
        seconds = (time.perf_counter() - built) / len(task.queries)
        return Run(
            task,
            FULL,
            bare_pool(task.pages),
            rankings,
            text.findings(task.pages),
            costs=Costs(
                built - start,
                seconds,
                1 / seconds,
                query_seconds=timing.of_each(
                    lambda query: _best(index.scores(query.text), TOP), timing.sample(task.queries)
                ),
                page_seconds={"indexing by bm25": (built - start) / len(task.whole.pages)},
            ),
            size=index.size,
            text=text.record,
            notes=[self.settings.note(task.base, languages)],
            languages=languages,
        )


def rank(task: ProtocolTask, index: Fields, advance: Advance = lambda _: None) -> Rankings:
    """Rank every query of a task. Only MTEB's rule ranks a page with none of a query's terms."""
    rules = ranking_rules.tie_rules(task)
    by_rule: list[dict[int, Ranking]] = [{} for _ in rules]
    for page_rows, query_rows in ranking_rules.candidates(task):
        ids = [task.pages[row].id for row in page_rows]
        orders = [np.array(page_rows, np.int64)[np.argsort(rule(ids))] for rule in rules]
        needed = ranking_rules.rows_needed(
            ids, max(len(task.queries[r].ignored) for r in query_rows)
        )
        for row in query_rows:
            query = task.queries[row]
            scores = index.scores(query.text)
            for order, rankings in zip(orders, by_rule, strict=True):
                best = order[_best(scores[order], needed)]
                best = best if index.ranks_unmatched else best[scores[best] > 0]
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


def _trace(
    task: ProtocolTask, text: TaskText, vocabulary: terms.Vocabulary, row: int
) -> tuple[heat.Heat, list[str]]:
    """Give a word the cosine 1 if it has one of the query's terms, and else 0."""
    tokens = [
        t for t in dict.fromkeys(vocabulary.tokens(task.queries[0].text)) if vocabulary.numbers(t)
    ]
    page = text[row]
    if page.positions is None or not tokens:
        problem = f"page {task.pages[row].id} has no words with positions, or the query none"
        raise BadInput(problem, "A heat map needs the text of a PDF's layer, or of OCR.")
    words = page.words()
    numbers = [vocabulary.numbers(word.text) for word in words]
    is_match = np.array([[vocabulary[token] in own for own in numbers] for token in tokens])
    positions = [(word.x, word.y) for word in words]
    matches = [
        heat.TokenMatch(float(found.any()), positions[found.argmax()] if found.any() else None, 1)
        for found in is_match
    ]
    cosines = np.where(is_match.any(axis=0), 1.0, 0.0)
    return heat.Heat(NAME, np.array(positions), cosines, None, matches), tokens
