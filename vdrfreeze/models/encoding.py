"""Gets vectors from an encoder. Each distinct page and query is encoded only once for a store."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple, Self

from vdrfreeze import parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content import page_job
from vdrfreeze.content.page_job import RenderInfo, RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.content.text.stored import TaskText, TextRef
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import vectors
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.page_text import NO_TEXT
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import cut_pages, forecast, usage
from vdrfreeze.models.base import PIXELS, Loader, Model, Part, Unit
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.models.running import PageInput
from vdrfreeze.models.source import TaskEmbeddings, empty_findings, require_pixels
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import VectorRef
from vdrfreeze.workspace.workspace import Workspace

UNITS: tuple[Unit, Unit] = ("query", "page")
RenderedPage = tuple[RenderRequest, RenderInfo]


class PageParts(NamedTuple):
    """Where to find what an encoder reads of one page. A part that it does not read is None."""

    id: str
    data: str  # its task's, outside which the id means nothing
    text: TextRef | None
    rendered: RenderedPage | None


class EncoderSource:
    """An `EmbeddingSource` that gives a model what it reads of each page, through the cache."""

    def __init__(self, ws: Workspace, model: Model, text: TextStage | None) -> None:
        self._ws = ws
        self.model = model
        self.width: int | None = model.width
        self.trained_widths = model.trained_widths
        self.provider = model.provider(ws)
        self.default_indexes = model.default_indexes
        self._renders = not model.reads.isdisjoint(["pixels", "words"])
        self._text = (text or TextStage(ws, None)) if "text" in model.reads else None

    def check(self, degrades: bool) -> None:
        if self._text:
            self._text.check(degrades)
        else:
            require_pixels("pixels" in self.model.reads, degrades)

    def required_files(self) -> list[FileRequest]:
        return self.model.required_files()

    def record(self) -> SystemRecord:
        return self.model.record()

    def rows_of(self, task: ProtocolTask) -> ProtocolTask:
        self.model.for_task(task.base)  # which may refuse the task, before its text is made
        return self._text.of(task).rows_of(task) if self._text and self._text.has_chunks else task

    def forecast(self, workload: Workload, specs: Sequence[IndexSpec]) -> Forecast:
        store = self._ws.store
        renderer = PageRenderer(self._ws)
        pages: dict[Hashable, TextRef | None] = {}  # by key, or by place if work to do decides that
        queries: dict[bytes, str] = {}
        unrendered: dict[RenderRequest, int] = {}  # each with its resolution
        for task in workload.tasks:
            own = self.for_task(task.base)
            text = self._text.of(task) if self._text and self._text.is_quick(task) else None
            rows = text.rows_of(task) if text else task
            requests = []
            if self._renders and all(page.location for page in rows.pages):
                requests = [RenderRequest.of(page, task.base) for page in rows.pages]
                renderer.look_up(requests)
            new = (r for r in requests if r.is_pdf and r not in renderer.rendered)
            unrendered |= dict.fromkeys(new, task.base.spec.render.dpi)
            known = [row for row, request in enumerate(requests) if request in renderer.rendered]
            known = known if self._renders else list(range(len(rows.pages)))
            known = known if text or not self._text else []
            parts = page_parts(rows, known, text.refs if text else [], requests, renderer)
            pages |= zip(own._keys(parts), (part.text for part in parts), strict=True)
            for row in set(range(len(rows.pages))).difference(known):
                pages[requests[row] if requests else (task.base.spec.name, row)] = None
            cache_keys = own.model.cache_keys("query", self.provider)
            queries |= {cache_keys.key(query.text): query.text for query in task.queries}
        stored = store.vectors.find({key for key in (*pages, *queries) if isinstance(key, bytes)})
        refs = [ref for key, ref in pages.items() if key not in stored] + [
            None
        ] * workload.unread_pages
        asked = [text for key, text in queries.items() if key not in stored]
        model = self.model
        texts = (ref and ref.load(store).text for ref in refs)
        return Forecast(
            pages=len(refs),
            queries=len(asked) + workload.unread_queries,
            vector_bytes=forecast.vector_bytes(len(refs), model.page_vectors, model.width, specs),
            pixel_bytes=sum(map(forecast.pixel_bytes, unrendered.values())),
            traffic=model.traffic(texts, asked + workload.unread_texts)
            if self._ws.is_dry
            else None,
        )

    def embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        rows_by_model: dict[Model, list[int]] = {}
        for row, task in enumerate(tasks):
            rows_by_model.setdefault(self.model.for_task(task.base), []).append(row)
        embedded: dict[int, TaskEmbeddings] = {}
        for rows in rows_by_model.values():
            alike = [tasks[row] for row in rows]
            embedded.update(zip(rows, self.for_task(alike[0].base)._embed(alike), strict=True))
        return [embedded[row] for row in range(len(tasks))]

    def costs(self, task: ProtocolTask) -> Costs:
        ws = self._ws
        model = self.model.for_task(task.base)
        queries = [query.text for query in timing.sample(task.queries)]
        job = EncodeQueries(model.loader())
        query_keys, page_keys = (
            model.cache_keys(unit, self.provider).key().hex() for unit in UNITS
        )
        seconds = usage.query_seconds(
            ws,
            model,
            [query_keys, queries],
            lambda one: list(job.run(ws.store, ws.machine, [one])),
            queries,
        )
        about = [task.base.spec.name, self._text and self._text.settings]
        rows = len(task.pages) / len(task.whole.pages)
        each = timing.of_stage(ws, "encoding_pages", page_keys, about)
        of_query = usage.of(ws, model, "query", [query_keys, task.base.spec.name], 1)
        of_page = usage.of(ws, model, "page", [page_keys, about], rows)
        return Costs(
            query_seconds=seconds,
            page_seconds=None if each is None else {f"encoding by {model.name}": each * rows},
            query_tokens=of_query.tokens,
            query_cost=of_query.cost,
            page_tokens=of_page.tokens,
            page_cost=of_page.cost,
        )

    def for_task(self, task: Task) -> Self:
        """Return the source that encodes this task's pages and queries."""
        source = copy(self)
        source.model = self.model.for_task(task)
        return source

    def encode_pages(self, pages: Sequence[PageParts]) -> list[VectorRef]:
        """Return the vectors of these pages."""
        keys = self._keys(pages)
        stored = self._ws.store.vectors.find(set(keys))
        missing = {key: page for key, page in zip(keys, pages, strict=True) if key not in stored}
        if missing := _in_reading_order(missing):
            job = EncodePages(self.model.loader(), self.model.reads)
            outputs = self._ws.map(job, list(missing.values()), self.model.runs_here)
            names = {key: f"page {page.id}" for key, page in missing.items()}
            stored |= self._save(names, outputs, "page")
        return [stored[key] for key in keys]

    def encode_queries(self, names: Mapping[str, str]) -> dict[str, VectorRef]:
        """Return the vectors of queries by their text. `names` are for error messages."""
        cache_keys = self.model.cache_keys("query", self.provider)
        keys = {text: cache_keys.key(text) for text in names}
        stored = self._ws.store.vectors.find(keys.values())
        if missing := [text for text, key in keys.items() if key not in stored]:
            outputs = self._ws.map(
                EncodeQueries(self.model.loader()), missing, self.model.runs_here
            )
            stored |= self._save({keys[text]: names[text] for text in missing}, outputs, "query")
        return {text: stored[key] for text, key in keys.items()}

    def cut_findings(self, task: ProtocolTask, text: TaskText) -> list[Finding]:
        """Return the finding on those of a task's pages whose end the model does not read."""
        cutting = self.model.cutting()
        if cutting is None:
            return []
        pages = zip(task.pages, text.refs, strict=True)
        readings = [cut_pages.GivenPage(page.id, ref) for page, ref in pages]
        return cut_pages.findings(self._ws, cutting, readings)

    def _embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        """Return the vectors of tasks that have the same instruction, under one progress bar."""
        renderer = PageRenderer(self._ws)
        rendered = renderer.render_tasks(tasks) if self._renders else [[] for _ in tasks]
        texts = [self._text.of(task) if self._text else None for task in tasks]
        names = {query.text: f"query {query.id}" for task in tasks for query in task.queries}
        queries = self.encode_queries(names)
        parts = []
        for task, requests, text in zip(tasks, rendered, texts, strict=True):
            rows = range(len(task.pages))
            parts += page_parts(task, rows, text.refs if text else [], requests, renderer)
        pages = iter(self.encode_pages(parts))

        embedded = []
        for task, requests, text in zip(tasks, rendered, texts, strict=True):
            own = TaskEmbeddings(
                list(islice(pages, len(task.pages))),
                [queries[query.text] for query in task.queries],
                [renderer.rendered[request].pixels for request in requests] or None,
                text=text.record if text else None,
            )
            findings = renderer.findings(task.base) if requests else []
            if text:
                findings += text.findings(task.pages) + self.cut_findings(task, text)
            findings += empty_findings(task, own, reads_text_layer="words" in self.model.reads)
            embedded.append(own._replace(findings=findings))
        return embedded

    def _keys(self, pages: Sequence[PageParts]) -> list[bytes]:
        """Return each page's cache key, which covers just what the model reads of it."""
        cache_keys = self.model.cache_keys("page", self.provider)
        reads = self.model.reads
        spelt = "+".join(part for part in ("pixels", "text", "id") if part in reads)

        def key(page: PageParts) -> bytes:
            pixels = page.rendered[1].pixels if page.rendered else None
            if page.rendered and "words" in reads:
                return cache_keys.key(*page.rendered[0].cache_inputs)
            if reads == PIXELS:
                return cache_keys.key(pixels)
            text = page.text.digest if page.text else None
            return cache_keys.key(
                spelt, text, pixels, f"{page.data} {page.id}" if "id" in reads else None
            )

        return list(map(key, pages))

    def _save(
        self, names: dict[bytes, str], outputs: Iterable[Embedding], unit: Unit
    ) -> dict[bytes, VectorRef]:
        """Check, quantize and store the encoder's outputs, which come in the order of `names`.

        That is done behind the model, which stays on the caller's thread and need not wait.
        """

        def quantized(
            named: Iterable[tuple[tuple[bytes, str], Embedding]],
        ) -> Iterator[tuple[bytes, Embedding]]:
            for (key, name), output in named:
                if fault := vectors.fault(output, self.model.width):
                    raise CheckFailed(
                        f"encoder {self.model.name} is broken: {name} {fault}",
                        "That output was not stored, and nothing was signed. Check the encoder.",
                    )
                yield key, fixed.quantize(output)
                advance(1)

        title = "Encoding pages" if unit == "page" else "Encoding queries"
        with self._ws.stage(title, len(names), unit) as advance:
            save = self._ws.store.vectors.save
            named = zip(names.items(), outputs, strict=True)
            if self._ws.machine.threads == 1:
                return save(quantized(named))
            return parallel.consumed_behind(lambda own: save(quantized(own)), named, 2 * GPU_BATCH)


