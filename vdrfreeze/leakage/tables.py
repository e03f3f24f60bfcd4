"""Reads a training set's tables a record at a time, and copies them without some records.

A table may have any columns. Each function takes the `path` to read, and the table's `name` in
its data set, whose suffix gives the format and which errors cite.
"""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.pages import containers
from vdrfreeze.tables import delimited, reader, text_file

SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")
BYTES_PER_BATCH = 32 * limits.MIB
MAX_ROWS_PER_BATCH = 16_384
# Parquet's dictionary encoding can make large images look small, so they have a cap of their own.
MAX_IMAGE_ROWS_PER_BATCH = 64

# Says whether to keep the next record. It is called once for each, in order.
KeepNext = Callable[[], bool]
# Says whether a column's plain name is a familiar one, which helps to find a CSV file's header.
IsKnownColumn = Callable[[str], bool]


def records(path: Path, name: str, known: IsKnownColumn) -> Iterator[Any]:
    """Yield a table's records in order: dicts by column, or any value that a JSON file holds."""
    if _is_parquet(name):
        for batch in _parquet_batches(path, name):
            yield from batch.to_pylist()
    elif _is_delimited(name):
        header, rows = _read_delimited(path, name, known)
        for row in rows:
            yield dict(zip(header, row, strict=False))
    else:
        for record, _ in _json_records(path, name):
            yield record


def count(path: Path, name: str, known: IsKnownColumn) -> int:
    """Count a table's records. Only Parquet can tell without reading them all."""
    if not _is_parquet(name):
        return sum(1 for _ in records(path, name, known))
    with containers.open_parquet(path, name) as file:
        return int(file.metadata.num_rows)


def copy(path: Path, name: str, known: IsKnownColumn, keep: KeepNext, out: Path) -> None:
    """Write the records that `keep` accepts to `out`, in the table's own format.

    Parquet keeps its schema, and JSON lines keep their text. Text is written as UTF-8.
    """
    if _is_parquet(name):
        with containers.open_parquet(path, name) as file:
            schema = file.schema_arrow
        with out.open("wb") as sink, pq.ParquetWriter(sink, schema) as writer:
            for batch in _parquet_batches(path, name):
                mask = pa.array([keep() for _ in range(len(batch))])
                writer.write_batch(batch.filter(mask))
        return
    with out.open("w", encoding="utf-8", newline="") as target:
        if _is_delimited(name):
            header, rows = _read_delimited(path, name, known)
            kept = [row for row in rows if keep()]
            separator = "\t" if name.lower().endswith(".tsv") else ","
            csv.writer(target, delimiter=separator).writerows([header, *kept])
        elif _is_json_array(path):
            json.dump([record for record, _ in _json_records(path, name) if keep()], target)
        else:
            target.writelines(f"{line}\n" for _, line in _json_records(path, name) if keep())


def _is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def _is_delimited(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def _parquet_batches(path: Path, name: str) -> Iterator[Any]:
    """Yield a Parquet file's rows as Arrow batches of up to about BYTES_PER_BATCH."""
    with containers.open_parquet(path, name) as file:
        has_images = "binary" in str(file.schema_arrow.types)
        max_rows = MAX_IMAGE_ROWS_PER_BATCH if has_images else MAX_ROWS_PER_BATCH
        for group in range(file.num_row_groups):
            sizes = file.metadata.row_group(group)
            rows = BYTES_PER_BATCH * sizes.num_rows // max(1, sizes.total_byte_size)
            yield from file.iter_batches(max(1, min(rows, max_rows)), [group], use_threads=False)


def _read_delimited(
    path: Path, name: str, known: IsKnownColumn
) -> tuple[list[str], list[list[str]]]:
    """Read a whole CSV or TSV file, and return its header and its rows."""
    content = text_file.read_verbatim(path, name).content
    header = delimited.find_header(
        content, name, lambda row: sum(known(reader.plain(c)) for c in row)
    )
    sheet = delimited.parse(content, name, header)
    return sheet.header, [row.cells for row in sheet.rows]


def _json_records(path: Path, name: str) -> Iterator[tuple[Any, str]]:
    """Yield each record of a JSON lines file with the text of its line.

    A file that is one JSON array is read whole, and its records come with no text.
    """
    number = 0
    try:
        if _is_json_array(path):
            for record in json.loads(text_file.read(path, name).content):
                yield record, ""
            return
        with _open_text(path) as lines:
            for number, line in enumerate(lines, 1):  # noqa: B007 - the error names it
                # Joined or padded files hold byte-order marks, NULs and DOS end-of-file marks.
                content = line.strip().strip("\ufeff\0\x1a")
                if content:
                    yield json.loads(content), content
    except (ValueError, RecursionError) as error:
        is_in_a_line = isinstance(error, json.JSONDecodeError) and number > 0
        where = f"{name}, line {number}," if is_in_a_line else name
        raise BadInput(
            f"{where} is not valid JSON: {error}",
            "Write one JSON object on each line, as UTF-8, or leave the file out with --files.",
        ) from error


def _is_json_array(path: Path) -> bool:
    with _open_text(path) as file:
        return file.read(1000).lstrip().startswith("[")


def _open_text(path: Path) -> io.TextIOWrapper:
    """Open a file as UTF-16 if its byte-order mark says so, and otherwise as UTF-8."""
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig")
