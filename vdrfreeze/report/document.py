"""Defines the blocks of a report, and writes them as HTML or as Markdown.

Blocks hold plain text. All escaping is done by this module's functions.
"""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import text

STYLE = Path(__file__).with_name("style.css")
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# Markdown's own punctuation, and what would turn a bare address into a link.
MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|#!&~$]|:(?=//)|(?<=www)\.")


class Heading(NamedTuple):
    """Starts a section. Level 1 is the document's title."""

    text: str
    level: int = 2


class Paragraph(NamedTuple):
    """Holds a paragraph of text, which HTML colours by its tone."""

    text: str
    tone: str = ""  # "good", "bad" or "quiet"


class Table(NamedTuple):
    """Holds rows of text, each with one cell for each header."""

    headers: Sequence[str]  # a leading ">" aligns a column of numbers to the right
    rows: Sequence[Sequence[str]]
    folded: str = ""  # if given, HTML shows just this until it is clicked


class Figure(NamedTuple):
    """Holds HTML or SVG that is written unescaped, and that Markdown leaves out."""

    markup: str  # any outside text in it must have passed through `escape`


Block = Heading | Paragraph | Table | Figure


def escape(words: str) -> str:
    """Make any text safe to put in HTML, and its control characters visible."""
    return html.escape(text.visible(words))


def as_html(title: str, blocks: Sequence[Block]) -> str:
    """Return one self-contained HTML page, which may run no script and fetch nothing."""
    head = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n'
        f"<title>{escape(title)}</title>\n<style>\n{STYLE.read_text()}</style>\n<main>\n"
    )
    body = "\n".join(_html_block(block) for block in (Heading(title, 1), *blocks))
    return f"{head}{body}\n</main>\n</html>\n"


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
        case Figure(markup):
            return f"<figure>{markup}</figure>"
        case Table():
            return _html_table(block)


def _html_table(table: Table) -> str:
    attributes = [' class="number"' if header.startswith(">") else "" for header in table.headers]

    def html_row(tag: str, cells: Sequence[str]) -> str:
        content = "".join(
            f"<{tag}{attribute}>{escape(cell)}</{tag}>"
            for attribute, cell in zip(attributes, cells, strict=True)
        )
        return f"<tr>{content}</tr>\n"

    head = html_row("th", [header.lstrip(">") for header in table.headers])
    body = "".join(html_row("td", row) for row in table.rows)
    markup = f'<div class="table" tabindex="0"><table>\n{head}{body}</table></div>'
    if table.folded:
        return f"<details><summary>{escape(table.folded)}</summary>{markup}</details>"
    return markup


def _markdown_block(block: Block) -> str:
    match block:
        case Heading(words, level):
            return f"{'#' * level} {_escape_markdown(words)}"
        case Paragraph(words, _):
            return _escape_markdown(words)
        case Figure():
            return ""
        case Table():
            return _markdown_table(block)


def _markdown_table(table: Table) -> str:
    head = [_escape_markdown(header.lstrip(">")) for header in table.headers]
    rule = ["---:" if header.startswith(">") else "---" for header in table.headers]
    body = [[_escape_markdown(cell) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))


def _escape_markdown(words: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", text.visible(words))
