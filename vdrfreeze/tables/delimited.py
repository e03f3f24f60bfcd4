"""CSV and TSV as spreadsheets and scripts write them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from vdrfreeze import limits
from vdrfreeze.errors import BadInput

DELIMITERS = ",;\t|"
TITLE_ROWS = 30  # the most rows that may stand above the header

csv.field_size_limit(16 * limits.MIB)

Lines = Iterator[tuple[int, list[str]]]


class Sheet(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each with its line number


def parse(text: str, name: str, known_columns: Callable[[Sequence[str]], int]) -> Sheet:
    """The header is the early row, under any delimiter, that names the most known columns."""
    candidates = [
        (known_columns(cells), -line, delimiter, cells)
        for delimiter in DELIMITERS
        for line, cells in islice(_split(text[: limits.MIB], delimiter), TITLE_ROWS)
    ]
    if not candidates:
        raise BadInput(f"{name} is empty", "Add a header row, and a row for each record.")
    _, line, delimiter, header = max(candidates, key=lambda c: (c[0], c[1], len(c[3])))
    header_line = -line
    body = "\n".join(text.split("\n")[header_line:])
    rows = []
    for line, cells in _split_strictly(body, delimiter, name, header_line):
        last_named = max(place for place, title in enumerate(header) if title)
        if any(cells[len(header) :]) or _has_spilled(cells, last_named):
            raise BadInput(
                f"{name}, line {line}: the row has more cells than the header has names",
                f'Put quotes around a cell that holds {delimiter!r}, as in "3{delimiter}4".',
                [delimiter.join(cells)[:200]],
            )
        if cells != header:  # files that were joined repeat it
            rows.append((line, cells))
    return Sheet(header, rows)


def _has_spilled(cells: Sequence[str], last_named: int) -> bool:
    """Numbers under unnamed last columns are the rest of an unquoted list."""
    return any(re.fullmatch(r"\d+[\])]?", cell) for cell in cells[last_named + 1 :])


def _split_strictly(
    text: str, delimiter: str, name: str, skipped: int
) -> list[tuple[int, list[str]]]:
    """A stray quote would swallow the rows after it, so it is an error."""
    rows: list[tuple[int, list[str]]] = []
    try:
        tidy = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
        rows.extend(_split(tidy, delimiter, skipped, strict=True))
    except csv.Error as error:
        if delimiter == "\t":  # scripts write tabs with no quoting at all
            return list(_split(text, delimiter, skipped, quoted=False))
        raise BadInput(
            f"{name}, after line {rows[-1][0] if rows else skipped}: a quote is not closed",
            'Put quotes around the whole cell, and write a quote inside it as "".',
        ) from error
    return rows


def _split(
    text: str, delimiter: str, skipped: int = 0, strict: bool = False, quoted: bool = True
) -> Lines:
    """Yield the rows that are not blank, each with the number of its last line."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    for row in reader:
        cells = [re.sub(r'^="(.*)"$', r"\1", cell.strip().strip("\u200b")) for cell in row]
        if any(cells):
            yield skipped + reader.line_num, cells
