"""One way to read questions, queries, qrels and corpora, from Parquet, CSV, TSV or JSON."""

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
PathOf = Callable[[Pin], Path]


class Columns(NamedTuple):
    required: Spellings
    optional: Spellings
    # Turns a text file that has no header, or JSON that is no list, into records, if it can.
    other_form: Callable[[Any], list[dict[str, Any]] | None] = lambda content: None


class Embedded(NamedTuple):
    """Stands for the bytes in a Parquet cell, which are left on disk."""

    column: str


class Row(NamedTuple):
    file: Pin
    unit: str  # what `number` counts: "line", from 1, or "row", from 0
    number: int
    cells: dict[str, Any]

    @property
    def place(self) -> str:
        return f"{self.file.path}, {self.unit} {self.number}"


class Table(NamedTuple):
    rows: list[Row]
    guessed_encoding: list[str]  # the files that were read as Windows-1252


def read(pins: Sequence[Pin], path_of: PathOf, columns: Columns) -> Table:
    """Read the files as one table. A cell is absent if its column is; blank text is None."""
    table = Table([], [])
    for pin in pins:
        if is_parquet(pin):
            table.rows.extend(_parquet(pin, path_of(pin), columns))
            continue
        content, guessed = text_file.read(path_of(pin), pin.path)
        if guessed:
            table.guessed_encoding.append(pin.path)
        is_json = pin.path.lower().endswith((".json", ".jsonl"))
        table.rows.extend((_json if is_json else _delimited)(pin, content, columns))
    return table


def is_parquet(pin: Pin) -> bool:
    return pin.path.lower().endswith(".parquet")


def plain(header: str) -> str:
    """Reduce a column's name to what matters: "Page No." and "page_no" are the same."""
    return re.sub(r"[\W_]+", "", header.casefold())


def _parquet(pin: Pin, path: Path, columns: Columns) -> Iterator[Row]:
    with open_parquet(path, pin.path) as file:
        schema = file.schema_arrow
        found = _require(pin, schema.names, columns)
        embedded = {k: Embedded(name) for k, name in found.items() if _is_bytes(schema.field(name))}
        loaded = {key: name for key, name in found.items() if key not in embedded}
        values = file.read(sorted(set(loaded.values()))).to_pydict()
        for number in range(file.metadata.num_rows):
            cells = {key: values[name][number] for key, name in loaded.items()}
            yield Row(pin, "row", number, cells | embedded)


def _is_bytes(field: Any) -> bool:
    if pa.types.is_struct(field.type):
        return "bytes" in field.type.names
    return bool(pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type))


def _delimited(pin: Pin, content: str, columns: Columns) -> Iterator[Row]:
    if records := columns.other_form(content):
        yield from _records(pin, records, columns)
        return
    sheet = delimited.parse(content, pin.path, lambda row: len(_match(row, columns.required)))
    found = _require(pin, sheet.header, columns)
    places = {key: sheet.header.index(name) for key, name in found.items()}
    for line, row in sheet.rows:
        cells = {key: (row[i] or None) if i < len(row) else None for key, i in places.items()}
        yield Row(pin, "line", line, cells)


def _json(pin: Pin, content: str, columns: Columns) -> Iterator[Row]:
    documents = list(_json_documents(pin, content))
    records: Any = documents
    if len(documents) == 1 and isinstance(whole := documents[0], list):
        records = whole
    elif len(documents) == 1 and isinstance(whole, dict):
        lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(_match(list(whole), columns.required)) < len(columns.required):
            records = lists[0] if len(lists) == 1 else columns.other_form(whole) or documents
    if not records or not all(isinstance(record, dict) for record in records):
        raise BadInput(f"{pin.path} holds no list of objects", "Write one object for each record.")
    return _records(pin, records, columns)


def _json_documents(pin: Pin, content: str) -> Iterator[Any]:
    """Yield one document, or several in a row: people mix up .json and .jsonl."""
    decoder, blank, end = json.JSONDecoder(), re.compile(r"\s*"), 0
    try:
        while (match := blank.match(content, end)) and match.end() < len(content):
            document, end = decoder.raw_decode(content, match.end())
            json.dumps(document, ensure_ascii=False).encode()  # refuses half a surrogate pair
            yield document
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{pin.path} is not valid JSON: {error}", "Correct it there.") from error


def _records(pin: Pin, records: Iterable[dict[str, Any]], columns: Columns) -> Iterator[Row]:
    flat = [
        {k: v for inner in record.values() if isinstance(inner, dict) for k, v in inner.items()}
        | record
        for record in records
    ]
    found = _require(pin, list(dict.fromkeys(key for record in flat for key in record)), columns)
    for number, record in enumerate(flat):
        yield Row(pin, "row", number, {key: record.get(name) for key, name in found.items()})


def _match(header: Sequence[str], spellings: Spellings) -> dict[str, str]:
    present = {plain(name): name for name in header}
    choices = {key: [present.get(plain(s)) for s in names] for key, names in spellings.items()}
    return {key: next(filter(None, names)) for key, names in choices.items() if any(names)}


def _require(pin: Pin, header: Sequence[str], columns: Columns) -> dict[str, str]:
    found = _match(header, {**columns.optional, **columns.required})
    if missing := [key for key in columns.required if key not in found]:
        raise BadInput(
            f"{pin.path} has no column for: {', '.join(missing)}",
            "Rename the columns to match.",
            [f"expected {' or '.join(columns.required[key][:6])}" for key in missing]
            + [f"found {', '.join(name[:40] for name in header[:30])}"],
        )
    for name in found.values():
        if sum(plain(other) == plain(name) for other in header) > 1:
            raise BadInput(f"{pin.path} has several columns named {name}", "Keep one of them.")
    return found
