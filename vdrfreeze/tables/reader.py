"""Reads questions, queries, qrels and corpora as rows, from Parquet, CSV, TSV or JSON."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.pages.containers import open_parquet
from vdrfreeze.tables import delimited, text_file

Spellings = Mapping[str, Sequence[str]]  # our name for a column -> what files call it, best first
PathOf = Callable[[Pin], Path]  # gives the path at which a pinned file's bytes can be read


class Columns(NamedTuple):
    """The columns to read from a table, each with the names that a file may give it."""

    required: Spellings
    optional: Spellings
    # Turns a text file that has no header, or JSON that is no list, into records, if it can.
    other_form: Callable[[Any], list[dict[str, Any]] | None] = lambda content: None


class Embedded(NamedTuple):
    """Stands for the bytes in a Parquet cell, which are left on disk."""

    column: str


class Row(NamedTuple):
    """One record of a table. Its cells are keyed by our names for the columns, not the file's."""

    file: Pin
    unit: str  # what `number` counts: "line", from 1, or "row", from 0
    number: int
    cells: dict[str, Any]

    @property
    def origin(self) -> str:
        """Say where the row is, for messages and findings: "questions.csv, line 3"."""
        return f"{self.file.path}, {self.unit} {self.number}"


class Table(NamedTuple):
    """The rows of one or more files, in the order of the files."""

    rows: list[Row]
    guessed_encoding: list[str]  # the files that were read as Windows-1252


def read(pins: Sequence[Pin], path_of: PathOf, columns: Columns) -> Table:
    """Read the given columns of several files as one table. An extension gives a file's format.

    A row has no cell for an optional column that its file lacks, and a blank CSV or TSV cell is
    None. Raises BadInput if a file cannot be parsed, lacks a required column or repeats a column.
    """
    table = Table([], [])
    for pin in pins:
        if is_parquet(pin):
            table.rows.extend(_parquet_rows(pin, path_of(pin), columns))
            continue
        content, guessed = text_file.read(path_of(pin), pin.path)
        if guessed:
            table.guessed_encoding.append(pin.path)
        if text_file.extension(pin.path) in ("json", "jsonl"):
            table.rows.extend(_json_rows(pin, content, columns))
        else:
            table.rows.extend(_delimited_rows(pin, content, columns))
    return table


def is_parquet(pin: Pin) -> bool:
    """Return whether a file's extension says that it is Parquet."""
    return pin.path.lower().endswith(".parquet")


def plain(header: str) -> str:
    """Reduce a column's name to lower-case letters and digits, so "Page No." equals "page_no"."""
    return re.sub(r"[\W_]+", "", header.casefold())


def _parquet_rows(pin: Pin, path: Path, columns: Columns) -> Iterator[Row]:
    """Yield a Parquet file's rows. Columns of bytes are not loaded: their cells are `Embedded`."""
    with open_parquet(path, pin.path) as file:
        schema = file.schema_arrow
        found = _require_columns(pin, schema.names, columns)
        embedded = {
            key: Embedded(name) for key, name in found.items() if _holds_bytes(schema.field(name))
        }
        loaded = {key: name for key, name in found.items() if key not in embedded}
        values = file.read(sorted(set(loaded.values()))).to_pydict()
        for number in range(file.metadata.num_rows):
            cells = {key: values[name][number] for key, name in loaded.items()}
            yield Row(pin, "row", number, cells | embedded)


def _holds_bytes(field: Any) -> bool:
    """Return whether a column is binary, or is a struct with `bytes`, as Hub images are."""
    if pa.types.is_struct(field.type):
        return "bytes" in field.type.names
    return bool(pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type))


def _delimited_rows(pin: Pin, content: str, columns: Columns) -> Iterator[Row]:
    """Yield the rows of CSV or TSV text, or of text that `columns.other_form` can read."""
    if records := columns.other_form(content):
        yield from _record_rows(pin, records, columns)
        return
    sheet = delimited.parse(
        content, pin.path, lambda row: len(_match_columns(row, columns.required))
    )
    found = _require_columns(pin, sheet.header, columns)
    indexes = {key: sheet.header.index(name) for key, name in found.items()}
    for line, row in sheet.rows:
        padded = row + [""] * (len(sheet.header) - len(row))
        cells = {key: padded[index] or None for key, index in indexes.items()}
        yield Row(pin, "line", line, cells)


def _json_rows(pin: Pin, content: str, columns: Columns) -> Iterator[Row]:
    """Return the rows of a JSON or JSON Lines file."""
    documents = list(_json_documents(pin, content))
    records = _records_in(documents[0], columns) if len(documents) == 1 else documents
    if not records or not all(isinstance(record, dict) for record in records):
        raise BadInput(f"{pin.path} holds no list of objects", "Write one object for each record.")
    return _record_rows(pin, records, columns)


def _records_in(document: Any, columns: Columns) -> list[Any]:
    """Return the records of a file that is one JSON document.

    The document may be the list of records, a single record, an object that wraps one list of
    records, or something that `columns.other_form` can read.
    """
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if len(_match_columns(list(document), columns.required)) == len(columns.required):
        return [document]
    lists = [
        value
        for value in document.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) == 1:
        return lists[0]
    return columns.other_form(document) or [document]


def _json_documents(pin: Pin, content: str) -> Iterator[Any]:
    """Yield each JSON document in the text, however many, since people mix up .json and .jsonl."""
    decoder = json.JSONDecoder()
    non_space = re.compile(r"\S")
    end = 0
    try:
        while start := non_space.search(content, end):
            document, end = decoder.raw_decode(content, start.start())
            json.dumps(document, ensure_ascii=False).encode()  # refuses half a surrogate pair
            yield document
    except (ValueError, RecursionError) as error:
        problem = f"{pin.path} is not valid JSON: {error}"
        raise BadInput(problem, "Correct the file, and save it as UTF-8 JSON.") from error


def _record_rows(pin: Pin, records: Iterable[dict[str, Any]], columns: Columns) -> Iterator[Row]:
    """Yield a row for each record. The header is every key that any record has."""
    flat_records = [_flatten(record) for record in records]
    header = list(dict.fromkeys(key for record in flat_records for key in record))
    found = _require_columns(pin, header, columns)
    for number, record in enumerate(flat_records):
        yield Row(pin, "row", number, {key: record.get(name) for key, name in found.items()})


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of a record's nested objects, one level down, to its own. Its own keys win."""
    nested: dict[str, Any] = {}
    for value in record.values():
        if isinstance(value, dict):
            nested |= value
    return nested | record


def _match_columns(header: Sequence[str], spellings: Spellings) -> dict[str, str]:
    """Map our name for each column that the header has to the header's name for it."""
    present = {plain(name): name for name in header}
    found = {}
    for key, accepted in spellings.items():
        for spelling in accepted:
            if name := present.get(plain(spelling)):
                found[key] = name
                break
    return found


def _require_columns(pin: Pin, header: Sequence[str], columns: Columns) -> dict[str, str]:
    """Match the columns to a header, refusing a missing required one or a repeated one."""
    found = _match_columns(header, {**columns.optional, **columns.required})
    if missing := [key for key in columns.required if key not in found]:
        raise BadInput(
            f"{pin.path} has no column for: {', '.join(missing)}",
            "Rename the columns to match.",
            [f"expected {' or '.join(columns.required[key][:6])}" for key in missing]
            + [f"found {', '.join(name[:40] for name in header[:30])}"],
        )
    for name in found.values():
        if sum(plain(other) == plain(name) for other in header) > 1:
            raise BadInput(
                f"{pin.path} has several columns named {name}", "Rename or remove all but one."
            )
    return found
