"""Reads small JSON files, and writes JSON: indented for people, or canonical for a result."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from vdrfreeze import canonical, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record, convert
from vdrfreeze.formats.ranking import Ranking


def read_json(path: Path) -> dict[str, Any]:
    """Parse a small file that holds one JSON object. Raises BadInput if it does not."""
    data = limits.read_file(path, limits.SETTINGS_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        return convert(json.loads(data), dict[str, Any], path, "Restore the file.")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}", "Restore the file.") from error


def says_format(path: Path, name: str) -> bool:
    """Say whether a file's first bytes name this format, as our JSON files' do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{name}"'.encode() in file.read(200)


def pretty_json(value: object) -> bytes:
    """Return indented JSON that ends with a newline."""
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def json_lines(records: Iterable[Record]) -> bytes:
    """Return the records as canonical JSON, one a line."""
    return b"".join(_encode(record) + b"\n" for record in records)


def _encode(record: Record) -> bytes:
    # msgspec is far quicker, and spells everything but floats as RFC 8785 does.
    has_floats = isinstance(record, Ranking) and float in map(type, record.scores)
    return canonical.encode(record) if has_floats else msgspec.json.encode(record)
