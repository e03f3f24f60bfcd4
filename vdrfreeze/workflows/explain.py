"""`explain`: draws a heat map of where one query matched one page, under each of some indexes."""

import textwrap
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vdrfreeze import files
from vdrfreeze.benchmarks import sensitive
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.catalog import identity
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import index
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.task import Query
from vdrfreeze.models.finding import query_tokens
from vdrfreeze.outputs.file import OutputFile
from vdrfreeze.results.result import Result
from vdrfreeze.retrieval import heat, kernels
from vdrfreeze.workspace.workspace import Workspace

# The kinds of finding whose cases are queries that a task does not have
QUERIES_LEFT_OUT = (
    *("unanswerable", "empty-rows", "no-evidence", "unjudged-queries"),
    *("removed-duplicates", "emptied-queries", "leaked-queries"),
)


class ExplainOptions(NamedTuple):
    """Which query and page to explain. The fields mirror the flags."""

    query: str
    task: str | None = None
    page: str | None = None
    indexes: Sequence[str] = ()
    copies: Sequence[Path] = ()
    out: Path | None = None
    beside_first: bool = False
    force: bool = False
    sensitive: bool = False


class Panel(Record, frozen=True):
    """How the query matched the page under one index."""

    index: str
    rank: int | None  # None: the result does not rank the page under this index
    score: float  # the sum of the matches' cosines
    hottest: tuple[float, float]  # x and y, from 0 to 1 across the page
    matches: list[heat.TokenMatch]  # one for each of the query's tokens

    @property
    def caption(self) -> str:
        """The line that stands above the panel in the picture."""
        rank = f", rank {self.rank}" if self.rank else ""
        return f"{self.index}: score {self.score:.2f}{rank}"


class FirstPage(Record, frozen=True):
    """The page that ranked first, and how the query matched it."""

    page: str
    grade: int
    panel: Panel


class Explained(Record, frozen=True):
    """The picture that was written, and the figures behind it."""

    path: str
    task: str
    borrowed_name: bool  # the task bears a name from the catalog, and is not that task
    query: str
    text: str
    page: str
    grade: int
    tokens: list[str]
    indexes: list[Panel]
    first: FirstPage | None = None  # if it was asked for, and is not `page` itself


def heat_map_file(path: Path, force: bool) -> OutputFile:
    """Return the file for a heat map. Raises BadInput if one of the user's is there."""
    return OutputFile(path, "heat map", "png", force)


def explain(ws: Workspace, path: Path, options: ExplainOptions) -> Explained:
    """Write the heat maps as one PNG, from a result's stored vectors and its task's first protocol.

    The default indexes are `full` and the first compressed one. Raises Unavailable if the store
    lacks the vectors or the benchmark, and BadInput if the page's vectors have no positions.
    """
    from vdrfreeze.report import picture  # which loads MuPDF, and `search` seldom needs

    result = Result.load(path)
    signed_task = result.task(options.task)
    if not options.sensitive:
        sensitive.require_none(ws.store, [signed_task])
    by_index = result.scores(signed_task.name, None, signed_task.results[0].protocol)
    scores = {scored.score.index: scored for scored in by_index}
    first_score = next(iter(scores.values()))
    if not signed_task.results[0].has_vectors:
        raise Unavailable(
            f"{path} has no vectors to draw: its rankings were imported, fused, reranked or made "
            "by BM25",
            "Give the result of a model that makes vectors. For BM25, `vdrfreeze search RESULT "
            "TEXT --out FILE` draws the words that match.",
        )
    if first_score.score.has_chunks:
        problem = f"{path} ranks chunks of text, and a heat map is of a whole page"
        raise Unavailable(problem, "Give a result that was made without chunks.")
    stored = first_score.vectors(ws.store)
    task = first_score.read(ws.store, options.copies)

    query_row = _query_row(path, task, options.query)
    query = task.queries[query_row]
    out = options.out or Path(f"explain-{files.safe_name(query.id)}.png")
    output = heat_map_file(out, options.force)
    compressed = [name for name in scores if name != "full" and heat.has_heat(index.parse(name)[0])]
    names = [result.index(text) for text in options.indexes] or ["full", *compressed[:1]]
    rankings = {
        name: scored.top_pages().get(query.id, [])
        for name, scored in scores.items()
        if name in names
    }

    page_ids = [page.id for page in task.pages]
    page_id = options.page or _default_page(query, next(iter(rankings.values()), []), page_ids)
    result.choose("page", page_id, page_ids)
    query_vectors = ws.store.vectors.load(stored.queries[query_row])
    image_of = cache(partial(page_image, ws, task))
    shown = []

    def add_panel(page: str, name: str, label: str = "") -> Panel:
        row = page_ids.index(page)
        page_vectors = ws.store.vectors.load(stored.pages[row])
        heat.require_positions(page, page_vectors, query_vectors)
        spec = index.parse(name)[0]
        measured = heat.measure(page_vectors, query_vectors, spec, kernels.of(ws.machine))
        panel = _panel(measured, page, rankings.get(name, []))
        shown.append(picture.HeatPanel(image_of(row), measured, label + panel.caption))
        return panel

    panels = [add_panel(page_id, name) for name in names]
    first = None
    name, ranking = next(iter(rankings.items()), ("", []))
    if options.beside_first and ranking and ranking[0] != page_id:
        panel = add_panel(ranking[0], name, "the first page, ")
        first = FirstPage(ranking[0], query.grades.get(ranking[0], 0), panel)

    tokens = query_tokens(ws.store, result.manifest.system, query.text, len(query_vectors.vectors))
    output.write(picture.draw(query.text, shown, tokens))
    return Explained(
        path=str(output.path),
        task=signed_task.name,
        borrowed_name=identity.borrows_name(signed_task),
        query=query.id,
        text=query.text,
        page=page_id,
        grade=query.grades.get(page_id, 0),
        tokens=tokens,
        indexes=panels,
        first=first,
    )


