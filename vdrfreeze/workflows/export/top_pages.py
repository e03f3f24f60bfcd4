"""Exports each query's top pages as images, for a generator to read or a judge to grade."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from vdrfreeze import text
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Query
from vdrfreeze.outputs.folder import OutputFolder
from vdrfreeze.report.exports import File
from vdrfreeze.results.result import Result
from vdrfreeze.workflows.export.page_images import PageImages
from vdrfreeze.workspace.workspace import Workspace

SHEET = "unjudged.csv"
CONTEXTS = "contexts.jsonl"
UNJUDGED_COLUMNS = ("task", "query-id", "corpus-id", "rank", "query", "image", "verdict", "judge")


class Hit(NamedTuple):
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

    def _hits(self, keep: Callable[[Query, str], bool]) -> Iterator[tuple[str, Query, list[Hit]]]:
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
                hits = [Hit(rank, page, paths.get(page, "")) for rank, page in ranked]
                yield signed_task.name, query, hits
