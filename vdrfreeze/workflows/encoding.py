"""Vectors from an encoder. Each distinct page and query is encoded once, ever."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.encoders import families
from vdrfreeze.encoders.running import Runner
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import vectors
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import counted
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows.drawing import Drawer
from vdrfreeze.workflows.jobs import Job
from vdrfreeze.workflows.pictures import Drawn, Picture, in_reading_order
from vdrfreeze.workflows.supply import Supplied
from vdrfreeze.workflows.workspace import Workspace

FINDINGS = {"no-text-layer": "pages with no text layer, which rank last"}
Unit = Literal["page", "query"]


class Starter(NamedTuple):
    """Starts and checks an encoder, in this process or another, once it has work."""

    start: Callable[[Workspace], Runner]
    blobs: list[str]


class Model(Protocol):
    """An encoder package, or a caller's own object."""

    name: str
    width: int
    trained_widths: Sequence[int] | None
    provider: str | None
    reads: str  # "pixels" or "words"

    def needs(self) -> list[FileRequest]: ...

    def record(self) -> SystemRecord: ...

    def recipe(self, unit: Unit) -> CacheKeys:
        """Cover everything but the input that can change its vectors."""

    def starter(self) -> Starter: ...


class EncoderSupplier:
    def __init__(self, workspace: Workspace, model: Model) -> None:
        self._workspace = workspace
        self._model = model
        self.width: int | None = model.width
        self.trained_widths = model.trained_widths
        self.provider = model.provider
        self.sees_pixels = model.reads == "pixels"

    def needs(self) -> list[FileRequest]:
        return self._model.needs()

    def record(self) -> SystemRecord:
        return self._model.record()

    def supply(self, views: Sequence[ProtocolTask]) -> list[Supplied]:
        drawer = Drawer(self._workspace)
        pictures = drawer.draw_views(views)
        names = {
            picture: f"page {page.id}"
            for view, of_view in zip(views, pictures, strict=True)
            for page, picture in zip(view.pages, of_view, strict=True)
        }
        queries = self._queries({q.text: f"query {q.id}" for view in views for q in view.queries})
        pages = self._pages(drawer, names)
        supplied = [
            Supplied(
                [pages[picture] for picture in of_view],
                [queries[query.text] for query in view.queries],
                [drawer.drawn[picture].pixels for picture in of_view],
                drawer.findings(view.task).summarise(),
            )
            for view, of_view in zip(views, pictures, strict=True)
        ]
        if self._model.reads == "words":
            self._report_missing_text(views, supplied)
        return supplied

    def _pages(self, drawer: Drawer, names: dict[Picture, str]) -> dict[Picture, VectorRef]:
        recipe, reads_words = self._model.recipe("page"), self._model.reads == "words"
        keys = {
            p: recipe.key(*p.inputs if reads_words else [drawer.drawn[p].pixels]) for p in names
        }
        stored = self._workspace.shelf.find(set(keys.values()))
        if missing := in_reading_order({k: p for p, k in keys.items() if k not in stored}.values()):
            items = [(picture, drawer.portable(picture, reads_words)) for picture in missing]
            outputs = self._workspace.spread(
                PAGES, (self._model.starter(), self._model.reads), items
            )
            stored |= self._save({keys[p]: names[p] for p in missing}, outputs, "page")
        return {picture: stored[key] for picture, key in keys.items()}

    def _queries(self, names: dict[str, str]) -> dict[str, VectorRef]:
        recipe = self._model.recipe("query")
        keys = {text: recipe.key(text) for text in names}
        stored = self._workspace.shelf.find(keys.values())
        if missing := [text for text, key in keys.items() if key not in stored]:
            outputs = self._workspace.spread(QUERIES, self._model.starter(), missing)
            stored |= self._save({keys[text]: names[text] for text in missing}, outputs, "query")
        return {text: stored[key] for text, key in keys.items()}

    def _save(
        self, names: dict[bytes, str], outputs: Iterable[Embedding], unit: Unit
    ) -> dict[bytes, VectorRef]:
        def frozen() -> Iterator[tuple[bytes, Embedding]]:
            for (key, name), output in zip(names.items(), outputs, strict=True):
                if fault := vectors.fault(output, self._model.width):
                    raise CheckFailed(
                        f"encoder {self._model.name} is broken: {name} {fault}",
                        "That output was not stored, and nothing was signed. Check the encoder.",
                    )
                yield key, fixed.quantize(output)
                advance(1)

        title = "Encoding pages" if unit == "page" else "Encoding queries"
        with self._workspace.stage(title, len(names), unit) as advance:
            return self._workspace.shelf.save(frozen())

    def _report_missing_text(
        self, views: Sequence[ProtocolTask], supplied: Sequence[Supplied]
    ) -> None:
        unseen = set()
        for view, of_view in zip(views, supplied, strict=True):
            empty = [
                p for p, item in zip(view.pages, of_view.pages, strict=True) if not item.tokens
            ]
            findings = Findings(FINDINGS)
            findings.add("no-text-layer", *(page.id for page in empty))
            of_view.findings.extend(findings.summarise())
            unseen.update(empty)
        if unseen:
            self._workspace.reporter.warn(
                f"there is no text layer on {counted(len(unseen), 'page')}, which "
                f"{self._model.name} ranks last. --encoder {families.DEFAULT} reads the pixels."
            )


def _encode_pages(
    workspace: Workspace, shared: tuple[Starter, str], items: Sequence[tuple[Picture, Drawn]]
) -> Iterator[Embedding]:
    (starter, reads), drawer = shared, Drawer(workspace)
    drawer.drawn.update(items)
    return starter.start(workspace).pages(loaders(drawer, [picture for picture, _ in items], reads))


def _blobs_of_pages(
    shared: tuple[Starter, str], items: Sequence[tuple[Picture, Drawn]]
) -> list[str]:
    return [*shared[0].blobs, *(drawn.blob or p.location.file.sha256 for p, drawn in items)]


def _encode_queries(
    workspace: Workspace, starter: Starter, texts: Sequence[str]
) -> Iterator[Embedding]:
    return starter.start(workspace).queries(texts)


def _has_one_each(
    _: Workspace, __: object, items: list[Any], outputs: list[Any], redo: bool
) -> bool:
    """Encoding is not exact. Each worker passes the probes, and `_save` checks each output."""
    return len(outputs) == len(items)


PAGES = Job(_encode_pages, _blobs_of_pages, _has_one_each, "encoder")
QUERIES = Job(_encode_queries, lambda starter, _: starter.blobs, _has_one_each, "encoder")


def loaders(drawer: Drawer, pictures: Sequence[Picture], reads: str) -> Iterator[Callable[[], Any]]:
    """For pictures in reading order, yield calls that give what an encoder reads."""
    if reads == "words":
        return (words.copy for words in drawer.words(pictures))
    return drawer.openers(pictures)


def require_passed(name: str, checks: Sequence[Check]) -> None:
    if problems := [f"{check.name}: {line}" for check in checks for line in check.problems]:
        advice = "Nothing was encoded or signed. Check the encoder, or try another --device."
        raise CheckFailed(f"encoder {name} is broken", advice, problems)