def page_image(ws: Workspace, task: ProtocolTask, row: int) -> Image.Image:
    """Render the page in this row of a task."""
    renderer = PageRenderer(ws)
    (requests,) = renderer.render_tasks([task._replace(pages=[task.pages[row]])])
    (load_image,) = renderer.image_loaders(requests)
    return load_image()


def _query_row(path: Path, task: ProtocolTask, wanted: str) -> int:
    """Return the row of the query that has this id, or else this text. Raises BadInput if none."""
    ids = [query.id for query in task.queries]
    if wanted in ids:
        return ids.index(wanted)
    if reason := _why_left_out(task, wanted):
        advice = "`vdrfreeze inspect` lists all that a benchmark leaves out."
        raise BadInput(f"query {wanted} was not scored. It is among the {reason}", advice)
    texts = [query.text for query in task.queries]
    if wanted in texts:
        return texts.index(wanted)
    raise BadInput(
        f"{path} has no query {wanted}",
        "Give one's id or its exact text. `vdrfreeze search` takes a new query.",
        [f"{query.id}: {textwrap.shorten(query.text, 70)}" for query in task.queries],
    )


def _why_left_out(task: ProtocolTask, query_id: str) -> str | None:
    """Name the kind of query that an unscored one is, or return None if the benchmark lacks it."""
    base = task.base
    if any(query.id == query_id for query in (*base.queries, *base.blank_queries)):
        return f"queries that the protocol {task.protocol.name} merges or takes as empty"
    left_out = [finding for finding in base.findings if finding.kind in QUERIES_LEFT_OUT]
    for finding in left_out:
        for example in finding.examples:
            if example == query_id or example.startswith(f"query {query_id} ("):
                return f"{finding.message}: {example}"
    if any(query.id == query_id for query in base.unjudged_queries):
        return "queries with no judged page"
    # A finding names only its first cases, and a row with no id has its number for one.
    if query_id.isdecimal() and all(query.id == str(query.row) for query in base.queries):
        rows = len(base.queries) + sum(finding.count for finding in left_out)
        unnamed = [one.message for one in left_out if one.count > len(one.examples)]
        return " or the ".join(unnamed) if int(query_id) < rows else None
    return None


def _default_page(query: Query, ranking: Sequence[str], pool: Sequence[str]) -> str:
    """Return the best-ranked relevant page, or else any relevant one, or else the top page."""
    relevant = [page for page in (*ranking, *pool) if query.grades.get(page, 0) > 0]
    return (relevant or ranking or pool)[0]


def _panel(measured: heat.Heat, page_id: str, ranking: Sequence[str]) -> Panel:
    rank = ranking.index(page_id) + 1 if page_id in ranking else None
    score = sum(match.cosine for match in measured.matches)
    return Panel(measured.name, rank, score, measured.hottest, measured.matches)
