"""Exports each query's top pages as images, for a generator to read or a judge to grade."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from vdrfreeze import parallel, text
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.page_job import ImageLoader, RenderRequest, in_reading_order
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Query
from vdrfreeze.outputs import marks
from vdrfreeze.outputs.folder import OutputFolder
from vdrfreeze.report.exports import File
from vdrfreeze.results.result import Result
from vdrfreeze.workspace.workspace import Workspace

SHEET = "unjudged.csv"
CONTEXTS = "contexts.jsonl"
UNJUDGED_COLUMNS = ("task", "query-id", "corpus-id", "rank", "query", "image", "verdict", "judge")


class TopPage(NamedTuple):
    """One of a query's top pages."""

    rank: int  # from 1
    page: str
    image: str  # its path within the export; empty if the corpus has no image of it


class TopPagesExport:
    """Exports the top pages of one index, under each task's first protocol, without variants.

    The default index is the result's first.
    """

    def __init__(
        self,
        ws: Workspace,
        result: Result,
        index: str | None,
        top: int,
        copies: Sequence[Path],
    ) -> None:
        self._ws = ws
        self._result = result
        self._index = result.index(index)
        self._top = top
        self._copies = copies
        self._images = PageImages(ws)

    def unjudged(self, folder: OutputFolder) -> Iterator[File]:
        """Yield the top pages that have no judgment, and a sheet in which to enter verdicts.

        Raises BadInput if `folder` has such a sheet that was changed: no flag deletes a verdict.
        """
        if folder.is_changed(SHEET):
            problem = f"{folder.path / SHEET} may hold verdicts, so not even --force replaces it"
            raise BadInput(problem, "Name another folder.")
        out = io.StringIO()
        writer = csv.writer(out)
        writer.writerow(UNJUDGED_COLUMNS)
        for task, query, hits in self._hits(lambda query, page: page not in query.grades):
            for hit in hits:
                row = [task, query.id, hit.page, str(hit.rank), query.text, hit.image, "", ""]
                writer.writerow(map(text.cell, row))
        yield from self._images.files()
        yield SHEET, out.getvalue().encode("utf-8-sig")

    def contexts(self, folder: OutputFolder) -> Iterator[File]:
        """Yield the top pages, and contexts.jsonl, which lists them for each query."""
        folder.require_free([CONTEXTS])
        lines = [
            {
                "task": task,
                "id": query.id,
                "query": query.text,
                "retrieval": self._result.manifest.result_id,
                "index": self._index,
                "pages": [{"id": hit.page, "rank": hit.rank, "image": hit.image} for hit in hits],
            }
            for task, query, hits in self._hits(lambda query, page: True)
        ]
        yield from self._images.files()
        yield CONTEXTS, msgspec.json.Encoder().encode_lines(lines)

    def _hits(
        self, keep: Callable[[Query, str], bool]
    ) -> Iterator[tuple[str, Query, list[TopPage]]]:
        """Yield each query with its task's name, and those of its top pages that `keep` accepts."""
        for signed_task in self._result.manifest.tasks:
            if signed_task.variant:
                continue
            scored = next(self._result.scores(signed_task.name, self._index))
            top = scored.top_pages()
            task = scored.read(self._ws.store, self._copies)
            pool = {page.id for page in task.pages}
            kept = [
                [
                    (rank, page)
                    for rank, page in enumerate(top.get(query.id, [])[: self._top], 1)
                    if page in pool and keep(query, page)
                ]
                for query in task.queries
            ]
            paths = self._images.add(task, {page for ranked in kept for _, page in ranked})
            for query, ranked in zip(task.queries, kept, strict=True):
                hits = [TopPage(rank, page, paths.get(page, "")) for rank, page in ranked]
                yield signed_task.name, query, hits


class PageImages:
    """Collects the pages that an export names, and then gives their files."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._renderer = PageRenderer(ws)
        self._images: dict[str, RenderRequest] = {}  # by path

    def add(self, task: ProtocolTask, page_ids: set[str]) -> dict[str, str]:
        """Render those of the pages that have an image, and return the images' paths by page id."""
        pool = {page.id: page for page in task.pages}
        pages = [pool[page_id] for page_id in sorted(page_ids) if pool[page_id].location]
        (requests,) = self._renderer.render_tasks([task._replace(pages=pages)])
        paths = {}
        for page, request in zip(pages, requests, strict=True):
            path = f"pages/{self._renderer.rendered[request].pixels[:20]}.png"
            paths[page.id] = path
            self._images[path] = request
        return paths

    def files(self) -> Iterator[File]:
        """Yield the images, after a .gitignore that keeps test data out of git."""
        yield "pages/.gitignore", b"*\n"
        paths = {request: path for path, request in self._images.items()}
        requests = in_reading_order(paths)
        loaders = self._renderer.image_loaders(requests)
        pngs = parallel.in_threads(as_png, loaders, self._ws.machine.threads)
        with self._ws.stage("Writing", len(requests), "page") as advance:
            for request, png in zip(requests, pngs, strict=True):
                yield paths[request], png
                advance(1)


def as_png(load_image: ImageLoader) -> bytes:
    """Return a page's picture, with the mark that keeps it out of any pool."""
    out = io.BytesIO()
    load_image().save(out, "PNG", compress_level=1)
    return marks.add(out.getvalue(), "page", "png")
