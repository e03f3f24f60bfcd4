"""Gets vectors from an encoder that reads pages' text or ids, with or without their pixels."""

from vdrfreeze.store.refs import VectorRef

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import NamedTuple

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.choices import TextMode
from vdrfreeze.encoders.base import PageInput
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.page_text import NO_TEXT
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline.embed import cut_pages
from vdrfreeze.pipeline.embed.encode import EncoderSource, Loader, Model
from vdrfreeze.pipeline.embed.source import TaskEmbeddings, empty_findings
from vdrfreeze.pipeline.executor import Executor, Job
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.render import page_content
from vdrfreeze.pipeline.render.page_job import RenderInfo, RenderRequest, in_reading_order
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.pipeline.text.stored import TaskText, TextRef
from vdrfreeze.store.home import Store


class PageParts(NamedTuple):
    """Where to find what an encoder reads of one page. A part that it does not read is None."""

    id: str
    text: TextRef | None
    pixels: tuple[RenderRequest, RenderInfo] | None


def source_for(
    store: Store, executor: Executor, model: Model, mode: TextMode | None
) -> EncoderSource:
    """Return the source that gives a model what it reads, and nothing more."""
    if model.reads in ("pixels", "words"):
        return EncoderSource(store, executor, model)
    return TextSource(store, executor, model, mode)


class TextSource(EncoderSource):
    """An `EmbeddingSource` for a model whose `reads` joins "pixels", "text" and "id" with "+".

    The model's encoder prepares a `PageInput` for each page.
    """

    def __init__(
        self, store: Store, executor: Executor, model: Model, mode: TextMode | None
    ) -> None:
        super().__init__(store, executor, model)
        self._reads = model.reads.split("+")
        self._text = TextStage(store, executor, mode)
        self.reads_pixels = "pixels" in self._reads
        self.renders = self.reads_pixels
        if getattr(model, "is_dense", False):  # clustering has nothing to merge
            self.default_indexes = ("full",)

    def check(self, degrades: bool, locked: bool) -> None:
        if "text" in self._reads:
            self._text.check(degrades, locked)

    def _embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        renderer = PageRenderer(self._store, self._executor)
        rendered = renderer.render_tasks(tasks) if self.reads_pixels else [[] for _ in tasks]
        names = {query.text: f"query {query.id}" for task in tasks for query in task.queries}
        texts = [self._text.of(task) if "text" in self._reads else None for task in tasks]
        queries = self.encode_queries(names)

        embedded = []
        for task, requests, text in zip(tasks, rendered, texts, strict=True):
            parts = _parts(task, text, [(r, renderer.for_worker(r)) for r in requests])
            found = TaskEmbeddings(
                self.encode_parts(task, parts),
                [queries[query.text] for query in task.queries],
                [renderer.rendered[request].pixels for request in requests] or None,
                text=text.record if text else None,
            )
            findings = renderer.findings(task.base) if requests else []
            findings += text.findings(task.pages) if text else []
            findings += self.cut_findings(task, text) if text else []
            embedded.append(found._replace(findings=findings + empty_findings(task, found)))
        return embedded

    def cut_findings(self, task: ProtocolTask, text: TaskText) -> list[Finding]:
        """Return the finding on those of a task's pages whose end the model does not read."""
        cutting = self._model.cutting()
        if cutting is None:
            return []
        pages = zip(task.pages, text.refs, strict=True)
        readings = [cut_pages.Reading(page.id, ref) for page, ref in pages]
        return cut_pages.findings(self._store, self._executor, cutting, readings)

    def encode_parts(self, task: ProtocolTask, pages: Sequence[PageParts]) -> list[VectorRef]:
        """Return the vectors of some of a task's pages."""
        keys = self._keys(task, pages)
        stored = self._store.vectors.find(set(keys))
        missing = {key: page for key, page in zip(keys, pages, strict=True) if key not in stored}
        if missing:
            missing = _in_reading_order(missing)
            job = EncodeParts(self._model.loader())
            outputs = self._executor.map(job, self._store, list(missing.values()))
            names = {key: f"page {page.id}" for key, page in missing.items()}
            stored |= self._save(names, outputs, "page")
        return [stored[key] for key in keys]

    def _keys(self, task: ProtocolTask, pages: Sequence[PageParts]) -> list[bytes]:
        cache_keys = self._model.cache_keys("page", self.provider)
        data = data_id(task.base.spec, task.base.files)  # an id means nothing outside its task
        return [
            cache_keys.key(
                self._model.reads,
                page.text.digest if page.text else None,
                page.pixels[1].pixels if page.pixels else None,
                f"{data} {page.id}" if "id" in self._reads else None,
            )
            for page in pages
        ]

    def _known_keys(
        self,
        task: ProtocolTask,
        requests: Sequence[RenderRequest],
        rendered: Mapping[RenderRequest, RenderInfo],
    ) -> list[bytes | None]:
        reads_text = "text" in self._reads
        if (reads_text and not self._text.cached(task)) or not rendered.keys() >= set(requests):
            return [None] * len(task.pages)
        text = self._text.of(task) if reads_text else None
        return [*self._keys(task, _parts(task, text, [(r, rendered[r]) for r in requests]))]


@dataclass(frozen=True)
class EncodeParts(Job[PageParts, Embedding]):
    """Encodes pages. If they have pixels, they are in reading order."""

    loader: Loader
    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[PageParts]
    ) -> Iterator[Embedding]:
        runner = self.loader.load(store, machine)
        pixels = [page.pixels for page in items if page.pixels]
        images = page_content.image_loaders(store, [request for request, _ in pixels], dict(pixels))
        return runner.pages(map(partial(_loader, store), items, images if pixels else repeat(None)))

    def blobs(self, items: Sequence[PageParts]) -> list[str]:
        texts = {page.text.blob for page in items if page.text}
        pixels = [page.pixels for page in items if page.pixels]
        images = [info.blob or request.location.file.sha256 for request, info in pixels]
        return [*self.loader.blobs(), *texts, *images]

    def is_complete(self, items: Sequence[PageParts], outputs: Sequence[Embedding]) -> bool:
        return len(outputs) == len(items)


def _parts(
    task: ProtocolTask, text: TaskText | None, pixels: Sequence[tuple[RenderRequest, RenderInfo]]
) -> list[PageParts]:
    return [
        PageParts(page.id, text.refs[row] if text else None, pixels[row] if pixels else None)
        for row, page in enumerate(task.pages)
    ]


def _loader(
    store: Store, page: PageParts, image: page_content.ImageLoader | None
) -> Callable[[], PageInput]:
    return lambda: PageInput(
        page.id, page.text.load(store) if page.text else NO_TEXT, image() if image else None
    )


def _in_reading_order(pages: Mapping[bytes, PageParts]) -> dict[bytes, PageParts]:
    requests = in_reading_order(page.pixels[0] for page in pages.values() if page.pixels)
    place = {request: number for number, request in enumerate(requests)}
    return dict(sorted(pages.items(), key=lambda p: place[p[1].pixels[0]] if p[1].pixels else 0))
