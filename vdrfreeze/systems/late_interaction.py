"""Late interaction: embed pages and queries, compress the pages, and rank them by exact MaxSim.

A dense retriever is the special case with one vector for each page and query.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from vdrfreeze.benchmarks import protocol_task
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Costs, Manifest
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.formats.task import Page
from vdrfreeze.models import finding, probes
from vdrfreeze.models.encoding import EncoderSource
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.models.source import EmbeddingSource, TaskEmbeddings
from vdrfreeze.results import result_vectors
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.retrieval import heat, indexing, kernels, serving
from vdrfreeze.retrieval.search import Search, scoring_stage, stages
from vdrfreeze.systems import costs, import_checks
from vdrfreeze.systems.base import (
    Answer,
    Description,
    IndexColumns,
    IndexEncoder,
    IndexFacts,
    Parents,
    Run,
    System,
    recorded_text,
    text_for,
)
from vdrfreeze.systems.imported_vectors import PrecomputedSource
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.workspace import Workspace


class LateInteraction(System):
    """Ranks by any source of vectors. Each of `indexes` is as --index takes it."""

    def __init__(self, ws: Workspace, source: EmbeddingSource, indexes: Sequence[str]) -> None:
        super().__init__(ws)
        self.source = source
        specs = [spec for text in indexes or source.default_indexes for spec in index.parse(text)]
        self.specs = list(dict.fromkeys(specs))
        self._kernel = kernels.of(ws.machine)

    @classmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        return spec.encoder is not None or spec.embeddings is not None

    @classmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        if spec.embeddings is not None:
            return cls(ws, PrecomputedSource(ws, Path(spec.embeddings)), spec.indexes or ())
        model = finding.named(ws, spec.encoder, spec.changes)
        return cls(ws, EncoderSource(ws, model, text_for(ws, spec, model)), spec.indexes or ())

    @classmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        record = result.manifest.system
        if record.is_imported:
            folder = import_checks.imported_from(record, copies)
            return cls(ws, PrecomputedSource(ws, folder), result.indexes)
        model = finding.recorded(ws, record, copies)
        return cls(ws, EncoderSource(ws, model, recorded_text(ws, result, copies)), result.indexes)

    @classmethod
    def model_of(cls, spec: SystemSpec) -> object:
        return spec.encoder

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        model = finding.class_of(manifest.system)
        return model.summary(manifest) if model else super().summary(manifest)

    @property
    def indexes(self) -> list[str]:
        return list(map(str, self.specs))

    def check(self, options: EvalOptions) -> None:
        indexing.require_width(self.specs, self.source.width)
        self.source.check(bool(options.degrade))

    def required_files(self) -> list[FileRequest]:
        return self.source.required_files()

    def forecast(self, workload: Workload) -> Forecast:
        return self.source.forecast(workload, self.specs)

    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        store = self._ws.store
        tasks = list(map(self.source.rows_of, tasks))
        embedded = self.source.embed(tasks)
        indexing.require_width(self.specs, self.source.width)
        pages = RefTable.joined([vectors.pages for vectors in embedded])
        store.vectors.register(chain(pages, *(vectors.queries for vectors in embedded)))
        built = indexing.build(self._ws, pages, self.specs)
        for specs in stages(self.specs, len(pages)):
            yield from self._runs(tasks, embedded, {spec: built[spec] for spec in specs})

    def _runs(
        self,
        tasks: Sequence[ProtocolTask],
        embedded: Sequence[TaskEmbeddings],
        built: Mapping[IndexSpec, indexing.Index],
    ) -> Iterator[Run]:
        """Search these indexes under one progress bar."""
        searches = []
        for spec, own in built.items():
            for task, vectors in zip(tasks, embedded, strict=True):
                search = Search(self._ws, task, own, vectors.pages, vectors.queries)
                searches.append((spec, vectors, search))

        is_imported = self.source.record().is_imported
        measured = set()  # costs are measured under each task's first protocol
        with scoring_stage(self._ws, (search for *_, search in searches)) as advance:
            for spec, vectors, search in searches:
                task = search.task
                rankings = search.rank(advance)
                own_costs = None
                if (task.base.name, spec) not in measured:
                    measured.add((task.base.name, spec))
                    own_costs = self._costs(
                        search, built[spec], sum(len(one.pages) for one in tasks)
                    )
                facts = self._facts(spec, vectors, search)
                pool = _pool(task, vectors)
                findings = list(vectors.findings)
                if is_imported:
                    findings += import_checks.ranking_findings(task, rankings.main)
                yield Run(
                    task, str(spec), pool, rankings, findings, facts, own_costs, text=vectors.text
                )

    def describe(self, parents: Sequence[Manifest]) -> Description:
        return Description(self.source.record(), self.source.provider, self._kernel.name)

    def ask(self, task: ProtocolTask, parents: Sequence[Answer], scored: Scored | None) -> Answer:
        store = self._ws.store
        if not isinstance(self.source, EncoderSource):
            raise BadInput("imported vectors cannot encode a query", "Give --encoder MODEL.")
        source = self.source.for_task(task.base)
        task = scored.rows_of(task) if scored else source.rows_of(task)
        embedded = scored.vectors(store) if scored else source.embed([task])[0]
        record = (scored.score.text or None) if scored else embedded.text
        pages = embedded.pages
        if len(pages) != len(task.pages):
            raise CheckFailed("the result does not have one set of vectors for each page")
        spec = index.parse(scored.score.index)[0] if scored else self.specs[0]
        if scored and source.model.may_change:
            self._require_same_model(source, task, embedded.queries[0])
        words = task.queries[0].text
        query = source.encode_queries({words: "the query"})[words]
        indexing.require_width([spec], pages[0].width)
        search = Search(
            self._ws, task, indexing.build(self._ws, pages, [spec])[spec], pages, [query]
        )
        with scoring_stage(self._ws, [search]) as advance:
            (ranking,) = search.rank(advance).main

        def trace(row: int) -> tuple[heat.Heat, list[str]]:
            vectors = store.vectors.load(pages[row]), store.vectors.load(query)
            heat.require_positions(task.pages[row].id, *vectors)
            shown = spec if heat.has_heat(spec) else IndexSpec("full")
            tokens = finding.query_tokens(store, source.record(), words, query.tokens)
            return heat.measure(*vectors, shown, self._kernel), tokens

        text = TaskText(store, record) if record and store.blobs.holds(record.sha256) else None
        return Answer(ranking, serving.score_scale(spec), None if task.unchunked else trace, text)

    def encoder(self, scored: Scored, task: ProtocolTask) -> IndexEncoder | None:
        if not isinstance(self.source, EncoderSource):
            return None
        store = self._ws.store
        source = self.source.for_task(task.base)
        (spec,) = index.parse(scored.score.index)
        if source.model.may_change:
            self._require_same_model(source, task, scored.vectors(store).queries[0])

        def pages(new: ProtocolTask) -> Iterator[tuple[Page, IndexColumns]]:
            new = source.rows_of(new)
            (embedded,) = source.embed([new])
            entries = indexing.build(self._ws, embedded.pages, [spec])[spec].of(embedded.pages)
            for page, *refs in zip(new.pages, entries, embedded.pages, strict=True):
                yield page, serving.page_arrays(spec, *map(store.vectors.load, refs))

        def queries(texts: Sequence[str]) -> Iterator[IndexColumns]:
            refs = source.encode_queries(dict.fromkeys(texts, "a query"))
            return (serving.query_arrays(spec, store.vectors.load(refs[text])) for text in texts)

        return IndexEncoder(pages, queries)

    def _costs(self, search: Search, built: indexing.Index, rows: int) -> Costs:
        """Add to the costs of a search those of encoding and compressing. `rows` were built."""
        task = search.task
        of_search = search.measure_costs()
        encoding = self.source.costs(task)
        subject = ["compress", self.source.record().id, str(built.spec.stored), task.base.spec.name]
        each = timing.rate(self._ws, subject, built.seconds, rows)
        compressing = costs.by_stage(
            {
                f"compressing to {built.spec.stored}": each
                and each * len(task.pages) / len(task.whole.pages)
            }
        )
        is_known = encoding.page_seconds is not None and compressing is not None
        return replace(
            of_search,
            build_seconds=built.seconds,
            query_seconds=timing.added(of_search.query_seconds, encoding.query_seconds),
            page_seconds=(encoding.page_seconds or {}) | (compressing or {}) if is_known else None,
            **{name: getattr(encoding, name) for name in costs.SUMMED},
        )

    def _require_same_model(
        self, source: EncoderSource, task: ProtocolTask, signed: VectorRef
    ) -> None:
        """Raise CheckFailed unless a task's first query still gets its signed vectors."""
        words = protocol_task.apply_protocol(task.protocol, task.base).queries[0].text
        refs = signed, source.encode_queries({words: "the first query"})[words]
        then, now = (
            serving.query_floats(self._ws.store.vectors.load(r), IndexSpec("full")) for r in refs
        )
        if probes.distance([then], [now]) > probes.MAX_DISTANCE:
            problem = f"the model behind {source.model.name} is not that which made this index"
            raise CheckFailed(problem, "Run `eval` again, and use the new result.")

    def _facts(self, spec: IndexSpec, vectors: TaskEmbeddings, search: Search) -> IndexFacts:
        return IndexFacts(
            vectors=search.entries.total("tokens"),
            size=search.entries.total("size"),
            full_size=RefTable.of(vectors.pages).total("size"),
            digest=result_vectors.listing_digest(search.entries),
            query_vectors=result_vectors.listing(vectors.queries),
            notes=indexing.notes(spec, vectors.pages, self.source.trained_widths),
        )


def _pool(task: ProtocolTask, vectors: TaskEmbeddings) -> Iterator[PoolPage]:
    vector_digests = RefTable.of(vectors.pages).digests()
    for row, (page, digest) in enumerate(zip(task.pages, vector_digests, strict=True)):
        yield PoolPage(page.id, vectors.pixels[row] if vectors.pixels else None, digest)
