"""A training set's tables, of any columns: read a record at a time, and copied without some."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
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
Keep = Callable[[], bool]  # asked once for each record, in order
Known = Callable[[str], bool]  # of a column's plain name


def records(path: Path, name: str, known: Known) -> Iterator[Any]:
    if name.lower().endswith(".parquet"):
        for batch in _batches(path, name):
            yield from batch.to_pylist()
    elif name.lower().endswith((".csv", ".tsv")):
        header, rows = _sheet(path, name, known)
        yield from (dict(zip(header, row, strict=False)) for row in rows)
    else:
        yield from (record for record, _ in _json(path, name))


def count(path: Path, name: str, known: Known) -> int:
    if not name.lower().endswith(".parquet"):
        return sum(1 for _ in records(path, name, known))
    with containers.open_parquet(path, name) as file:
        return int(file.metadata.num_rows)


def copy(path: Path, name: str, known: Known, keep: Keep, out: Path) -> None:
    """Parquet keeps its schema, and JSON lines their text. Text is written as UTF-8."""
    if name.lower().endswith(".parquet"):
        with containers.open_parquet(path, name) as file:
            schema = file.schema_arrow
        with out.open("wb") as sink, pq.ParquetWriter(sink, schema) as writer:
            for batch in _batches(path, name):
                writer.write_batch(batch.filter(pa.array([keep() for _ in range(len(batch))])))
        return
    with out.open("w", encoding="utf-8", newline="") as target:
        if name.lower().endswith((".csv", ".tsv")):
            header, rows = _sheet(path, name, known)
            separator = "\t" if name.lower().endswith(".tsv") else ","
            csv.writer(target, delimiter=separator).writerows(
                [header, *(r for r in rows if keep())]
            )
        elif _is_one_list(path):
            json.dump([record for record, _ in _json(path, name) if keep()], target)
        else:
            target.writelines(f"{line}\n" for _, line in _json(path, name) if keep())


def _batches(path: Path, name: str) -> Iterator[Any]:
    with containers.open_parquet(path, name) as file:
        # A dictionary can make large images look small, so these have a cap of their own.
        most = 64 if "binary" in str(file.schema_arrow.types) else 16_384
        for group in range(file.num_row_groups):
            sizes = file.metadata.row_group(group)
            rows = BYTES_PER_BATCH * sizes.num_rows // max(1, sizes.total_byte_size)
            yield from file.iter_batches(max(1, min(rows, most)), [group], use_threads=False)


def _sheet(path: Path, name: str, known: Known) -> tuple[list[str], Iterable[list[str]]]:
    content = text_file.read(path, name).content
    sheet = delimited.parse(content, name, lambda row: sum(known(reader.plain(c)) for c in row))
    return sheet.header, [row for _, row in sheet.rows]


def _json(path: Path, name: str) -> Iterator[tuple[Any, str]]:
    """Yield each record with its line. Only a file that is one list is read whole."""
    advice = "Write one JSON object on each line, as UTF-8, or leave the file out with --files."
    number = 0
    try:
        if _is_one_list(path):
            yield from ((record, "") for record in json.loads(text_file.read(path, name).content))
            return
        with _opened(path) as lines:
            for number, line in enumerate(lines, 1):  # noqa: B007 - the error names it
                if line := line.strip().strip("\ufeff\0\x1a"):
                    yield json.loads(line), line
    except (ValueError, RecursionError) as error:
        where = (
            f"{name}, line {number},"
            if isinstance(error, json.JSONDecodeError) and number
            else name
        )
        raise BadInput(f"{where} is not valid JSON: {error}", advice) from error


def _is_one_list(path: Path) -> bool:
    with _opened(path) as file:
        return file.read(1000).lstrip().startswith("[")


def _opened(path: Path) -> io.TextIOWrapper:
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_wide else "utf-8-sig")
