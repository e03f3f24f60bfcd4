"""Finds the records in JSON, and their columns among the keys, nested ones included."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from vdrfreeze.benchmarks.tables.headers import (
    Columns,
    Header,
    match_columns,
    plain,
    require_columns,
)
from vdrfreeze.errors import BadInput

# Names so general that a more exact one wins even from within a nested object.
GENERAL_NAMES = ("source", "path", "text", "image", "page")


def header_of(name: str, records: Sequence[dict[str, Any]], columns: Columns) -> Header:
    """Match the columns to the keys that any of the records in the file `name` has.

    A record's own key wins over a nested one, even if that has the better name for the column.
    """
    header = list(dict.fromkeys(key for record in records for key in _flatten(record)))
    own_keys = dict.fromkeys(
        key for record in records for key, value in record.items() if not isinstance(value, dict)
    )
    own_header = [key for key in own_keys if plain(key) not in GENERAL_NAMES]
    found = require_columns(name, header, columns)
    found |= match_columns(own_header, {**columns.optional, **columns.required})
    return Header(found, _other_keys(records, set(found.values())))


def cells(record: dict[str, Any], header: Header) -> dict[str, Any]:
    """Return a record's values by our names for the columns."""
    flat = _flatten(record)
    return {key: flat.get(name) for key, name in header.found.items()}


def _other_keys(records: Sequence[dict[str, Any]], used: set[str]) -> list[str]:
    """Return the keys that are not `used`, with those of a nested object as PARENT.KEY."""
    others: dict[str, None] = {}
    for record in records:
        for key, value in record.items():
            if isinstance(value, dict) and key not in used:
                unread = (name for name in value if name not in used or name in record)
                others |= dict.fromkeys(f"{key}.{name}" for name in unread)
            elif key not in used:
                others[key] = None
    return list(others)


def records_in(document: Any, columns: Columns) -> list[Any]:
    """Return the records of a file that is one JSON document.

    The document may be the list of records, a single record, an object that wraps one list of
    records, or something that `columns.other_form` can read.
    """
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if (part := columns.part_of(document)) is not None:
        return part
    if columns.known(list(document)) == len(columns.required):
        return [document]
    lists = [
        value
        for value in document.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) == 1:
        return lists[0]
    return columns.other_form(document) or [document]


def documents(name: str, content: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON document with its first line. People mix up .json and .jsonl."""
    decoder = json.JSONDecoder()
    non_space = re.compile(r"\S")
    end = 0
    line = 1
    counted_to = 0
    try:
        while start := non_space.search(content, end):
            line += content.count("\n", counted_to, start.start())
            counted_to = start.start()
            document, end = decoder.raw_decode(content, start.start())
            json.dumps(document, ensure_ascii=False).encode()  # refuses half a surrogate pair
            yield line, document
    except (ValueError, RecursionError) as error:
        problem = f"{name} is not valid JSON: {error}"
        raise BadInput(problem, "Correct the file, and save it as UTF-8 JSON.") from error


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of a record's nested objects, one level down, to its own. Its own keys win."""
    nested: dict[str, Any] = {}
    for value in record.values():
        if isinstance(value, dict):
            nested |= value
    return nested | record
