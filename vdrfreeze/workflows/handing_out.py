"""Exports that hold a benchmark's content: each query's top pages, for a judge or a generator."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from PIL import Image

from vdrfreeze import parallel, text
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Query
from vdrfreeze.report.exports import File
from vdrfreeze.workflows import reading
from vdrfreeze.workflows.drawing import Drawer
from vdrfreeze.workflows.pictures import Picture, in_reading_order
from vdrfreeze.workflows.workspace import Workspace

UNJUDGED = ("task", "query-id", "corpus-id", "rank", "query", "image", "verdict", "judge")


class Request(NamedTuple):
    top: int = 5
    spec: str | None = None  # of the index
    copies: Sequence[Path] = ()


class Hit(NamedTuple):
    rank: int
    page: str
    image: str


class Handout:
    """The top pages of one index, under each task's first protocol. Variants are left out."""

    def __init__(self, workspace: Workspace, path: Path, request: Request) -> None:
        self._workspace, self._request, self._drawer = workspace, request, Drawer(workspace)
        self._result = reading.Result(path)
        self._index = self._result.index(request.spec or self._result.indexes[0])
        self._wanted: dict[str, Picture] = {}

    def unjudged(self, folder: Path) -> Iterator[File]:
        if (sheet := folder / "unjudged.csv").exists():
            raise BadInput(f"{sheet} exists, and may hold verdicts", "Name another folder.")
        writer = csv.writer(out := io.StringIO())
        writer.writerow(UNJUDGED)
        for task, query, hits in self._hits(lambda query, page: page not in query.grades):
            rows = (
                [task, query.id, h.page, str(h.rank), query.text, h.image, "", ""] for h in hits
            )
            writer.writerows(map(text.cell, row) for row in rows)
        yield from self._images()
        yield sheet.name, out.getvalue().encode("utf-8-sig")

    def contexts(self) -> Iterator[File]:
        origin = {"retrieval": self._result.claims.result_id, "index": self._index}
        lines = [
            {"task": task, "id": query.id, "query": query.text, **origin}
            | {"pages": [{"id": h.page, "rank": h.rank, "image": h.image} for h in hits]}
            for task, query, hits in self._hits(lambda query, page: True)
        ]
        yield from self._images()
        yield "contexts.jsonl", msgspec.json.Encoder().encode_lines(lines)

    def _hits(self, keep: Callable[[Query, str], bool]) -> Iterator[tuple[str, Query, list[Hit]]]:
        for task in (task for task in self._result.claims.tasks if not task.variant):
            score = next(score for score in task.results if score.index == self._index)
            outcomes = self._result.load(task, score).queries
            view = reading.views(self._workspace, task, self._request.copies)[score.protocol]
            pool = {page.id: page for page in view.pages}
            tops = [
                [
                    (rank, page)
                    for rank, page in enumerate(outcomes[query.id].pages[: self._request.top], 1)
                    if page in pool and keep(query, page)
                ]
                for query in view.queries
            ]
            pages = [
                pool[p] for p in sorted({p for top in tops for _, p in top}) if pool[p].location
            ]
            (pictures,) = self._drawer.draw_views([view._replace(pages=pages)])
            names = {}
            for page, picture in zip(pages, pictures, strict=True):
                names[page.id] = f"pages/{self._drawer.drawn[picture].pixels[:20]}.png"
                self._wanted[names[page.id]] = picture
            for query, top in zip(view.queries, tops, strict=True):
                yield task.name, query, [Hit(n, page, names.get(page, "")) for n, page in top]

    def _images(self) -> Iterator[File]:
        yield "pages/.gitignore", b"*\n"
        names = {picture: name for name, picture in self._wanted.items()}
        pictures = in_reading_order(names)
        made = parallel.in_threads(_png, self._drawer.openers(pictures), self._workspace.threads)
        with self._workspace.stage("Writing", len(pictures), "page") as advance:
            for picture, png in zip(pictures, made, strict=True):
                yield names[picture], png
                advance(1)


def _png(opener: Callable[[], Image.Image]) -> bytes:
    opener().save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
