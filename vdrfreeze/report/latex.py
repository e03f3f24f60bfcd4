"""Writes tables as LaTeX that needs no package, and fits a page of the class `article`."""

import re
from collections.abc import Iterable, Iterator

from vdrfreeze import text
from vdrfreeze.report.document import Table

LINE_CHARACTERS = 76  # that fit 345 pt in the size `footnotesize`
GAP = 2  # between two columns, in characters
NAME_CHARACTERS = 24  # a longer name is wrapped
SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"\textpm{}",
    **{character: f"\\{character}" for character in "{}$&#_%"},
    **{character: f"{{{character}}}" for character in "[]*"},  # which \\ would take as its own
}


def escaped(words: str) -> str:
    """Make any text safe to put in LaTeX, and its control characters visible."""
    safe = "".join(SPECIALS.get(one, one) for one in text.visible(words).strip())
    return re.sub(r"-(?=-)", "-{}", safe)  # or two hyphens would become a dash


def tables(captioned: Iterable[tuple[str, Table]]) -> str:
    """Return a float for each table. One that is too wide goes on in further floats."""
    lines = []
    for caption, table in captioned:
        for number, part in enumerate(_narrow_parts(table)):
            lines += [r"\begin{table}[!htbp]", r"\centering"]
            lines += [r"{\small (continued)}\par" if number else rf"\caption{{{escaped(caption)}}}"]
            lines += [
                r"\footnotesize\setlength{\tabcolsep}{4pt}",
                *_tabular(part),
                r"\end{table}",
                "",
            ]
    written = "\n".join(lines)
    if re.search("[^\0-\u017f]", written):
        return f"% Some letters here need XeLaTeX or LuaLaTeX, and a font that has them.\n{written}"
    return written


def _narrow_parts(table: Table) -> Iterator[Table]:
    """Share out the columns of figures. Each part repeats the names before them."""
    widths = [min(NAME_CHARACTERS, longest) + GAP for longest in _longest(table)]
    is_figure = [header.startswith(">") for header in table.headers]
    names = list(range(is_figure.index(True) if any(is_figure) else 1))
    parts = [list(names)]
    for column in range(len(names), len(widths)):
        if parts[-1] != names and sum(widths[n] for n in (*parts[-1], column)) > LINE_CHARACTERS:
            parts.append(list(names))
        parts[-1].append(column)
    for part in parts:
        yield Table(
            [table.headers[n] for n in part], [[row[n] for n in part] for row in table.rows]
        )


def _tabular(table: Table) -> list[str]:
    alignment = "".join(
        f"p{{{NAME_CHARACTERS / 2:g}em}}"
        if longest > NAME_CHARACTERS
        else "r"
        if header.startswith(">")
        else "l"
        for header, longest in zip(table.headers, _longest(table), strict=True)
    )
    head = [header.removeprefix(">") for header in table.headers]
    head_line, *lines = (" & ".join(map(_cell, row)) + r" \\" for row in (head, *table.rows))
    return [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        head_line,
        r"\hline",
        *lines,
        r"\hline",
        r"\end{tabular}",
    ]


def _cell(words: str) -> str:
    safe = escaped(words)
    return re.sub("[/,:]", r"\g<0>\\allowbreak{}", safe) if len(words) > NAME_CHARACTERS else safe


def _longest(table: Table) -> list[int]:
    return [max(map(len, column)) for column in zip(table.headers, *table.rows, strict=True)]
