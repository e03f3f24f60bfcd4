"""Finds the header among the rows of a CSV file or a worksheet, and the records below it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

MAX_HEADER_ROW = 30  # the header must be among this many rows; titles may stand above it
UNPACKED_RECORDS = 8192

# Counts how many of a row's cells are column names that the caller expects.
KnownColumns = Callable[[Sequence[str]], int]


class SheetRecord(NamedTuple):
    """One row of cells, exactly as they were written. Lines count from 1."""

    line: int  # its last
    cells: list[str]
    height: int = 1  # the number of lines that it takes


class Records:
    """Keeps records in order. All but the latest are JSON, which takes far less memory."""

    def __init__(self) -> None:
        self._packed: list[str] = []
        self._latest: list[SheetRecord] = []
        self.last_line: int | None = None

    def extend(self, records: Iterable[SheetRecord]) -> None:
        """Add these records. Those that came before an error are kept."""
        for record in records:
            self._latest.append(record)
            self.last_line = record.line
            if len(self._latest) == UNPACKED_RECORDS:
                self._packed.append(json.dumps(self._latest, ensure_ascii=False))
                self._latest = []

    def __iter__(self) -> Iterator[SheetRecord]:
        for batch in self._packed:
            yield from map(SheetRecord._make, json.loads(batch))
        yield from self._latest


class Sheet(NamedTuple):
    """A parsed table: its column names, and the rows below them that are not blank."""

    header: list[str]
    rows: list[SheetRecord] | Records
    skipped: Sequence[int] = ()  # the lines of titles, comments and repeated headers


def bare(cell: str) -> str:
    """Return a cell without the spaces around it, or the ="..." that keeps 007 from becoming 7."""
    value = cell.strip().strip("\u200b\ufeff")
    guarded = value.startswith('="') and re.fullmatch(r'="(.*)"', value)
    return guarded[1] if guarded else value


def is_blank(record: SheetRecord) -> bool:
    """Say whether none of a row's cells holds anything."""
    return not any(map(bare, record.cells))


def header_rank(record: SheetRecord, known_columns: KnownColumns) -> tuple[int, int, int]:
    """Rate a row as the header: by its known columns, then by how early and how wide it is."""
    return known_columns(list(map(bare, record.cells))), -record.line, len(record.cells)


def below(header: SheetRecord, records: Iterable[SheetRecord]) -> Sheet:
    """Return the table that starts at `header`. Files that were joined may repeat the header."""
    names = list(map(bare, header.cells))
    rows = Records()
    skipped = []
    for record in records:
        if record.line == header.line:
            continue
        is_repeat = bare(record.cells[0]) == names[0] and list(map(bare, record.cells)) == names
        if record.line < header.line or is_repeat:
            skipped.append(record.line)
        else:
            rows.extend([record])
    return Sheet(names, rows, skipped)
