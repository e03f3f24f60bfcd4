"""`explain`: why one page got its score for one query."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vdrfreeze import files
from vdrfreeze.errors import BadInput, VdrfreezeError
from vdrfreeze.formats import index
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.report import heat, picture
from vdrfreeze.workflows import packages, reading, stored_vectors
from vdrfreeze.workflows.drawing import Drawer
from vdrfreeze.workflows.workspace import Workspace


class Request(NamedTuple):
    query: str
    task: str | None = None
    page: str | None = None
    indexes: Sequence[str] = ()
    copies: Sequence[Path] = ()
    out: Path | None = None


class Panel(Record, frozen=True):
    index: str
    rank: int | None
    score: float  # the sum of the matches' cosines
    hottest: tuple[float, float]
    matches: list[heat.Match]  # one for each token


class Explained(Record, frozen=True):
    path: str
    task: str
    query: str
    text: str
    page: str
    grade: int
    tokens: list[str]
    indexes: list[Panel]


def explain(workspace: Workspace, path: Path, request: Request) -> Explained:
    result = reading.Result(path)
    task = result.task(request.task)
    protocol = task.results[0].protocol
    scores = {score.index: score for score in task.results if score.protocol == protocol}
    stored = stored_vectors.find(workspace, result.signed, task.results[0])
    view = reading.views(workspace, task, request.copies)[protocol]
    query_ids, page_ids = [q.id for q in view.queries], [page.id for page in view.pages]
    asked = query_ids.index(result.choose("query", request.query, query_ids))
    query, compressed = view.queries[asked], [name for name in scores if name != "full"]
    names = [*map(result.index, request.indexes)] or ["full", *compressed[:1]]
    ranked = {
        n: result.load(task, s).queries[query.id].pages for n, s in scores.items() if n in names
    }

    best = next(iter(ranked.values()))
    relevant = [page for page in (*best, *page_ids) if query.grades.get(page, 0) > 0]
    place = page_ids.index(result.choose("page", request.page or [*relevant, *best][0], page_ids))
    page, vectors = view.pages[place], workspace.shelf.load(stored.pages[place])
    of_query = workspace.shelf.load(stored.queries[asked])
    if vectors.positions is None or np.isnan(vectors.positions).all() or not len(of_query.vectors):
        problem = f"page {page.id} has no vectors with positions, or the query has no vectors"
        raise BadInput(
            problem, "A heat map needs an encoder with a vector for each part of a page."
        )

    heats = [heat.measure(vectors, of_query, index.parse(n)[0], workspace.kernel) for n in names]
    ranks = [ranked[n].index(page.id) + 1 if page.id in ranked.get(n, ()) else None for n in names]
    panels = [
        Panel(h.name, rank, sum(match.cosine for match in h.matches), h.hottest, h.matches)
        for h, rank in zip(heats, ranks, strict=True)
    ]
    captions = [
        f"{p.index}: score {p.score:.2f}" + f", rank {p.rank}" * bool(p.rank) for p in panels
    ]
    tokens = _tokens(workspace, result.claims.system, query.text, len(of_query.vectors))
    drawer = Drawer(workspace)
    (image,) = drawer.openers(drawer.draw_views([view._replace(pages=[page])])[0])
    out = request.out or Path(f"explain-{files.safe_name(query.id)}.png")
    files.write(out, picture.draw(image(), query.text, heats, captions, tokens))
    return Explained(
        str(out),
        task.name,
        query.id,
        query.text,
        page.id,
        query.grades.get(page.id, 0),
        tokens,
        panels,
    )


def _tokens(workspace: Workspace, record: SystemRecord, text: str, count: int) -> list[str]:
    """Spell the query's tokens if we have its tokenizer, and else number them."""
    with suppress(VdrfreezeError):
        if (
            record.kind == "package"
            and len(spelt := packages.recorded(workspace, record).tokens(text)) == count
        ):
            return spelt
    return [f"token {number + 1}" for number in range(count)]
