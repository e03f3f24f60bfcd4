"""Ranks a task's pages for one new query, by any kind of system."""

from vdrfreeze.store.refs import VectorRef

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.metrics import fusion
from vdrfreeze.pipeline import indexing
from vdrfreeze.pipeline.embed import result_vectors
from vdrfreeze.pipeline.embed.encode import EncoderSource
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.models import pairs
from vdrfreeze.pipeline.search import Search, scoring_stage
from vdrfreeze.pipeline.text import task_languages
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.pipeline.text.stored import TaskText
from vdrfreeze.report import heat
from vdrfreeze.retrieval import serving
from vdrfreeze.retrieval.bm25 import index as bm25_index
from vdrfreeze.retrieval.bm25 import terms
from vdrfreeze.store.home import Store
from vdrfreeze.systems import bm25
from vdrfreeze.systems.base import System
from vdrfreeze.systems.derived import DerivedSystem
from vdrfreeze.systems.late_interaction import LateInteraction
from vdrfreeze.verifier import parents
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows import explain
from vdrfreeze.workflows.rerun import systems

# Takes a page's row, and gives its heat map with the names of the query's tokens.
Trace = Callable[[int], tuple[heat.Heat, list[str]]]


class Answer(NamedTuple):
    """One system's ranking for the query."""

    ranking: Ranking
    scale: int  # the score that stands for 1
    trace: Trace | None = None
    text: TaskText | None = None  # of the pages, if the system read it
    is_by_ocr: bool = False  # its encoder reads the pixels by OCR, and keeps no text


