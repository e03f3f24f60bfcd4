"""Gets vectors from an encoder. Each distinct page and query is encoded only once for a store."""

from vdrfreeze.store.refs import VectorRef

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Literal, Protocol, Self

from msgspec.structs import replace

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.encoders.running import Runner
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline import forecast
from vdrfreeze.pipeline.embed.cut_pages import Cutting
from vdrfreeze.pipeline.embed.source import TaskEmbeddings, empty_findings, require_pixels
from vdrfreeze.pipeline.executor import Executor, Job
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.render import page_content
from vdrfreeze.pipeline.render.page_job import RenderInfo, RenderRequest, in_reading_order
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

Unit = Literal["page", "query"]
RenderedPage = tuple[RenderRequest, RenderInfo]


class Loader(Protocol):
    """Loads an encoder in whichever process has work for it."""

    def blobs(self) -> list[str]:
        """Return the digests of the encoder's files."""

    def load(self, store: Store, machine: Machine) -> Runner:
        """Return the encoder, checked and ready to run."""


class Model(Protocol):
    """An encoder: an ONNX package, or a caller's own Python object."""

    name: str
    width: int
    trained_widths: Sequence[int] | None
    reads: str  # "pixels", the text layer's "words", or what `from_text` gives
    uses_onnxruntime: bool
    page_vectors: int  # how many a usual page gets, as an estimate

    def required_files(self) -> list[FileRequest]:
        """Return the files to fetch beforehand."""

    def record(self) -> SystemRecord:
        """Describe the encoder for the manifest."""

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        """Return keys that cover everything but the input that can change the vectors."""

    def loader(self) -> Loader:
        """Return what a worker needs to load the encoder."""

    def for_task(self, task: Task) -> "Model":
        """Return the encoder with a task's own instruction: one object for each instruction."""

    def cutting(self) -> Cutting | None:
        """Say how the encoder cuts a long page's text, if it is known to."""


