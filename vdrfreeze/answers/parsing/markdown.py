"""Splits a page of Markdown into text, display formulas and tables, and normalises them."""

import html
import logging
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pylatexenc.latex2text import LatexNodes2Text

logging.getLogger("pylatexenc").setLevel(logging.CRITICAL)

DRESSING = re.compile(r"^```\w*[ \t]*$|!\[[^\]\n]{0,500}\]\([^)\n]*\)", re.MULTILINE)
APART = re.compile(
    r"(?P<html><table\b.*?(?:</table>|\Z))"
    r"|(?P<latex>\\begin\{(?P<env>table|tabular)\*?\}.*?(?:\\end\{(?P=env)\*?\}|\Z))"
    r"|(?P<pipes>(?:^[ \t]*\|[^\n]*\|[ \t]*(?:\n|\Z)){2,})"
    r"|(?P<formula>\$\$.{0,10000}?\$\$|\\\[.{0,10000}?\\\])",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
INLINE = re.compile(r"\$([^$\n]*)\$|\\\(([^\n]{0,2000}?)\\\)")
FORMULA_STYLE = re.compile(
    r"\\(?:tag|hspace|begin|end)\{[^{}]*\}|\\(?:math(?:bfcal|bf|rm|normal|it|bb|cal|scr|frak|sf|tt)"
    r"|text(?:bf)?|bold(?:math|symbol)|operatorname|bm|symbf(?:it)?|(?:display|scriptscript)style"
    r"|notag|q?quad|(?:thick|thin|med|negmed|nobreak|en)?space|left|right)| "
)


class Block(NamedTuple):
    kind: Literal["text", "formula", "table"]
    content: str


def blocks(markdown: str) -> Iterator[Block]:
    """In the order of the page. A LaTeX table counts as an empty one."""
    text, end = DRESSING.sub("", markdown), 0
    gap = "\n\n" if "\n\n" in APART.sub("", text).strip() else "\n"
    for found in (*APART.finditer(text), None):
        paragraphs = text[end : found.start() if found else None].split(gap)
        yield from (Block("text", p.strip()) for p in paragraphs if p.strip())
        if found is None:
            return
        end = found.end()
        if found["formula"]:
            yield Block("formula", found[0])
        else:
            yield Block("table", found["html"] or _as_html(found["pipes"] or ""))


def plain_text(text: str) -> str:
    """Inline LaTeX becomes Unicode, and only word characters stay. The gold spells tabs out."""
    return re.sub(r"\\[tn]|\W", "", INLINE.sub(_as_unicode, text))


def plain_formula(latex: str) -> str:
    inner = re.sub(r"^\\\[|\\\]$", "", latex.strip().strip("$").strip()).strip()
    return FORMULA_STYLE.sub("", inner).strip(".").lower()


def _as_unicode(found: re.Match[str]) -> str:
    latex = found[1] or found[2] or ""
    try:
        return str(LatexNodes2Text().latex_to_text(latex)) if re.search(r"[\\^_]", latex) else latex
    except Exception:  # noqa: BLE001 - it raises many kinds on broken LaTeX, which stays as it is
        return latex


def _as_html(pipes: str) -> str:
    lines = [
        line.strip() for line in pipes.splitlines() if not re.fullmatch(r"[\s|:]*-[\s|:-]*", line)
    ]
    rows = (
        "".join(f"<td>{html.escape(c.strip(), False)}</td>" for c in line[1:-1].split("|"))
        for line in lines
    )
    return (
        "<table>"
        + "".join(f"<tr>{row}</tr>" for row in rows).replace("&lt;br&gt;", "<br>")
        + "</table>"
    )