@dataclass(frozen=True)
class EncodePages(Job[PageParts, Embedding]):
    """Encodes pages. If they were rendered, they are in reading order."""

    loader: Loader
    reads: frozenset[Part]
    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[PageParts]
    ) -> Iterator[Embedding]:
        runner = self.loader.load(store, machine)
        rendered = [page.rendered for page in items if page.rendered]
        requests = [request for request, _ in rendered]
        if "words" in self.reads:
            return runner.pages(words.copy for words in page_job.text_layers(store, requests))
        images = page_job.image_loaders(store, requests, dict(rendered))
        if self.reads == PIXELS:
            return runner.pages(images)
        return runner.pages(
            map(partial(_loader, store), items, images if rendered else repeat(None))
        )

    def blobs(self, items: Sequence[PageParts]) -> list[str]:
        texts = {page.text.blob for page in items if page.text}
        images = [
            ("pixels" in self.reads and info.blob) or request.location.file.sha256
            for request, info in (page.rendered for page in items if page.rendered)
        ]
        return [*self.loader.blobs(), *texts, *images]


@dataclass(frozen=True)
class EncodeQueries(Job[str, Embedding]):
    """Encodes the texts of queries."""

    loader: Loader
    resource = "encoder"

    def run(self, store: Store, machine: Machine, items: Sequence[str]) -> Iterator[Embedding]:
        return self.loader.load(store, machine).queries(items)

    def blobs(self, items: Sequence[str]) -> list[str]:
        return self.loader.blobs()


def page_parts(
    task: ProtocolTask,
    rows: Iterable[int],
    texts: Sequence[TextRef] | Mapping[int, TextRef],
    requests: Sequence[RenderRequest],
    renderer: PageRenderer,
) -> list[PageParts]:
    """Return the parts of the pages in these rows. `texts` and `requests` are by row, or empty."""
    data = data_id(task.base.spec, task.base.files)
    return [
        PageParts(
            task.pages[row].id,
            data,
            texts[row] if texts else None,
            (requests[row], renderer.for_worker(requests[row])) if requests else None,
        )
        for row in rows
    ]


def _loader(
    store: Store, page: PageParts, image: page_job.ImageLoader | None
) -> Callable[[], PageInput]:
    return lambda: PageInput(
        page.id, page.text.load(store) if page.text else NO_TEXT, image() if image else None
    )


def _in_reading_order(pages: Mapping[bytes, PageParts]) -> dict[bytes, PageParts]:
    requests = {key: page.rendered[0] for key, page in pages.items() if page.rendered}
    return {key: pages[key] for key in page_job.keys_in_reading_order(requests) or pages}
