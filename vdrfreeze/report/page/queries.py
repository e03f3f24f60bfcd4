"""The report's list of queries. Each opens to show every system's top pages as thumbnails."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.report.document import Block, Figure, Heading, Paragraph, escape
from vdrfreeze.report.leaderboard.board import Board
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.report.page import placement

TOP = 5  # the pages that are shown for each system
MAX_RELEVANT = 10  # the relevant pages that are shown for each query
MAX_ROWS = 8  # with more, each system is shown with only its best index, and with the chosen one
MAX_TILES = 300_000  # pages in all lists together; a browser is slow with more
UNFOLDED_QUERIES = 12
CAPTION_WIDTH = 220
PASSAGE_CHARACTERS = 240
MAX_PASSAGES = 40_000  # in all lists together. Past that, the queries show ids
PICTURE = '<i class="{}" tabindex="0" role="button" aria-label="Enlarge"></i>'

PageKey = tuple[int, str]  # a task's place in the table, and a page's id


class Retrieved(NamedTuple):
    """What one row of the table retrieved for a query."""

    row: int  # its place in the table
    pages: list[str]
    value: float
    rank: int | None  # of its best relevant page


class Listed(NamedTuple):
    """One query, with its relevant pages and each system's answer."""

    task: int  # its place in the table
    id: str
    relevant: list[str]  # the highest grades first
    answers: list[Retrieved]

    @property
    def pages(self) -> list[PageKey]:
        """All pages that are shown for the query."""
        retrieved = (page for answer in self.answers for page in answer.pages)
        return [(self.task, page) for page in (*self.relevant[:MAX_RELEVANT], *retrieved)]


class ReportContent(NamedTuple):
    """What --content adds to one table's sections."""

    listed: list[Listed]  # none in Markdown
    texts: Mapping[tuple[int, str], str]  # by a task's place and a query's id
    thumbnails: Mapping[PageKey, bytes]  # WebP
    passages: Mapping[PageKey, str]  # the text of pages that have no picture
    notes: list[str]  # on what is left out


def to_list(standing: Standing) -> list[Listed]:
    """Return as many queries as a page can hold, first those on which systems differ most."""
    board = standing.board
    places = _rows_to_show(standing)
    listed = []
    for task, values in enumerate(board.values):
        queries = []
        for judgment in board.group.tasks[task].judgments():
            by_grade = sorted(judgment.grades, key=lambda pair: -pair[1])
            relevant = [page for page, grade in by_grade if grade > 0]
            queries.append(Listed(task, judgment.query, relevant, []))
        for place in places:
            ranked = board.group.entries[place].scores[task].top_pages()
            for query, value in zip(queries, values[:, place].tolist(), strict=True):
                pages = ranked.get(query.id, [])
                rank = next((n for n, page in enumerate(pages, 1) if page in query.relevant), None)
                query.answers.append(Retrieved(place, pages[:TOP], value, rank))
        listed += queries

    def interest(query: Listed) -> tuple[float, float]:
        scores = [answer.value for answer in query.answers]
        return min(scores) - max(scores), sum(scores)

    return sorted(listed, key=interest)[: MAX_TILES // (TOP * len(places))]


def section(board: Board, content: ReportContent, level: int) -> Iterator[Block]:
    """Yield the list. Each thumbnail is written once, as a class of the style sheet."""
    table = board.rows[0].table
    classes = {key: f"p{table}-{number}" for number, key in enumerate(content.thumbnails)}
    rules = "\n".join(
        f".page .{classes[key]}{{background-image:url(data:image/webp;base64,{_base64(image)})}}"
        for key, image in content.thumbnails.items()
    )
    bodies = {key: PICTURE.format(name) for key, name in classes.items()}
    passages = {key: _passage(text) for key, text in content.passages.items()}
    with_passages = MAX_PASSAGES // max(len(query.pages) or 1 for query in content.listed)
    richer = bodies | passages
    items = [
        _query(board, query, content, richer if number < with_passages else bodies)
        for number, query in enumerate(content.listed)
    ]
    markup = f"<style>{rules}</style>\n{''.join(items[:UNFOLDED_QUERIES])}"
    if rest := items[UNFOLDED_QUERIES:]:
        summary = f"<summary>{len(rest):,} more</summary>"
        markup += f'<details class="more">{summary}{"".join(rest)}</details>'
    notes = list(content.notes)
    if len(items) < board.queries:
        notes.append(f"There is room for {len(items):,} of the {board.queries:,} queries.")
    yield Heading("Queries", level)
    enlarging = ", and click a page to enlarge it" * bool(classes)
    guide = f"Open a query to see each system's top {TOP} pages{enlarging}."
    order = "Those on which the systems differ most come first."
    yield Paragraph(" ".join([guide, order, *notes]), "quiet")
    yield Figure(markup)


def _rows_to_show(standing: Standing) -> list[int]:
    board, choice = standing
    if len(board.rows) <= MAX_ROWS:
        return list(range(len(board.rows)))
    places: dict[object, int] = {}
    for place, row in enumerate(board.rows):
        places.setdefault(row.path, place)
        if row is choice.row:
            places["chosen"] = place
    return sorted(set(places.values()))


def _query(
    board: Board, query: Listed, content: ReportContent, bodies: Mapping[PageKey, str]
) -> str:
    def strip(name: str, detail: str, pages: Sequence[str], is_ranking: bool) -> str:
        tiles = "".join(
            _tile(page, rank if is_ranking else None, bodies.get((query.task, page), ""), query)
            for rank, page in enumerate(pages, 1)
        )
        return f'<div class="pages"><p>{escape(name)} <small>{detail}</small></p>{tiles}</div>\n'

    shown = query.relevant[:MAX_RELEVANT]
    counted = f"{len(shown)} of {len(query.relevant):,}" if shown != query.relevant else ""
    strips = [strip("The relevant pages", counted, shown, is_ranking=False)]
    for answer in query.answers:
        found = f"first relevant page at rank {answer.rank}" if answer.rank else "nothing relevant"
        detail = f"{metric_title(board.metric)} {answer.value:.2f}, {found}"
        strips.append(strip(board.label(board.rows[answer.row]), detail, answer.pages, True))
    hits = sum(answer.rank is not None and answer.rank <= TOP for answer in query.answers)
    task = f"{board.group.task_names[query.task]}, " if len(board.values) > 1 else ""
    about = f"{task}query {query.id}: {hits} of {len(query.answers)} find a relevant page"
    text = content.texts.get((query.task, query.id), "")
    summary = f"<summary><bdi>{escape(text)}</bdi> <small>({escape(about)})</small></summary>"
    return f'<details class="query">{summary}\n{"".join(strips)}</details>\n'


def _tile(page: str, rank: int | None, body: str, query: Listed) -> str:
    """Return a page's thumbnail or passage, if it has one, above its rank and its id."""
    is_relevant = page in query.relevant
    short = placement.shorten(page, CAPTION_WIDTH)
    kind = "page relevant" if is_relevant else "page"
    title = "" if short == page else f' title="{escape(page)}"'
    mark = (f"{rank}. " if rank else "") + ("relevant" if is_relevant else "")
    return f'<div class="{kind}"{title}>{body}<b>{mark}</b>{escape(short)}</div>'


def _passage(text: str) -> str:
    words = " ".join(text.split())
    cut = "\u2026" * (len(words) > PASSAGE_CHARACTERS)
    return f'<q dir="auto">{escape(words[:PASSAGE_CHARACTERS])}{cut}</q>'


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
