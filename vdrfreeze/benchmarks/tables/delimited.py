"""Parses CSV and TSV strictly, finding the delimiter and the header. No cell is changed."""

import csv
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

from vdrfreeze import limits
from vdrfreeze.benchmarks.tables import sheet
from vdrfreeze.benchmarks.tables.sheet import KnownColumns, Records, Sheet, SheetRecord
from vdrfreeze.errors import BadInput

DELIMITERS = ",;\t|"
MAX_CELL_CHARACTERS = 16 * limits.MIB  # the csv module's default is only 131,072

_FIELD_LIMIT_LOCK = threading.RLock()


class DelimitedHeader(NamedTuple):
    """The row that names a table's columns, with the delimiter that splits it."""

    record: SheetRecord
    delimiter: str
    known: int  # how many of its cells are names that the caller expects


def find_header(text: str, name: str, known_columns: KnownColumns) -> DelimitedHeader:
    """Return the early row that names the most known columns, trying every delimiter.

    Raises BadInput if the text is empty. Errors call the file `name`.
    """
    with _allowing_long_cells():
        candidates = [
            (sheet.header_rank(record, known_columns), record, delimiter)
            for delimiter in DELIMITERS
            for record in islice(_split(text[: limits.MIB], delimiter), sheet.MAX_HEADER_ROW)
        ]
    if not candidates:
        raise BadInput(f"{name} is empty", "Add a header row, and a row for each record.")
    rank, record, delimiter = max(candidates, key=lambda candidate: candidate[0])
    return DelimitedHeader(record, delimiter, rank[0])


def parse(text: str, name: str, header: DelimitedHeader) -> Sheet:
    """Split CSV or TSV text into the rows below its header. A row may be shorter than that.

    Raises BadInput if a quote is not closed, a cell is too long, or a row has too many cells.
    """
    delimiter = header.delimiter
    text_lines = lines(text)
    above = "".join(text_lines[: header.record.line])
    body = "".join(text_lines[header.record.line :])
    del text_lines
    with _allowing_long_cells():
        # Excel's line "sep=;" says how to read the file, and is no title.
        titles = [row for row in _split(above, delimiter) if "sep=" not in row.cells[0][:5]]
        records = _split_strictly(body, name, header)
    table = sheet.below(header.record, chain(titles, records))
    for row in table.rows:
        if _overflows(row.cells, table.header):
            raise BadInput(
                f"{name}, line {row.line}: the row has more cells than the header has names",
                f'Put quotes around a cell that holds {delimiter!r}, as in "3{delimiter}4".',
                [delimiter.join(row.cells)[:200]],
            )
    return table


def lines(text: str) -> list[str]:
    """Split text into the lines that a record's `line` counts, each with its own ending."""
    return re.findall(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+", text)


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


def _overflows(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether a row has content beyond the header's columns.

    A number under an unnamed last column counts too: it is the rest of an unquoted list.
    """
    if any(map(sheet.bare, cells[len(header) :])):
        return True
    last_named = max(index for index, title in enumerate(header) if title)
    return any(re.fullmatch(r"\d+[\])]?", cell.strip()) for cell in cells[last_named + 1 :])


def _split_strictly(text: str, name: str, header: DelimitedHeader) -> Records:
    """Split the text below a header, refusing a stray quote, which would swallow other rows."""
    rows = Records()
    above = header.record.line
    # A header such as "id, query" shows that a space is part of this file's delimiter.
    padded = all(cell.startswith(" ") for cell in header.record.cells[1:] or [""])
    try:
        try:
            rows.extend(_split(text, header.delimiter, above, padded, strict=True))
        except csv.Error:
            if header.delimiter != "\t":
                raise
            rows = Records()  # scripts write tabs with no quoting at all
            rows.extend(_split(text, header.delimiter, above, padded, quoted=False))
    except csv.Error as error:
        where = f"{name}, after line {rows.last_line or above}"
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
    text: str,
    delimiter: str,
    lines_above: int = 0,
    padded: bool = False,
    strict: bool = False,
    quoted: bool = True,
) -> Iterator[SheetRecord]:
    """Yield the rows that are not blank. Trailing NUL and Ctrl-Z characters end the text."""
    text = text.rstrip("\0\x1a")
    reader = csv.reader(
        lines(_unpad_quotes(text, delimiter) if quoted else text),
        delimiter=delimiter,
        skipinitialspace=padded,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    previous = 0
    for cells in reader:
        record = SheetRecord(lines_above + reader.line_num, cells, reader.line_num - previous)
        previous = reader.line_num
        if not sheet.is_blank(record):
            yield record


def _unpad_quotes(text: str, delimiter: str) -> str:
    """Drop the spaces and byte-order marks outside a quoted cell, which valid CSV never has.

    Each quoted cell is matched whole, so nothing inside one is touched.
    """
    content = rf"[^{re.escape(delimiter)}\r\n]"
    return re.sub(rf'(?<!{content})[ \ufeff]*+("(?:[^"]++|"")*+") *+(?!{content})', r"\1", text)
