"""Reads a training set's tables a record at a time, and copies them without some records.

A table may have any columns. Each function takes the `path` to read, and the table's `name` in
its data set, whose suffix gives the format and which errors cite.
"""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vdrfreeze import limits
from vdrfreeze.benchmarks.tables import delimited, sheet, text_file
from vdrfreeze.benchmarks.tables.headers import plain
from vdrfreeze.errors import BadInput
from vdrfreeze.pages import containers

TEXT_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
SUFFIXES = (".parquet", *TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES))
UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
MAX_HEADER_WORDS = 4
ARRAY_COMMA = re.compile(r"\s*,\s*")
ARRAY_END = re.compile(r"\s*\][\s\0\x1a]*")
UNREADABLE = (ValueError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error)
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
        _, table = _read_delimited(path, name, known)
        for row in table.rows:
            yield dict(zip(table.header, map(sheet.bare, row.cells), strict=False))
    elif _is_json_array(path, name):
        yield from (record for record, _ in _array_items(text_file.read(path, name).content, name))
    else:
        yield from (record for record, _ in _json_lines(path, name))


def count(path: Path, name: str, known: IsKnownColumn) -> int:
    """Count a table's records. Only Parquet can tell without reading them all."""
    if not _is_parquet(name):
        return sum(1 for _ in records(path, name, known))
    with containers.open_parquet(path, name) as file:
        return int(file.metadata.num_rows)


def copy(path: Path, name: str, known: IsKnownColumn, keep: KeepNext, out: Path) -> None:
    """Write the records that `keep` accepts to `out`, in the table's own format.

    Parquet keeps its schema. A text file keeps its encoding, and all that is not a removed record.
    """
    if _is_parquet(name):
        with containers.open_parquet(path, name) as file:
            schema = file.schema_arrow
        with out.open("wb") as sink, pq.ParquetWriter(sink, schema) as writer:
            for batch in _parquet_batches(path, name):
                mask = pa.array([keep() for _ in range(len(batch))])
                writer.write_batch(batch.filter(mask))
        return
    with out.open("wb") as raw:
        if name.lower().endswith(".gz"):
            # Without a name and a time, the same rows give the same bytes.
            with gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as packed:
                packed.writelines(_kept_bytes(path, name, known, keep))
        else:
            raw.writelines(_kept_bytes(path, name, known, keep))


def _kept_bytes(path: Path, name: str, known: IsKnownColumn, keep: KeepNext) -> Iterator[bytes]:
    """Yield a text table's content without the records that `keep` refuses."""
    if _is_delimited(name):
        text, table = _read_delimited(path, name, known)
        lines = delimited.lines(text.content)
        for row in table.rows:
            if not keep():
                lines[row.line - row.height : row.line] = [""] * row.height
        yield "".join(lines).encode(text.encoding)
    elif _is_json_array(path, name):
        text = text_file.read_verbatim(path, name)
        yield _array_without(text.content, name, keep).encode(text.encoding)
    else:
        with _open_text(path) as file:
            encoding = file.encoding
            if file.read(1) == "\ufeff":
                yield "\ufeff".encode(encoding)
        for _, line in _json_lines(path, name):
            if keep():
                yield line.encode(encoding)


def _is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def _is_delimited(name: str) -> bool:
    return text_file.extension(name) in ("csv", "tsv")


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
) -> tuple[text_file.Text, sheet.Sheet]:
    """Read a whole CSV or TSV file."""

    def known_columns(cells: Sequence[str]) -> int:
        names = [cell for cell in cells if len(cell.split()) <= MAX_HEADER_WORDS]
        # Two are proof enough, and a later row of data must not outdo them.
        return min(2, sum(known(plain(cell)) for cell in names))

    text = text_file.read_verbatim(path, name)
    header = delimited.find_header(text.content, name, known_columns)
    return text, delimited.parse(text.content, name, header)


def _json_lines(path: Path, name: str) -> Iterator[tuple[Any, str]]:
    """Yield each record of a JSON lines file, with its line as written and ended."""
    number = 0
    try:
        with _open_text(path) as lines:
            for number, line in enumerate(lines, 1):  # noqa: B007 - the error names it
                # Joined or padded files hold byte-order marks, NULs and DOS end-of-file marks.
                content = line.strip().strip("\ufeff\0\x1a")
                if content:
                    ending = "" if line.endswith(("\n", "\r")) else "\n"
                    yield json.loads(content), line.removeprefix("\ufeff") + ending
    except UNREADABLE as error:
        is_in_a_line = isinstance(error, json.JSONDecodeError)
        raise _not_json(f"{name}, line {number}," if is_in_a_line else name, error) from error


def _array_items(content: str, name: str) -> Iterator[tuple[Any, slice]]:
    """Yield each item of the JSON array in `content`, with where it stands."""
    decoder = json.JSONDecoder()
    end = content.index("[") + 1
    comma = re.compile(r"\s*")  # before the first item there is none
    try:
        while not ARRAY_END.fullmatch(content, end):
            gap = comma.match(content, end)
            if gap is None:
                raise json.JSONDecodeError("Expecting ',' delimiter", content, end)
            item, end = decoder.raw_decode(content, gap.end())
            yield item, slice(gap.end(), end)
            comma = ARRAY_COMMA
    except UNREADABLE as error:
        raise _not_json(name, error) from error


def _array_without(content: str, name: str, keep: KeepNext) -> str:
    """Return a JSON array that is not empty, without the items that `keep` refuses."""
    places = [place for _, place in _array_items(content, name)]
    kept = [content[place] for place in places if keep()]
    comma = content[places[0].stop : places[1].start] if len(places) > 1 else ""
    return content[: places[0].start] + comma.join(kept) + content[places[-1].stop :]


def _is_json_array(path: Path, name: str) -> bool:
    """Say whether a file is one JSON array, and not lines, which may each be an array of turns."""
    try:
        with _open_text(path) as file:
            if not file.read(1000).lstrip("\ufeff").lstrip().startswith("["):
                return False
        with _open_text(path) as file:
            first = file.readline(limits.MIB).strip()
            return not (first.endswith("]") and file.read(1000).lstrip().startswith("["))
    except UNREADABLE as error:
        raise _not_json(name, error) from error


def _not_json(where: str, error: Exception) -> BadInput:
    return BadInput(
        f"{where} is not valid JSON: {error}",
        "Write one JSON object on each line, as UTF-8, or leave the file out with --files.",
    )


def _open_text(path: Path) -> io.TextIOWrapper:
    """Open a file, which may be gzipped, as UTF-8, or as UTF-16 if its byte-order mark says so.

    The mark and the line endings are left in the text.
    """
    with path.open("rb") as file:
        is_packed = file.read(2) == text_file.GZIP_SIGNATURE
    opened: Callable[..., Any] = gzip.open if is_packed else open
    with opened(path, "rb") as file:
        encoding = UTF_16.get(file.read(2), "utf-8")
    text: io.TextIOWrapper = opened(path, "rt", encoding=encoding, newline="")
    return text
