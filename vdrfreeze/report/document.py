"""Defines the blocks of a report, and writes them as HTML or as Markdown.

Blocks hold plain text. All escaping is done by this module's functions.
"""

import base64
import hashlib
import html
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import text

STYLE = Path(__file__).with_name("style.css")
SCRIPTS = [Path(__file__).with_name(name) for name in ("sorting.js", "enlarging.js")]
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# Markdown's own punctuation, and what would turn a bare address into a link.
MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|#!&~$]|:(?=//)|(?<=www)\.")
# Where a backslash must go, so that a paragraph does not start a list or a rule.
BLOCK_SYNTAX = re.compile(r"^(?=[-+=])|(?<=^\d)(?=[.)] )|(?<=^\d\d)(?=[.)] )")


class Heading(NamedTuple):
    """Starts a section. Level 1 is the document's title."""

    text: str
    level: int = 2


class Paragraph(NamedTuple):
    """Holds a paragraph of text, which HTML colours by its tone."""

    text: str
    tone: str = ""  # "lead", "reasons", "good", "bad" or "quiet"


class Table(NamedTuple):
    """Holds rows of text, each with one cell for each header."""

    headers: Sequence[str]  # a leading ">" aligns a column of numbers to the right
    rows: Sequence[Sequence[str]]
    # The rest is for HTML alone. A mapping is by header, and has an item for each row.
    numbers: Mapping[str, Sequence[float | None]] = {}  # to sort by, where the text would not do
    ranges: Mapping[str, Sequence[tuple[float, float, float]]] = {}  # low, value and high, to draw
    chosen: Collection[int] = ()  # the rows to highlight
    is_shaded: bool = False  # the higher one of `numbers` is in its column, the darker its cell


class FactList(NamedTuple):
    """Holds values by their names."""

    values: Mapping[str, str]


class Fold(NamedTuple):
    """Holds blocks that HTML shows when their title is clicked."""

    title: str
    blocks: Sequence["Block"]
    is_open: bool = False
    is_printed: bool = True  # on paper, even while it is closed


class Figure(NamedTuple):
    """Holds HTML or SVG that is written unescaped, and that Markdown leaves out."""

    markup: str  # any outside text in it must have passed through `escape`
    caption: str = ""


class Section(NamedTuple):
    """Holds a table with its title, and the sentences that follow it."""

    title: str
    table: Table
    notes: Sequence[str]


Block = Heading | Paragraph | Table | FactList | Fold | Figure


def escape(words: str) -> str:
    """Make any text safe to put in HTML, and its control characters visible."""
    return html.escape(text.visible(words))


def as_html(title: str, blocks: Sequence[Block], sortable: bool = False) -> str:
    """Return one self-contained HTML page, which may fetch nothing.

    The only script that it may run is ours for tables and pictures, and only if it is `sortable`.
    """
    policy = CONTENT_POLICY
    script = ""
    if sortable:
        code = "\n".join(path.read_text() for path in SCRIPTS)
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"
        script = f"<script>{code}</script>\n"
    head = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n'
        f"<title>{escape(title)}</title>\n<style>\n{STYLE.read_text()}</style>\n<main>\n"
    )
    body = "\n".join(_html_block(block) for block in (Heading(title, 1), *blocks))
    return f"{head}{body}\n</main>\n{script}</html>\n"


def as_markdown(title: str, blocks: Sequence[Block]) -> str:
    """Return the blocks as GitHub-flavoured Markdown, without the figures."""
    return markdown_blocks([Heading(title, 1), *blocks])


def markdown_blocks(blocks: Sequence[Block]) -> str:
    """Return blocks as Markdown that has no title, and may be pasted into a document."""
    parts = [_markdown_block(block) for block in blocks]
    return "\n\n".join(part for part in parts if part) + "\n"


