"""Exports each query's top pages as images, for a generator to read or a judge to grade."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from vdrfreeze import parallel, text
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Query
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.load_result import LoadedResult
from vdrfreeze.pipeline.render.page_content import ImageLoader
from vdrfreeze.pipeline.render.page_job import RenderRequest, in_reading_order
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.report.exports import File
from vdrfreeze.store.home import Store

UNJUDGED_COLUMNS = ("task", "query-id", "corpus-id", "rank", "query", "image", "verdict", "judge")


class Hit(NamedTuple):
    """One of a query's top pages."""

    rank: int  # from 1
    page: str
    image: str  # its path within the export; empty if the corpus has no image of it


class TopPagesExport:
    """Exports the top pages of one index, under each task's first protocol, without variants.

    The default index is the result's first. Images are named by their pixel hashes.
    """

    def __init__(
        self,
        store: Store,
        executor: Executor,
        result: LoadedResult,
        index: str | None,
        top: int,
        copies: Sequence[Path],
    ) -> None:
        self._store = store
        self._executor = executor
        self._result = result
        self._index = result.index(index or result.indexes[0])
        self._top = top
        self._copies = copies
        self._renderer = PageRenderer(store, executor)
        self._images: dict[str, RenderRequest] = {}  # by path: those that the hits so far name

    def unjudged(self, folder: Path) -> Iterator[File]:
        """Yield the top pages that have no judgment, and a sheet in which to enter verdicts.

        Raises BadInput if `folder` already has such a sheet.
        """
        sheet = folder / "unjudged.csv"
        if sheet.exists():
            raise BadInput(f"{sheet} exists, and may hold verdicts", "Name another folder.")
        out = io.StringIO()
        writer = csv.writer(out)
        writer.writerow(UNJUDGED_COLUMNS)
        for task, query, hits in self._hits(lambda query, page: page not in query.grades):
            for hit in hits:
                row = [task, query.id, hit.page, str(hit.rank), query.text, hit.image, "", ""]
                writer.writerow(map(text.cell, row))
        yield from self._image_files()
        yield sheet.name, out.getvalue().encode("utf-8-sig")

    def contexts(self) -> Iterator[File]:
        """Yield the top pages, and contexts.jsonl, which lists them for each query."""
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
        yield from self._image_files()
        yield "contexts.jsonl", msgspec.json.Encoder().encode_lines(lines)

    def _hits(self, keep: Callable[[Query, str], bool]) -> Iterator[tuple[str, Query, list[Hit]]]:
        """Yield each query with its task's name, and those of its top pages that `keep` accepts."""
        for signed_task in self._result.manifest.tasks:
            if signed_task.variant:
                continue
            score = next(score for score in signed_task.results if score.index == self._index)
            outcomes = self._result.outcomes(signed_task, score).queries
            task = reload.protocol_tasks(self._store, signed_task, self._copies)[score.protocol]
            pool = {page.id for page in task.pages}
            kept = [
                [
                    (rank, page)
                    for rank, page in enumerate(outcomes[query.id].pages[: self._top], 1)
                    if page in pool and keep(query, page)
                ]
                for query in task.queries
            ]
            paths = self._render(task, {page for ranked in kept for _, page in ranked})
            for query, ranked in zip(task.queries, kept, strict=True):
                hits = [Hit(rank, page, paths.get(page, "")) for rank, page in ranked]
                yield signed_task.name, query, hits

    def _render(self, task: ProtocolTask, page_ids: set[str]) -> dict[str, str]:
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

    def _image_files(self) -> Iterator[File]:
        """Yield the images as PNG files, after a .gitignore that keeps test data out of git."""
        yield "pages/.gitignore", b"*\n"
        paths = {request: path for path, request in self._images.items()}
        requests = in_reading_order(paths)
        loaders = self._renderer.image_loaders(requests)
        pngs = parallel.in_threads(_as_png, loaders, self._executor.machine.threads)
        with self._executor.stage("Writing", len(requests), "page") as advance:
            for request, png in zip(requests, pngs, strict=True):
                yield paths[request], png
                advance(1)


def _as_png(load_image: ImageLoader) -> bytes:
    out = io.BytesIO()
    load_image().save(out, "PNG", compress_level=1)
    return out.getvalue()
