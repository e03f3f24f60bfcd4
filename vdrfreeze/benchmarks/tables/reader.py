"""Reads questions, queries, qrels and corpora as rows, from Parquet, CSV, JSON or workbooks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from vdrfreeze.benchmarks.tables import (
    delimited,
    json_lines,
    json_records,
    sheet,
    text_file,
    workbook,
)
from vdrfreeze.benchmarks.tables.headers import Columns, Header, OtherTable, require_columns
from vdrfreeze.benchmarks.tables.sheet import Sheet
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.pages import columnar

PathOf = Callable[[Pin], Path]  # gives the path at which a pinned file's bytes can be read

FINDINGS = {
    "guessed-encoding": "files that are not Unicode, whose code page was detected (see `encoding`)",
    "encoding-not-used": "files that are valid UTF-8, read as that in spite of `encoding`",
    "not-table-rows": "titles, comments and repeated headers, which are not rows of a table",
    **workbook.FINDINGS,
}
# These cells are given exactly as written. Spaces around an id, a name or a number mean nothing.
VERBATIM = ("query", "text")


class Embedded(NamedTuple):
    """Stands for the bytes in a Parquet cell, which are left on disk."""

    column: str


class TableRow(NamedTuple):
    """One record of a table. Its cells are keyed by our names for the columns, not the file's."""

    file: Pin
    unit: str  # what `number` counts: "line", from 1, or "row", from 0
    number: int
    cells: dict[str, Any]

    @property
    def origin(self) -> str:
        """Say where the row is, for messages and findings: "questions.csv, line 3"."""
        return f"{self.file.path}, {self.unit} {self.number}"


Headers = dict[str, Header]  # by the file's path


class ReadTable(NamedTuple):
    """The rows of one or more files, in the order of the files."""

    rows: list[TableRow]
    cases: list[workbook.Case]  # of the FINDINGS
    headers: Headers

    def report(self, findings: Findings) -> list[TableRow]:
        """Add what was found in reading to `findings`, which has our kinds, and return the rows."""
        for kind, example in self.cases:
            findings.add(kind, example)
        return self.rows


def read(
    pins: Sequence[Pin],
    path_of: PathOf,
    columns: Columns,
    encoding: str | None = None,
    take: Callable[[TableRow], None] | None = None,
) -> ReadTable:
    """Read the given columns of several files as one table. An extension gives a file's format.

    A row has no cell for an optional column that its file lacks, and a blank cell of a CSV file or
    a workbook is None. `encoding` is that of text which is not UTF-8. Raises BadInput if a file
    cannot be parsed, lacks a required column or repeats a column. If `take` is given, each row goes
    to that, and the table keeps none.
    """
    table = ReadTable([], [], {})
    for pin in pins:
        for row in _rows(pin, path_of(pin), columns, encoding, table):
            (take or table.rows.append)(row)
    return table


def stream(
    pins: Sequence[Pin], path_of: PathOf, columns: Columns, encoding: str | None = None
) -> Iterator[TableRow]:
    """Yield the rows that `read` gives. Parquet and JSON Lines are read a few rows at a time."""
    for pin in pins:
        yield from _rows(pin, path_of(pin), columns, encoding, ReadTable([], [], {}))


def _rows(
    pin: Pin, path: Path, columns: Columns, encoding: str | None, whole: ReadTable
) -> Iterator[TableRow]:
    """Return one file's rows, and add its header and what was found in reading it to `whole`."""
    _, cases, headers = whole
    extension = text_file.extension(pin.path)
    if is_parquet(pin):
        return _parquet_rows(pin, path, columns, headers)
    if extension == "jsonl" and (examples := json_lines.examples(path, pin.path)):
        header = headers[pin.path] = json_records.header_of(pin.path, examples, columns)
        lines = enumerate(json_lines.records(path, pin.path), 1)
        return (
            TableRow(pin, "line", line, json_records.cells(record, header))
            for line, record in lines
        )
    if extension in workbook.EXTENSIONS:
        table, found = workbook.read(path, pin.path, columns.known, len(columns.required))
        cases += found
    else:
        is_json = extension in ("json", "jsonl")
        text = (text_file.read if is_json else text_file.read_verbatim)(path, pin.path, encoding)
        if text.guessed:
            cases.append(("guessed-encoding", pin.path))
        overruled = encoding and "utf" not in encoding.lower() and text.encoding != encoding
        if overruled and not text.content.isascii():
            cases.append(("encoding-not-used", pin.path))
        if is_json:
            return _json_rows(pin, text.content, columns, headers)
        table = _parse_text(text.content, pin.path, columns)
    cases += [("not-table-rows", f"{pin.path}, line {line}") for line in table.skipped]
    return _sheet_rows(pin, table, columns, headers)


