"""`vdrfreeze.encode`: gives new pages and queries the form of a result's exported index."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from PIL import Image

from vdrfreeze.benchmarks.layouts import pool, query_list
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Layout, TaskSpec
from vdrfreeze.formats.task import Page
from vdrfreeze.models.served.model import as_png
from vdrfreeze.pages import images
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.systems import kinds
from vdrfreeze.systems.base import IndexEncoder
from vdrfreeze.workflows.export import parts
from vdrfreeze.workflows.export.index_vectors import Row, page_row
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

NewPage = str | os.PathLike[str] | Image.Image


class EncodeOptions(NamedTuple):
    """Which of a result's indexes, and what it takes to run its system."""

    index_spec: str | None = None
    task: str | None = None
    copies: Sequence[Path] = ()
    encoder: object = None  # the Python object that made the result


def queries(ws: Workspace, path: Path, texts: Sequence[str], options: EncodeOptions) -> list[Row]:
    """Return a row for each query. That of a hybrid has its `parts`' rows by name."""
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise BadInput("a query is blank, or is not text", "Give a list of strings.")
    scored = Result.load(path).scored(options.task, options.index_spec)
    by_part = {}
    for name, part in parts.first_stages(scored).items():
        arrays = _encoder(ws, part, part.read(ws.store, options.copies), options).queries(texts)
        by_part[name] = [
            {"id": str(n), "text": text, **own}
            for n, (text, own) in enumerate(zip(texts, arrays, strict=True))
        ]
    return _joined(scored, by_part, ("id", "text"))


def pages(ws: Workspace, path: Path, given: Sequence[NewPage], options: EncodeOptions) -> list[Row]:
    """Return a row for each page or chunk, in order. A file may have many pages."""
    scored = Result.load(path).scored(options.task, options.index_spec)
    own = scored.read(ws.store, options.copies)
    are_texts = list(map(_is_text, given))
    if any(are_texts) and not all(are_texts):
        raise BadInput(
            "the pages are partly text, and partly files or images", "Give one kind at a time."
        )
    new = (_of_texts if any(are_texts) else _of_documents)(ws.store, own, given)
    by_part = {}
    for name, part in parts.first_stages(scored).items():
        text = part.score.text
        if any(are_texts) and (not text or part.score.images):
            raise BadInput(f"{part.result.name} reads pixels, and not text", "Give PDFs or images.")
        if text and text.mode in ("file", "provided") and not any(are_texts):
            raise BadInput(
                f"{part.result.name} read text that it was given", "Give each page's text."
            )
        rows = _encoder(ws, _with_given_text(part) if any(are_texts) else part, own, options).pages(
            new
        )
        by_part[name] = [page_row(new.base, *row) for row in rows]
    return _joined(scored, by_part, ("id", "document", "page"))


def _is_text(page: NewPage) -> bool:
    return isinstance(page, str) and not (
        page.lower().endswith(pool.SUFFIXES) or os.path.lexists(page)
    )


def _encoder(
    ws: Workspace, scored: Scored, task: ProtocolTask, options: EncodeOptions
) -> IndexEncoder:
    encoder = kinds.with_object(ws, scored.result, options.copies, options.encoder).encoder(
        scored, task
    )
    if encoder is None:
        raise BadInput(
            f"{scored.result.name} cannot encode anything new",
            "For imported vectors, use vdrfreeze.compress.",
        )
    return encoder


def _with_given_text(scored: Scored) -> Scored:
    """Return a score whose system takes the text that it is given, and cuts it as before."""
    text = scored.score.text and replace(scored.score.text, mode="provided", files=msgspec.UNSET)
    task = replace(scored.task, results=[replace(scored.score, text=text)])
    return scored._replace(result=scored.result.with_tasks([task]))


def _of_texts(store: Store, like: ProtocolTask, texts: Sequence[NewPage]) -> ProtocolTask:
    lines = msgspec.json.Encoder().encode_lines(
        [{"_id": str(n), "text": t} for n, t in enumerate(texts)]
    )
    files = {"corpus": [Pin("corpus.jsonl", store.blobs.put([lines]), len(lines))]}
    return _task(like, "beir", files, [Page(str(number), None) for number in range(len(texts))])


def _of_documents(store: Store, like: ProtocolTask, documents: Sequence[NewPage]) -> ProtocolTask:
    spec = TaskSpec(like.base.spec.name, "documents", like.base.spec.source)
    pins, found = [], []
    for number, document in enumerate(documents):
        if isinstance(document, Image.Image):
            data = as_png(images.to_rgb(document, like.protocol.images).image)
            pins.append(Pin(f"{number}.png", store.blobs.put([data]), len(data)))
        elif Path(document).is_file() and str(document).lower().endswith(pool.SUFFIXES):
            pins.append(store.add_file(Path(document).name, Path(document)))
        else:
            advice = "Give the path of each PDF or image, or Pillow images, or texts."
            raise Unavailable(f"{document} is not a PDF or an image file", advice)
        found += query_list.read(spec, {"documents": pins[-1:]}, store.path_of).pages
    if len({page.id for page in found}) < len(found):
        raise BadInput("two of the files have the same name", "Give them in separate calls.")
    return _task(like, "documents", {"documents": pins}, found)


def _task(
    like: ProtocolTask, layout: Layout, files: dict[str, list[Pin]], found: list[Page]
) -> ProtocolTask:
    """Return a task with these pages, which are rendered and read as those of `like` were."""
    spec = replace(like.base.spec, layout=layout, columns={}, where={}, encoding=None)
    base = replace(like.base, spec=spec, files=files, pages=found)
    return ProtocolTask(base, like.protocol, found, [])


def _joined(scored: Scored, by_part: Mapping[str, list[Row]], keys: Sequence[str]) -> list[Row]:
    if not scored.sources():
        return next(iter(by_part.values()))
    joined: dict[str, Row] = {}
    for name, rows in by_part.items():
        for row in rows:
            whole = joined.setdefault(row["id"], {key: row[key] for key in keys} | {"parts": {}})
            whole["parts"].setdefault(name, []).append(row)
    return list(joined.values())