def _html_block(block: Block) -> str:
    match block:
        case Heading(words, level):
            return f"<h{level}>{escape(words)}</h{level}>"
        case Paragraph(words, tone):
            return f'<p class="{tone}">{escape(words)}</p>'
        case Figure(markup, caption):
            below = f'<figcaption class="quiet">{escape(caption)}</figcaption>' if caption else ""
            return f"<figure>{markup}{below}</figure>"
        case FactList(values):
            items = (f"<dt>{escape(k)}</dt><dd>{escape(v)}</dd>\n" for k, v in values.items())
            return f"<dl>{''.join(items)}</dl>"
        case Fold(title, blocks, is_open, is_printed):
            kind = "" if is_printed else ' class="more"'
            opening = f"<details{kind} open>" if is_open else f"<details{kind}>"
            content = "\n".join(map(_html_block, blocks))
            return f"{opening}<summary>{escape(title)}</summary>\n{content}</details>"
        case Table():
            return _html_table(block)


def _html_table(table: Table) -> str:
    head = ""
    columns = []
    for place, header in enumerate(table.headers):
        kind = "range" if header in table.ranges else "number" if header[:1] == ">" else "text"
        head += f'<th class="{kind}" scope="col">{escape(header.removeprefix(">"))}</th>'
        columns.append(_html_cells(table, header, [row[place] for row in table.rows], kind))
    body = "".join(
        ('<tr class="chosen">' if number in table.chosen else "<tr>") + f"{''.join(cells)}</tr>\n"
        for number, cells in enumerate(zip(*columns, strict=True))
    )
    content = f"<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>"
    kind = "table scores" if table.numbers else "table"
    return f'<div class="{kind}" tabindex="0"><table>{content}</table></div>'


def _html_cells(table: Table, header: str, texts: Sequence[str], kind: str) -> list[str]:
    """Return one column's cells, each with its number, shade and bar if it has them."""
    numbers = table.numbers.get(header) or [None] * len(texts)
    highest = max((number for number in numbers if number is not None), default=0.0)
    bars = _bars(table.ranges[header]) if header in table.ranges else [""] * len(texts)
    cells = []
    for words, number, bar in zip(texts, numbers, bars, strict=True):
        attributes = "" if number is None else f' data-number="{number}"'
        if table.is_shaded and number is not None and highest > 0:
            weight = "; font-weight: 650" if number == highest else ""
            attributes += f' style="--shade: {(number / highest) ** 4:.2f}{weight}"'
        cells.append(f'<td class="{kind}"{attributes}>{bar}{escape(words)}</td>')
    return cells


def _bars(ranges: Sequence[tuple[float, float, float]]) -> list[str]:
    """Draw intervals on one scale, each with a dot at its value."""
    start = min(low for low, _, _ in ranges)
    span = max(high for _, _, high in ranges) - start or 1
    shares = [[f"{(end - start) / span:.1%}" for end in one] for one in ranges]
    return [
        f'<span class="bar" style="--low: {low}; --at: {value}; --high: {high}"></span>'
        for low, value, high in shares
    ]


def _markdown_block(block: Block) -> str:
    match block:
        case Heading(words, level):
            return f"{'#' * level} {_escape_markdown(words)}"
        case Paragraph(words, "lead"):
            return f"**{_escape_markdown(words)}**"
        case Paragraph(words, _):
            return BLOCK_SYNTAX.sub(r"\\", _escape_markdown(words).lstrip())
        case FactList(values):
            items = (_escape_markdown(f"{name}: {value}") for name, value in values.items())
            return "\n".join(f"- {item}" for item in items)
        case Fold(title, blocks):
            return markdown_blocks([Heading(title, 4), *blocks]).rstrip()
        case Figure():
            return ""
        case Table():
            return _markdown_table(block)


def _markdown_table(table: Table) -> str:
    head = [_escape_markdown(header.removeprefix(">")) for header in table.headers]
    rule = ["---:" if header.startswith(">") else "---" for header in table.headers]
    body = [[_escape_markdown(cell) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))


def _escape_markdown(words: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", text.visible(words))