def is_parquet(pin: Pin) -> bool:
    """Say whether a file's extension shows that it is Parquet, or Arrow, which is read alike."""
    return columnar.is_columnar(pin.path)


def _parquet_rows(pin: Pin, path: Path, columns: Columns, headers: Headers) -> Iterator[TableRow]:
    """Yield a Parquet file's rows. Columns of bytes are not loaded: their cells are `Embedded`.

    An image that has a path in place of bytes gives that path.
    """
    with columnar.open_table(path, pin.path) as file:
        schema = file.schema
        found = require_columns(pin.path, schema.names, columns)
        headers[pin.path] = Header(found, [n for n in schema.names if n not in found.values()])
        embedded = {
            key: Embedded(name) for key, name in found.items() if _holds_bytes(schema.field(name))
        }
        paths = {key: columnar.image_paths(file, cell.column) for key, cell in embedded.items()}
        loaded = {key: name for key, name in found.items() if key not in embedded}
        records = file.records(sorted(set(loaded.values())))
        for number in range(file.rows):
            record = next(records) if loaded else {}
            cells = {key: record[name] for key, name in loaded.items()}
            cells |= {key: paths[key].get(number, cell) for key, cell in embedded.items()}
            yield TableRow(pin, "row", number, cells)


def _holds_bytes(field: Any) -> bool:
    """Return whether a column is binary, or is a struct with `bytes`, as Hub images are."""
    if pa.types.is_struct(field.type):
        return "bytes" in field.type.names
    return bool(pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type))


def _parse_text(content: str, name: str, columns: Columns) -> Sheet:
    """Parse CSV or TSV, or else, if no header names the columns, what `headerless` can read."""
    header = delimited.find_header(content, name, columns.known)
    if header.known < len(columns.required) and (table := columns.headerless(content, name)):
        return table
    require_columns(name, list(map(sheet.bare, header.record.cells)), columns)
    return delimited.parse(content, name, header)


def _sheet_rows(pin: Pin, table: Sheet, columns: Columns, headers: Headers) -> Iterator[TableRow]:
    """Yield the rows of a text table or a worksheet."""
    found = require_columns(pin.path, table.header, columns)
    indexes = {key: table.header.index(name) for key, name in found.items()}
    others = [
        name or f"column {index + 1}"
        for index, name in enumerate(table.header)
        if index not in indexes.values()
        and (name or any("".join(row.cells[index : index + 1]).strip() for row in table.rows))
    ]
    headers[pin.path] = Header(found, others)
    for record in table.rows:
        written = record.cells + [""] * (len(table.header) - len(record.cells))
        cells = {}
        for key, index in indexes.items():
            value = sheet.bare(written[index]) or None
            cells[key] = written[index] if value and key in VERBATIM else value
        yield TableRow(pin, "line", record.line, cells)


def _json_rows(pin: Pin, content: str, columns: Columns, headers: Headers) -> Iterator[TableRow]:
    """Yield the rows of a JSON or JSON Lines file."""
    documents = list(json_records.documents(pin.path, content))
    records = [document for _, document in documents]
    places = [("line", line) for line, _ in documents]
    if len(documents) == 1 and (inner := json_records.records_in(records[0], columns)) != records:
        records = inner
        places = [("row", number) for number in range(len(records))]
    if not records or not all(isinstance(record, dict) for record in records):
        problem = f"{pin.path} holds no list of objects"
        raise OtherTable(problem, "Write one object for each record.")
    header = headers[pin.path] = json_records.header_of(pin.path, records, columns)
    for place, record in zip(places, records, strict=True):
        yield TableRow(pin, *place, json_records.cells(record, header))
