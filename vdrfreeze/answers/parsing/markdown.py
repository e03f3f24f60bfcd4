"""Splits a page of Markdown into text, display formulas and tables, and normalises them."""

import html
import logging
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pylatexenc.latex2text import LatexNodes2Text

logging.getLogger("pylatexenc").setLevel(logging.CRITICAL)

FENCE_OR_IMAGE = re.compile(r"^```\w*[ \t]*$|!\[[^\]\n]{0,500}\]\([^)\n]*\)", re.MULTILINE)
TABLE_OR_FORMULA = re.compile(
    r"(?P<html><table\b.*?(?:</table>|\Z))"
    r"|(?P<latex>\\begin\{(?P<env>table|tabular)\*?\}.*?(?:\\end\{(?P=env)\*?\}|\Z))"
    r"|(?P<pipes>(?:^[ \t]*\|[^\n]*\|[ \t]*(?:\n|\Z)){2,})"
    r"|(?P<formula>\$\$.{0,10000}?\$\$|\\\[.{0,10000}?\\\])",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
INLINE_FORMULA = re.compile(r"\$([^$\n]*)\$|\\\(([^\n]{0,2000}?)\\\)")
# Commands and spaces that change how a formula looks, and not what it says.
FORMULA_STYLE = re.compile(
    r"\\(?:tag|hspace|begin|end)\{[^{}]*\}|\\(?:math(?:bfcal|bf|rm|normal|it|bb|cal|scr|frak|sf|tt)"
    r"|text(?:bf)?|bold(?:math|symbol)|operatorname|bm|symbf(?:it)?|(?:display|scriptscript)style"
    r"|notag|q?quad|(?:thick|thin|med|negmed|nobreak|en)?space|left|right)| "
)
HEADER_RULE = re.compile(r"[\s|:]*-[\s|:-]*")  # the line under the header of a pipe table


class MarkdownBlock(NamedTuple):
    """Holds one paragraph, display formula or table of a predicted page. A table is HTML."""

    kind: Literal["text", "formula", "table"]
    content: str


def split_blocks(markdown: str) -> Iterator[MarkdownBlock]:
    """Yield a page's blocks in order, without its images and the lines that fence code.

    Paragraphs end at blank lines, or at every line break if the page has no blank line. A LaTeX
    table counts as an empty table.
    """
    text = FENCE_OR_IMAGE.sub("", markdown)
    has_blank_lines = "\n\n" in TABLE_OR_FORMULA.sub("", text).strip()
    separator = "\n\n" if has_blank_lines else "\n"
    end = 0
    for match in TABLE_OR_FORMULA.finditer(text):
        yield from _paragraphs(text[end : match.start()], separator)
        if match["formula"]:
            yield MarkdownBlock("formula", match[0])
        else:
            yield MarkdownBlock("table", match["html"] or _pipe_table_to_html(match["pipes"] or ""))
        end = match.end()
    yield from _paragraphs(text[end:], separator)


def plain_text(text: str) -> str:
    """Reduce a text to its word characters, after turning inline LaTeX into Unicode.

    The references spell tabs and line breaks with a backslash, and those are dropped too.
    """
    return re.sub(r"\\[tn]|\W", "", INLINE_FORMULA.sub(_latex_to_unicode, text))


def plain_formula(latex: str) -> str:
    """Strip a display formula of its delimiters, styling, spaces, outer full stops and case."""
    inner = re.sub(r"^\\\[|\\\]$", "", latex.strip().strip("$").strip()).strip()
    return FORMULA_STYLE.sub("", inner).strip(".").lower()


def _paragraphs(text: str, separator: str) -> list[MarkdownBlock]:
    stripped = (paragraph.strip() for paragraph in text.split(separator))
    return [MarkdownBlock("text", paragraph) for paragraph in stripped if paragraph]


def _latex_to_unicode(match: re.Match[str]) -> str:
    """Convert a match of INLINE_FORMULA. Broken LaTeX stays as it is."""
    latex = match[1] or match[2] or ""
    if not re.search(r"[\\^_]", latex):
        return latex
    try:
        return str(LatexNodes2Text().latex_to_text(latex))
    except Exception:  # noqa: BLE001 - pylatexenc raises many kinds on broken LaTeX
        return latex


def _pipe_table_to_html(table: str) -> str:
    """Convert a Markdown table. Its cells are escaped, except for their <br> line breaks."""
    rows = []
    for line in table.splitlines():
        if HEADER_RULE.fullmatch(line):
            continue
        cells = [html.escape(cell.strip(), quote=False) for cell in line.strip()[1:-1].split("|")]
        rows.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    return "<table>" + "".join(rows).replace("&lt;br&gt;", "<br>") + "</table>"
