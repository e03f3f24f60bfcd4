"""A report as plain values, and its two spellings. All text is escaped here, and nowhere else."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import text

STYLE = Path(__file__).with_name("style.css")
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str
    tone: str = ""  # "good", "bad" or "quiet"


class Table(NamedTuple):
    headers: Sequence[str]  # one that starts with ">" has numbers under it
    rows: Sequence[Sequence[str]]
    folded: str = ""  # if given, HTML shows just this until it is clicked


class Figure(NamedTuple):
    markup: str  # of our own making. Markdown leaves it out


Block = Heading | Paragraph | Table | Figure


def escape(words: str) -> str:
    return html.escape(text.visible(words))


def as_html(title: str, blocks: Sequence[Block]) -> str:
    head = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n'
        f"<title>{escape(title)}</title>\n<style>\n{STYLE.read_text()}</style>\n<main>\n"
    )
    return head + "\n".join(map(_html, [Heading(title, 1), *blocks])) + "\n</main>\n</html>\n"


def as_markdown(title: str, blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, map(_markdown, [Heading(title, 1), *blocks]))) + "\n"


def _html(block: Block) -> str:
    match block:
        case Heading(words, level):
            return f"<h{level}>{escape(words)}</h{level}>"
        case Paragraph(words, tone):
            return f'<p class="{tone}">{escape(words)}</p>'
        case Figure(markup):
            return f"<figure>{markup}</figure>"
    kinds = [' class="number"' if header.startswith(">") else "" for header in block.headers]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(kinds, cells, strict=True)
        return (
            "<tr>" + "".join(f"<{tag}{kind}>{escape(c)}</{tag}>" for kind, c in pairs) + "</tr>\n"
        )

    rows = row("th", [h.lstrip(">") for h in block.headers]) + "".join(
        row("td", r) for r in block.rows
    )
    table = f'<div class="table" tabindex="0"><table>\n{rows}</table></div>'
    return (
        f"<details><summary>{escape(block.folded)}</summary>{table}</details>"
        if block.folded
        else table
    )


def _markdown(block: Block) -> str:
    def plain(words: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#!&~$]|:(?=//)|(?<=www)\.", r"\\\g<0>", text.visible(words))

    match block:
        case Heading(words, level):
            return f"{'#' * level} {plain(words)}"
        case Paragraph(words, _):
            return plain(words)
        case Figure():
            return ""
    rule = ["---:" if header.startswith(">") else "---" for header in block.headers]
    rows = [
        [plain(h.lstrip(">")) for h in block.headers],
        rule,
        *([*map(plain, r)] for r in block.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
