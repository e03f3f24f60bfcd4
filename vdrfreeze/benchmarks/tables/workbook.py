"""Reads the table in an .xlsx or .ods workbook, with each cell's value as text."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from vdrfreeze import limits
from vdrfreeze.benchmarks.tables import sheet
from vdrfreeze.benchmarks.tables.sheet import KnownColumns, Sheet, SheetRecord
from vdrfreeze.errors import BadInput

EXTENSIONS = ("xlsx", "xlsm", "ods")
MAX_CELLS = 20_000_000  # from A1 to a sheet's last row and column, all of which are held in memory
SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml|content\.xml")
DAMAGE = (
    *(CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError),
    *(EOFError, NotImplementedError, RuntimeError),  # zipfile's, for a cut or encrypted member
)
FINDINGS = {
    "unused-sheets": "other sheets of a workbook, not read",
    "hidden-rows": "workbooks with hidden rows, which are read like any other row",
    "error-cells": "cells of a workbook that hold an error such as #REF!, read as empty",
}

Case = tuple[str, str]  # a kind of finding, and an example of it


class Worksheet(NamedTuple):
    """The sheet of a workbook that holds the table, and the findings from reading it."""

    table: Sheet
    cases: list[Case]


def read(path: Path, name: str, known_columns: KnownColumns, needed: int) -> Worksheet:
    """Return the sheet whose header has the most known columns. A visible one wins a tie.

    A formula gives the value that was saved with it. Raises BadInput if the workbook is damaged
    or empty, or if several sheets have all of the `needed` number of columns.
    """
    limits.require_at_most(name, path.stat().st_size, limits.TABLE_BYTES, "bytes")
    try:
        cases = _inspect(path, name)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {title: _records(book.get_sheet_by_name(title)) for title in book.sheet_names}
            visible = {
                s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            }
    except DAMAGE as error:
        raise BadInput(
            f"{name} is damaged, has a password, or is no workbook: {error}",
            "Open it in a spreadsheet program, and save it again without a password.",
        ) from error

    def rank(record: SheetRecord) -> tuple[int, int, int]:
        return sheet.header_rank(record, known_columns)

    headers = {
        title: max(records[: sheet.MAX_HEADER_ROW], key=rank)
        for title, records in sheets.items()
        if records
    }
    if not headers:
        raise BadInput(f"{name} is empty", "Add a header row, and a row for each record.")
    merits = {title: (rank(header)[0], title in visible) for title, header in headers.items()}
    chosen = max(merits, key=merits.__getitem__)
    rivals = [title for title in merits if merits[title] == merits[chosen]]
    if len(rivals) > 1 and merits[chosen][0] >= needed > 0:
        raise BadInput(
            f"{name}: the table could be in any of several sheets",
            "Put all of its rows in one sheet, and hide or delete the others.",
            rivals,
        )
    cases += [("unused-sheets", f"{name}: {title}") for title in headers if title != chosen]
    return Worksheet(sheet.below(headers[chosen], sheets[chosen]), cases)


def _records(worksheet: CalamineSheet) -> list[SheetRecord]:
    """Return a sheet's rows that are not blank. A merged cell's value holds in each of its rows."""
    grid = [list(map(_as_text, row)) for row in worksheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = grid[top][left]
    records = (SheetRecord(number, cells) for number, cells in enumerate(grid, 1))
    return [record for record in records if not sheet.is_blank(record)]


def _as_text(value: Any) -> str:
    """Write a value as a CSV file would: 3 and not 3.0, with 15 digits, and dates in ISO form."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def _inspect(path: Path, name: str) -> list[Case]:
    """Look in a workbook's XML for what calamine does not tell: hidden rows, errors and size."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.require_at_most(f"{name}, unpacked,", unpacked, limits.TABLE_BYTES, "bytes")
        cases: list[Case] = []
        for part in filter(SHEET_PART.fullmatch, archive.namelist()):
            with archive.open(part) as xml:
                cases += _inspect_part(xml, name)
    return list(dict.fromkeys(cases))


def _inspect_part(xml: IO[bytes], name: str) -> Iterator[Case]:
    """Yield the findings in a sheet. Raises BadInput if a formula was saved without its value."""
    span = _Span()
    for _, element in ElementTree.iterparse(xml):
        tag = element.tag.rpartition("}")[2]
        given = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
        place = name
        if tag in ("row", "table-row"):
            is_visible = given.get("visibility", "") in ("", "visible")
            if given.get("hidden") in ("1", "true") or not is_visible:
                yield "hidden-rows", name
            span.end_row(given)
            element.clear()
        elif tag in ("c", "table-cell", "covered-table-cell"):
            place = f"{name}, cell {given['r']}" if "r" in given else name
            if _lacks_value(element, given):
                raise BadInput(
                    f"{place}: a formula was saved without its value",
                    "Open the workbook in a spreadsheet program and save it, which computes it.",
                )
            if given.get("t") == "e" or given.get("value-type") == "error":
                yield "error-cells", place
            span.add_cell(given, is_filled=len(element) > 0 or "value-type" in given)
        elif tag == "table":  # one part of an .ods has all of its sheets
            span = _Span()
        if span.height * span.width > MAX_CELLS:
            raise BadInput(
                f"{place}: the sheet spans more than {MAX_CELLS:,} cells, which is the limit",
                "Delete any stray cell far from the table, or save the table as CSV.",
            )


@dataclass
class _Span:
    """Measures a sheet from A1 to its last filled row and column, as its cells go by.

    An .xlsx may give a cell's place. An .ods never does, and says how often one is repeated.
    """

    height: int = 0
    width: int = 0
    row: int = 1
    column: int = 0

    def add_cell(self, attributes: dict[str, str], is_filled: bool) -> None:
        self.column += _number(attributes.get("number-columns-repeated", "1"))
        if "r" in attributes:
            self.row, self.column = _position(attributes["r"])
        if is_filled:
            self.height = max(self.height, self.row)
            self.width = max(self.width, self.column)

    def end_row(self, attributes: dict[str, str]) -> None:
        repeats = _number(attributes.get("number-rows-repeated", "1"))
        if self.height == self.row:
            self.height += repeats - 1
        self.row += repeats
        self.column = 0


def _lacks_value(cell: ElementTree.Element, attributes: dict[str, str]) -> bool:
    """Say whether a cell has a formula that was never computed, as when a script wrote it."""
    if "formula" in attributes:  # .ods
        return "value-type" not in attributes and len(cell) == 0
    is_text = attributes.get("t") in ("str", "inlineStr")  # whose value may well be empty
    return cell.find("{*}f") is not None and not is_text and not cell.findtext("{*}v")


def _position(reference: str) -> tuple[int, int]:
    """Return the row and the column, from 1, of a cell such as "AB12"."""
    letters = re.sub(r"[^A-Z]", "", reference.upper())
    column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1]))
    return _number(reference), column


def _number(text: str) -> int:
    return int(re.sub(r"[^0-9]", "", text)[:9] or 0)
