"""Late interaction: embed pages and queries, compress the pages, and rank them by exact MaxSim.

A dense retriever is the special case with one vector for each page and query.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats import index
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.pipeline import import_checks, indexing
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.embed import result_vectors
from vdrfreeze.pipeline.embed.source import EmbeddingSource, TaskEmbeddings
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.pipeline.search import Search, scoring_stage, stages
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.home import Store
from vdrfreeze.store.refs import RefTable
from vdrfreeze.systems.base import Description, IndexFacts, Run


class LateInteraction:
    """A `System` over any source of vectors. Each of `indexes` is as --index takes it."""

    def __init__(
        self, store: Store, executor: Executor, source: EmbeddingSource, indexes: Sequence[str] = ()
    ) -> None:
        self._store = store
        self._executor = executor
        self.source = source
        specs = [spec for text in indexes or source.default_indexes for spec in index.parse(text)]
        self.specs = list(dict.fromkeys(specs))
        self._kernel = executor.machine.kernel.name

    def check(self, options: EvalOptions) -> None:
        indexing.require_width(self.specs, self.source.width)
        self.source.check(bool(options.degrade), options.locked)

    def required_files(self) -> list[FileRequest]:
        return self.source.required_files()

    def forecast(self, workload: Workload) -> Forecast:
        return self.source.forecast(workload, self.specs)

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        store = self._store
        embedded = self.source.embed(tasks)
        indexing.require_width(self.specs, self.source.width)
        pages = RefTable.joined([vectors.pages for vectors in embedded])
        store.vectors.register(chain(pages, *(vectors.queries for vectors in embedded)))
        built = indexing.build(store, self._executor, pages, self.specs)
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
                search = Search(
                    self._store, self._executor, task, own, vectors.pages, vectors.queries
                )
                searches.append((spec, vectors, search))

        is_imported = self.source.record().traits.is_imported
        measured = set()  # costs are measured under each task's first protocol
        with scoring_stage(self._executor, (search for *_, search in searches)) as advance:
            for spec, vectors, search in searches:
                task = search.task
                rankings = search.rank(advance)
                costs = None
                if (task.base.name, spec) not in measured:
                    measured.add((task.base.name, spec))
                    costs = replace(search.measure_costs(), build_seconds=built[spec].seconds)
                facts = self._facts(spec, vectors, search)
                pool = _pool(task, vectors)
                findings = list(vectors.findings)
                if is_imported:
                    findings += import_checks.ranking_findings(task, rankings.main)
                yield Run(
                    task, str(spec), pool, rankings, findings, facts, costs, text=vectors.text
                )

    def describe(self) -> Description:
        return Description(self.source.record(), self.source.provider, self._kernel)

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
