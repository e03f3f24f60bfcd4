"""Vectors from an encoder package. Each distinct page and query is encoded once, ever."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec

from vdrfreeze import canonical, parallel, version
from vdrfreeze.benchmarks.views import View
from vdrfreeze.encoders import families, runtime
from vdrfreeze.encoders.base import Encoder, Package
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import encoder, vectors
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.manifest import EncoderRecord
from vdrfreeze.formats.task import Findings
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import counted
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources import folders
from vdrfreeze.sources.listing import Entry, Wanted
from vdrfreeze.store.shelf import Stored
from vdrfreeze.store.steps import Recipe
from vdrfreeze.workflows.drawing import Drawer, Picture, in_reading_order
from vdrfreeze.workflows.supply import Supplied
from vdrfreeze.workflows.workspace import Workspace

FINDINGS = {"no-text-layer": "pages with no text layer, which rank last"}

Job = tuple[bytes, str, Callable[[], Any]]  # a cache key, a name for errors, and the input


class PackageSupplier:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self._spec, self._folder = families.find(name)
        self._family = families.FAMILIES[self._spec.family]
        self.width: int | None = self._spec.width
        self.trained_widths: Sequence[int] | None = [*self._spec.trained_widths, self._spec.width]
        self.provider: str | None = runtime.CPU

    def needs(self) -> list[Wanted]:
        """Every file in a package's folder counts, since a graph may name its weights' file."""
        own = Source(folder=str((self._folder or families.BUILT_IN).resolve()))
        listed = folders.listing(own, Path(str(own.folder))).entries if self._folder else {}
        wanted = {
            path: Wanted(own, entry)
            for path, entry in listed.items()
            if path != encoder.FILE_NAME and not path.lower().endswith(".md")
        }
        for file in self._spec.files.values():
            size = file.size or listed.get(file.path, Entry("")).size
            wanted[file.path] = Wanted(file.source or own, Entry(file.path, size, file.sha256))
        return [wanted[path] for path in sorted(wanted)]

    def record(self) -> EncoderRecord:
        settings = {**self._model, "pages": self._spec.pages, "queries": self._spec.queries}
        settings = msgspec.to_builtins(settings | {"trained_widths": self._spec.trained_widths})
        identity = canonical.digest({"settings": settings, "files": self._pins})
        return EncoderRecord("package", self._spec.name, f"sha256:{identity}", settings, self._pins)

    def supply(self, views: Sequence[View]) -> list[Supplied]:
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
        if self._family.reads == "words":
            self._report_missing_text(views, supplied)
        return supplied

    def _pages(self, drawer: Drawer, names: dict[Picture, str]) -> dict[Picture, Stored]:
        recipe = self._recipe("encode page", self._spec.pages)
        reads_words = self._family.reads == "words"
        keys = {
            p: recipe.key(*p.inputs if reads_words else [drawer.drawn[p].pixels]) for p in names
        }
        stored = self._workspace.shelf.find(set(keys.values()))
        todo = in_reading_order({k: p for p, k in keys.items() if k not in stored}.values())
        if todo:
            inputs: Iterator[Callable[[], Any]] = (
                (page.copy for page in drawer.words(todo)) if reads_words else drawer.openers(todo)
            )
            jobs = ((keys[p], names[p], load) for p, load in zip(todo, inputs, strict=True))
            stored |= self._encode(self._encoder.encode_pages, jobs, len(todo), "page")
        return {picture: stored[key] for picture, key in keys.items()}

    def _queries(self, names: dict[str, str]) -> dict[str, Stored]:
        recipe = self._recipe("encode query", self._spec.queries)
        keys = {text: recipe.key(text) for text in names}
        stored = self._workspace.shelf.find(keys.values())
        jobs: list[Job] = [
            (key, names[text], partial(str, text))
            for text, key in keys.items()
            if key not in stored
        ]
        if jobs:
            stored |= self._encode(self._encoder.encode_queries, jobs, len(jobs), "query")
        return {text: stored[key] for text, key in keys.items()}

    def _encode(
        self,
        encode: Callable[[Sequence[Any]], list[Embedding]],
        jobs: Iterable[Job],
        total: int,
        unit: str,
    ) -> dict[bytes, Stored]:
        def work(batch: list[Job]) -> list[tuple[bytes, Embedding]]:
            outputs = zip(batch, encode([load() for _, _, load in batch]), strict=True)
            return [(key, self._frozen(output, name)) for (key, name, _), output in outputs]

        def finished() -> Iterator[tuple[bytes, Embedding]]:
            batches = parallel.batches(jobs, 1)
            for outcomes in parallel.in_threads(work, batches, self._workspace.threads):
                yield from outcomes
                advance(len(outcomes))

        title = "Encoding pages" if unit == "page" else "Encoding queries"
        with self._workspace.stage(title, total, unit) as advance:
            return self._workspace.shelf.save(finished())

    def _frozen(self, output: Embedding, name: str) -> Embedding:
        if fault := vectors.fault(output, self._spec.width):
            raise CheckFailed(
                f"encoder {self._spec.name} is broken: {name} {fault}",
                "That output was not stored, and nothing was signed. Check the encoder's files.",
            )
        return fixed.freeze(output)

    def _report_missing_text(self, views: Sequence[View], supplied: Sequence[Supplied]) -> None:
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
                f"{self._spec.name} ranks last. --encoder {families.DEFAULT} reads the pixels."
            )

    def _recipe(self, work: str, settings: object) -> Recipe:
        libraries = version.installed(*self._family.libraries)
        return Recipe(work, self._model, self._pins, settings, self.provider, libraries)

    @property
    def _model(self) -> dict[str, object]:
        """The settings that pages and queries share."""
        roles = {role: file.path for role, file in self._spec.files.items()}
        return {"family": self._spec.family, "width": self._spec.width, "roles": roles}

    @cached_property
    def _pins(self) -> list[Pin]:
        wanted = self.needs()
        pins = self._workspace.fetcher.fetch(wanted)
        return [pins[file] for file in wanted]

    @cached_property
    def _encoder(self) -> Encoder:
        return families.start(Package(self._spec, self._workspace.store.folder_of(self._pins)))