class Answerer:
    """Answers the only query of `task`."""

    def __init__(
        self, store: Store, executor: Executor, task: ProtocolTask, copies: Sequence[Path]
    ) -> None:
        self._store = store
        self._executor = executor
        self._task = task
        self._copies = copies
        self._query = task.queries[0].text

    def by_system(self, system: System, spec: IndexSpec) -> Answer:
        """Answer by an encoder and an index, or by BM25. Pages that are new are encoded first."""
        if isinstance(system, bm25.Bm25):
            return self._by_bm25(system.settings, system.text.of(self._task), None)
        source = _source_of(system)
        (embedded,) = source.embed([self._task])
        answer = self._by_vectors(source, spec, embedded.pages)
        return answer._replace(text=TaskText(self._store, embedded.text) if embedded.text else None)

    def by_result(self, signed: SignedResult, score: Score) -> Answer:
        """Answer from the very vectors or text that one of a result's scores names."""
        manifest = signed.retrieval()
        record = manifest.system
        traits = record.traits
        if record.kind == "bm25":
            return self._by_bm25(bm25.recorded_settings(record), self._text_of(score), score)
        if not (traits.is_package or traits.is_library or traits.is_derived):
            return self._as_signed(signed, record, score)
        system = systems.recorded(self._store, self._executor, manifest, self._copies)
        if isinstance(system, DerivedSystem):
            names = (self._task.base.name, self._task.protocol.name)
            answers = [
                self.by_result(parent, parents.source(parent.retrieval(), *names)[1])
                for parent in signed.parents()
            ]
            (ranking,) = system.derive(self._task, [[one.ranking] for one in answers]).main
            trace = next((one.trace for one in answers if one.trace), None)
            text = next((one.text for one in answers if one.text), None)
            scale = fusion.UNIT if record.kind == "fusion" else pairs.UNIT
            return Answer(ranking, scale, trace, text)
        pages = result_vectors.find(self._store, signed, score).pages
        if len(pages) != len(self._task.pages):
            raise CheckFailed(f"{signed.folder} does not have one set of vectors for each page")
        answer = self._by_vectors(_source_of(system), index.parse(score.index)[0], pages)
        has_text = score.text and self._store.blobs.holds(score.text.sha256)
        return answer._replace(text=self._text_of(score) if has_text else None)

    def _text_of(self, score: Score) -> TaskText:
        """Return the text that a score names, and make it again if the store has lost it."""
        if score.text and self._store.blobs.holds(score.text.sha256):
            return TaskText(self._store, score.text)
        if score.text:
            return TextStage.as_signed(self._store, self._executor, score.text).of(self._task)
        return TextStage(self._store, self._executor, None).of(self._task)

    def _by_vectors(
        self, source: EncoderSource, spec: IndexSpec, pages: Sequence[VectorRef]
    ) -> Answer:
        store = self._store
        own = source.for_task(self._task.base)
        query = own.encode_queries({self._query: "the query"})[self._query]
        indexing.require_width([spec], pages[0].width)
        built = indexing.build(store, self._executor, pages, [spec])[spec]
        search = Search(store, self._executor, self._task, built, pages, [query])
        with scoring_stage(self._executor, [search]) as advance:
            (ranking,) = search.rank(advance).main

        def trace(row: int) -> tuple[heat.Heat, list[str]]:
            vectors = store.vectors.load(pages[row]), store.vectors.load(query)
            explain.require_positions(self._task.pages[row].id, *vectors)
            shown = spec if heat.has_heat(spec) else IndexSpec("full")
            tokens = explain.query_tokens(store, source.record(), self._query, query.tokens)
            return heat.measure(*vectors, shown, self._executor.machine.kernel), tokens

        is_by_ocr = source.record().settings.get("family") == "ocr"
        return Answer(ranking, serving.score_scale(spec), trace, None, is_by_ocr)

    def _by_bm25(self, settings: bm25.Bm25Settings, text: TaskText, score: Score | None) -> Answer:
        task = self._task
        if score:
            languages = settings.signed_languages(score)
        else:
            languages = settings.languages_of(task, text.sample(task_languages.SAMPLE))
        built = settings.index(
            task.base, languages, partial(text.searched, self._executor.reporter)
        )
        (ranking,) = bm25.rank(task, built).main
        trace = partial(self._trace_terms, text, settings.vocabularies(task.base, languages)[0])
        return Answer(ranking, bm25_index.SCALE, trace, text)

    def _trace_terms(
        self, text: TaskText, vocabulary: terms.Vocabulary, row: int
    ) -> tuple[heat.Heat, list[str]]:
        """Give a word the cosine 1 if it has one of the query's terms, and else 0."""
        tokens = [t for t in dict.fromkeys(vocabulary.tokens(self._query)) if vocabulary.numbers(t)]
        page = text[row]
        if page.positions is None or not tokens:
            problem = (
                f"page {self._task.pages[row].id} has no words with positions, or the query none"
            )
            raise BadInput(problem, "A heat map needs the text of a PDF's layer, or of OCR.")
        words = page.words()
        numbers = [vocabulary.numbers(word.text) for word in words]
        is_match = np.array([[vocabulary[token] in own for own in numbers] for token in tokens])
        positions = [(word.x, word.y) for word in words]
        matches = [
            heat.Match(float(found.any()), positions[found.argmax()] if found.any() else None, 1)
            for found in is_match
        ]
        cosines = np.where(is_match.any(axis=0), 1.0, 0.0)
        return heat.Heat(bm25.NAME, np.array(positions), cosines, None, matches), tokens

    def _as_signed(self, signed: SignedResult, record: SystemRecord, score: Score) -> Answer:
        """Answer for a system that cannot be run here, if the query is one of its benchmark's."""
        known = {query.id for query in self._task.base.queries if query.text == self._query}
        rankings = signed.lines(score.digests.rankings, Ranking)
        ranking = next((one for one in rankings if one.query in known), None)
        if ranking is None:
            raise BadInput(
                f"{signed.folder} is from {record.traits.description}, and cannot encode a query",
                "Give the text of one of its own queries, or search the documents' folder with "
                "--encoder MODEL.",
            )
        has_vectors = record.traits.has_vectors
        scale = serving.score_scale(index.parse(score.index)[0]) if has_vectors else 1
        return Answer(Ranking(ranking.pages, self._task.queries[0].id, ranking.scores), scale)


def _source_of(system: System) -> EncoderSource:
    if isinstance(system, LateInteraction) and isinstance(system.source, EncoderSource):
        return system.source
    raise BadInput("this system cannot encode a query", "Name an encoder with --encoder MODEL.")
