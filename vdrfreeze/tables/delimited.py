"""Parses CSV and TSV as spreadsheets and scripts write them, finding delimiter and header."""

import csv
import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from vdrfreeze import limits
from vdrfreeze.errors import BadInput

DELIMITERS = ",;\t|"
MAX_HEADER_ROW = 30  # the header must be among this many rows; titles may stand above it
MAX_CELL_CHARACTERS = 16 * limits.MIB  # the csv module's default is only 131,072

NumberedRow = tuple[int, list[str]]  # the number of a row's last line, from 1, and its cells

_FIELD_LIMIT_LOCK = threading.RLock()


class Sheet(NamedTuple):
    """A parsed table: its column names, and the rows below them that are not blank."""

    header: list[str]
    rows: list[NumberedRow]


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def parse(text: str, name: str, known_columns: Callable[[Sequence[str]], int]) -> Sheet:
    """Split CSV or TSV text into its header and its rows. Errors call the file `name`.

    `known_columns` counts how many of a row's cells are column names that the caller expects,
    which is how the header and the delimiter are found. A row may be shorter than the header.
    Raises BadInput if the text is empty, a quote is not closed, a cell is too long, or a row has
    too many cells.
    """
    with _allowing_long_cells():
        header = _find_header(text, name, known_columns)
        delimiter = header.delimiter
        body = "\n".join(text.split("\n")[header.line :])
        body_rows = _split_strictly(body, delimiter, name, header.line)
    rows = []
    for line, cells in body_rows:
        if _overflows(cells, header.cells):
            raise BadInput(
                f"{name}, line {line}: the row has more cells than the header has names",
                f'Put quotes around a cell that holds {delimiter!r}, as in "3{delimiter}4".',
                [delimiter.join(cells)[:200]],
            )
        if cells != header.cells:  # files that were concatenated repeat the header
            rows.append((line, cells))
    return Sheet(header.cells, rows)


@contextmanager
def _allowing_long_cells() -> Iterator[None]:
    """Raise the csv module's limit on a cell's length for the block, and then restore it.

    The limit belongs to the whole process, and a reader has no setting of its own. The lock keeps
    one of our threads from restoring it while another is still parsing.
    """
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit(MAX_CELL_CHARACTERS)
        try:
            yield
        finally:
            csv.field_size_limit(previous)


def _find_header(text: str, name: str, known_columns: Callable[[Sequence[str]], int]) -> _Header:
    """Return the early row that names the most known columns, trying every delimiter.

    A tie goes to the earlier row, and then to the delimiter that gives more cells.
    """
    candidates = [
        _Header(line, delimiter, cells)
        for delimiter in DELIMITERS
        for line, cells in islice(_split(text[: limits.MIB], delimiter), MAX_HEADER_ROW)
    ]
    if not candidates:
        raise BadInput(f"{name} is empty", "Add a header row, and a row for each record.")
    return max(candidates, key=lambda row: (known_columns(row.cells), -row.line, len(row.cells)))


def _overflows(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether a row has content beyond the header's columns.

    A number under an unnamed last column counts too: it is the rest of an unquoted list.
    """
    if any(cells[len(header) :]):
        return True
    last_named = max(index for index, title in enumerate(header) if title)
    return any(re.fullmatch(r"\d+[\])]?", cell) for cell in cells[last_named + 1 :])


def _split_strictly(text: str, delimiter: str, name: str, lines_above: int) -> list[NumberedRow]:
    """Split text into rows, refusing a stray quote, which would swallow the rows after it."""
    rows: list[NumberedRow] = []
    # Strict parsing would also refuse harmless spaces after a closing quote.
    tidy = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    try:
        try:
            rows.extend(_split(tidy, delimiter, lines_above, strict=True))
        except csv.Error:
            if delimiter != "\t":
                raise
            rows.clear()  # scripts write tabs with no quoting at all
            rows.extend(_split(text, delimiter, lines_above, quoted=False))
    except csv.Error as error:
        where = f"{name}, after line {rows[-1][0] if rows else lines_above}"
        if "field limit" in str(error):  # the csv module has only one class of error
            raise BadInput(
                f"{where}: a cell has more than {MAX_CELL_CHARACTERS:,} characters",
                "Look for a quote that is not closed. If there is none, save the table as Parquet.",
            ) from error
        raise BadInput(
            f"{where}: a quote is not closed",
            'Put quotes around the whole cell, and write a quote inside it as "".',
        ) from error
    return rows


def _split(
    text: str, delimiter: str, lines_above: int = 0, strict: bool = False, quoted: bool = True
) -> Iterator[NumberedRow]:
    """Yield the rows that are not blank, each with the number of its last line.

    Cells lose surrounding spaces, and the ="..." that keeps a spreadsheet from converting them.
    """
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
            yield lines_above + reader.line_num, cells
