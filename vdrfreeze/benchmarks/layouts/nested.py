"""Flattens questions that are nested in a document's record, and evidence nested in a question."""

from collections.abc import Callable, Iterator
from typing import Any

from vdrfreeze.benchmarks.tables.headers import Spellings, match_columns
from vdrfreeze.benchmarks.tables.reader import TableRow
from vdrfreeze.errors import BadInput

# What only a nested record calls a column. These are MMDocIR's names.
NESTED_NAMES = {"query": ("Q",), "answer": ("A",), "pages": ("page_id",)}
OF_EVIDENCE = ("document", "pages", "grade")  # its own id and text are not the question's
# The key of a cell that holds the name of the column from which a row has its pages.
PAGES_COLUMN = "pages-column"

OnUnused = Callable[[TableRow, list[str]], None]


def is_nested(cell: Any) -> bool:
    """Say whether a cell holds a list of records."""
    return isinstance(cell, list) and bool(cell) and all(isinstance(item, dict) for item in cell)


def flatten(
    row: TableRow, key: str, spellings: Spellings, on_unused: OnUnused = lambda row, keys: None
) -> Iterator[TableRow]:
    """Yield a row for each record in the cell `key`, or else the row as it is.

    A record's columns replace those of the outer row, and the rest are inherited. `on_unused` is
    given the names of a record's other keys.
    """
    records = row.cells.get(key)
    outer = {name: cell for name, cell in row.cells.items() if name != key}
    if records == []:
        yield row._replace(cells=outer)
        return
    if not isinstance(records, list) or not is_nested(records):
        yield row
        return
    accepted = {name: (*usual, *NESTED_NAMES.get(name, ())) for name, usual in spellings.items()}
    if key == "evidence":
        accepted = {name: usual for name, usual in accepted.items() if name in OF_EVIDENCE}
    for record in records:
        found = match_columns(list(record), accepted)
        if key == "query" and key not in found:
            problem = f"{row.origin}: a nested question has no text, only {', '.join(record)}"
            raise BadInput(problem, "Name that key query or question.")
        on_unused(row, [name for name in record if name not in found.values()])
        cells = outer | {ours: record[theirs] for ours, theirs in found.items()}
        if key == "query" and "id" not in found:
            cells.pop("id", None)  # which is the document's
        cells.setdefault("pages", None)
        if "pages" in found:
            cells[PAGES_COLUMN] = found["pages"]
        yield row._replace(cells=cells)