class EncoderSource:
    """An `EmbeddingSource` that renders pages and runs an encoder, through the cache."""

    def __init__(self, store: Store, executor: Executor, model: Model) -> None:
        self._store = store
        self._executor = executor
        self._model = model
        self.width: int | None = model.width
        self.trained_widths = model.trained_widths
        self.provider = executor.provider if model.uses_onnxruntime else None
        self.reads_pixels = model.reads == "pixels"
        self.renders = True
        self.default_indexes: Sequence[str] = index.DEFAULTS

    def check(self, degrades: bool, locked: bool) -> None:
        require_pixels(self.reads_pixels, degrades)

    def required_files(self) -> list[FileRequest]:
        return self._model.required_files()

    def record(self) -> SystemRecord:
        return self._model.record()

    def for_task(self, task: Task) -> Self:
        """Return the source that encodes this task's pages and queries."""
        source = copy(self)
        source._model = self._model.for_task(task)
        return source

    def forecast(self, workload: Workload, specs: Sequence[IndexSpec]) -> Forecast:
        renderer = PageRenderer(self._store, self._executor)
        page_keys: set[bytes] = set()
        query_keys: set[bytes] = set()
        unknown: set[Hashable] = set()  # the pages whose keys depend on work that is yet to do
        unrendered: dict[RenderRequest, int] = {}  # each with its resolution
        for task in workload.tasks:
            requests = []
            if self.renders and all(page.location for page in task.pages):
                requests = [RenderRequest.of(page, task.base) for page in task.pages]
                renderer.look_up(requests)
            new = (r for r in requests if r.is_pdf and r not in renderer.rendered)
            unrendered |= dict.fromkeys(new, task.base.spec.render.dpi)
            own = self.for_task(task.base)
            for row, key in enumerate(own._known_keys(task, requests, renderer.rendered)):
                if key:
                    page_keys.add(key)
                else:
                    unknown.add(requests[row] if requests else (task.base.spec.name, row))
            cache_keys = own._model.cache_keys("query", self.provider)
            query_keys.update(cache_keys.key(query.text) for query in task.queries)
        stored = self._store.vectors.find(page_keys | query_keys).keys()
        pages = len(page_keys - stored) + len(unknown) + workload.unread_pages
        model = self._model
        return Forecast(
            pages=pages,
            queries=len(query_keys - stored) + workload.unread_queries,
            vector_bytes=forecast.vector_bytes(pages, model.page_vectors, model.width, specs),
            pixel_bytes=sum(map(forecast.pixel_bytes, unrendered.values())),
        )

    def embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        rows_by_model: dict[Model, list[int]] = {}
        for row, task in enumerate(tasks):
            rows_by_model.setdefault(self._model.for_task(task.base), []).append(row)
        embedded: dict[int, TaskEmbeddings] = {}
        for rows in rows_by_model.values():
            alike = [tasks[row] for row in rows]
            embedded.update(zip(rows, self.for_task(alike[0].base)._embed(alike), strict=True))
        return [embedded[row] for row in range(len(tasks))]

    def _embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        """Return the vectors of tasks that have the same instruction."""
        renderer = PageRenderer(self._store, self._executor)
        requests_by_task = renderer.render_tasks(tasks)
        page_names = {
            request: f"page {page.id}"
            for task, requests in zip(tasks, requests_by_task, strict=True)
            for page, request in zip(task.pages, requests, strict=True)
        }
        query_names = {query.text: f"query {query.id}" for task in tasks for query in task.queries}
        queries = self.encode_queries(query_names)
        pages = self.encode_pages(page_names, renderer.rendered)

        embedded = []
        for task, requests in zip(tasks, requests_by_task, strict=True):
            found = TaskEmbeddings(
                [pages[request] for request in requests],
                [queries[query.text] for query in task.queries],
                [renderer.rendered[request].pixels for request in requests],
            )
            empty = empty_findings(task, found, reads_text_layer=not self.reads_pixels)
            embedded.append(found._replace(findings=renderer.findings(task.base) + empty))
        return embedded

    def encode_pages(
        self, names: Mapping[RenderRequest, str], rendered: Mapping[RenderRequest, RenderInfo]
    ) -> dict[RenderRequest, VectorRef]:
        """Return the vectors of pages that were rendered. `names` are for error messages."""
        cache_keys = self._model.cache_keys("page", self.provider)
        keys = {r: self._page_key(cache_keys, r, rendered[r]) for r in names}
        stored = self._store.vectors.find(set(keys.values()))
        distinct = {key: request for request, key in keys.items() if key not in stored}
        if missing := in_reading_order(distinct.values()):
            job = EncodePages(self._model.loader(), self.reads_pixels)
            pages = [(request, self._for_worker(rendered[request])) for request in missing]
            outputs = self._executor.map(job, self._store, pages)
            stored |= self._save({keys[r]: names[r] for r in missing}, outputs, "page")
        return {request: stored[key] for request, key in keys.items()}

    def encode_queries(self, names: Mapping[str, str]) -> dict[str, VectorRef]:
        """Return the vectors of queries by their text. `names` are for error messages."""
        cache_keys = self._model.cache_keys("query", self.provider)
        keys = {text: cache_keys.key(text) for text in names}
        stored = self._store.vectors.find(keys.values())
        if missing := [text for text, key in keys.items() if key not in stored]:
            outputs = self._executor.map(EncodeQueries(self._model.loader()), self._store, missing)
            stored |= self._save({keys[text]: names[text] for text in missing}, outputs, "query")
        return {text: stored[key] for text, key in keys.items()}

    def _page_key(self, cache_keys: CacheKeys, page: RenderRequest, info: RenderInfo) -> bytes:
        return cache_keys.key(*([info.pixels] if self.reads_pixels else page.cache_inputs))

    def _known_keys(
        self,
        task: ProtocolTask,
        requests: Sequence[RenderRequest],
        rendered: Mapping[RenderRequest, RenderInfo],
    ) -> list[bytes | None]:
        """Return each page's key, or None where work that is yet to do decides it."""
        cache_keys = self._model.cache_keys("page", self.provider)
        return [
            self._page_key(cache_keys, r, rendered[r]) if r in rendered else None for r in requests
        ]

    def _for_worker(self, info: RenderInfo) -> RenderInfo:
        """Drop the blob of cached pixels if it is gone or of no use, so that the PDF is sent."""
        if self.reads_pixels and info.blob and self._store.blobs.path(info.blob).exists():
            return info
        return replace(info, blob=None)

    def _save(
        self, names: dict[bytes, str], outputs: Iterable[Embedding], unit: Unit
    ) -> dict[bytes, VectorRef]:
        """Check, quantize and store the encoder's outputs, which come in the order of `names`."""

        def quantized() -> Iterator[tuple[bytes, Embedding]]:
            for (key, name), output in zip(names.items(), outputs, strict=True):
                if fault := vectors.fault(output, self._model.width):
                    raise CheckFailed(
                        f"encoder {self._model.name} is broken: {name} {fault}",
                        "That output was not stored, and nothing was signed. Check the encoder.",
                    )
                yield key, fixed.quantize(output)
                advance(1)

        title = "Encoding pages" if unit == "page" else "Encoding queries"
        with self._executor.stage(title, len(names), unit) as advance:
            return self._store.vectors.save(quantized())


@dataclass(frozen=True)
class EncodePages(Job[RenderedPage, Embedding]):
    """Encodes pages that are in reading order, from their pixels or their text layer."""

    loader: Loader
    reads_pixels: bool
    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[RenderedPage]
    ) -> Iterator[Embedding]:
        runner = self.loader.load(store, machine)
        requests = [request for request, _ in items]
        if self.reads_pixels:
            return runner.pages(page_content.image_loaders(store, requests, dict(items)))
        return runner.pages(words.copy for words in page_content.text_layers(store, requests))

    def blobs(self, items: Sequence[RenderedPage]) -> list[str]:
        pages = [info.blob or request.location.file.sha256 for request, info in items]
        return self.loader.blobs() + pages

    def is_complete(self, items: Sequence[RenderedPage], outputs: Sequence[Embedding]) -> bool:
        return len(outputs) == len(items)


@dataclass(frozen=True)
class EncodeQueries(Job[str, Embedding]):
    """Encodes the texts of queries."""

    loader: Loader
    resource = "encoder"

    def run(self, store: Store, machine: Machine, items: Sequence[str]) -> Iterator[Embedding]:
        return self.loader.load(store, machine).queries(items)

    def blobs(self, items: Sequence[str]) -> list[str]:
        return self.loader.blobs()

    def is_complete(self, items: Sequence[str], outputs: Sequence[Embedding]) -> bool:
        return len(outputs) == len(items)


def require_passed(name: str, checks: Sequence[Check]) -> None:
    """Raise CheckFailed if the encoder called `name` failed any of its checks on the probes."""
    if problems := [f"{check.name}: {line}" for check in checks for line in check.problems]:
        advice = "Nothing was encoded or signed. Check the encoder, or try another --device."
        raise CheckFailed(f"encoder {name} is broken", advice, problems)
