"""Reads well-formed JSON Lines a record at a time, so that a large corpus is never held whole."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from vdrfreeze import limits
from vdrfreeze.benchmarks.tables import text_file

LINE_BYTES = 64 * limits.MIB
DECODER = msgspec.json.Decoder(dict[str, Any])


def records(path: Path, name: str) -> Iterator[dict[str, Any]]:
    """Yield the object on each line. Raises ValueError at a line that holds anything else."""
    with text_file.open_bytes(path, name) as file:
        for line in iter(partial(file.readline, LINE_BYTES), b""):
            yield DECODER.decode(line.replace("\ufeff".encode(), b""))


def examples(path: Path, name: str) -> list[dict[str, Any]] | None:
    """Return a record for each set of keys in the file, or None if it needs a lenient reader.

    A file of one object needs that too, since the object may wrap the records.
    """
    by_keys: dict[object, dict[str, Any]] = {}
    count = 0
    try:
        for record in records(path, name):
            keys = tuple((key, type(value) is dict and (*value,)) for key, value in record.items())
            by_keys.setdefault(keys, record)
            count += 1
    except (ValueError, RecursionError):
        return None
    return list(by_keys.values()) if count > 1 else None
