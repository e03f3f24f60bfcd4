"""Reads Parquet files, and the Arrow files of Hugging Face's `save_to_disk`, column by column."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Location
from vdrfreeze.pages.containers import open_parquet

ROWS_PER_BATCH = 8  # of images
RECORDS_PER_BATCH = 2048


class ParquetTable:
    """An open Parquet file, of which even one huge row group is read a little at a time."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.schema = file.schema_arrow
        self.rows: int = file.metadata.num_rows

    def records(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield each row's values in these columns, by name."""
        for batch in self._file.iter_batches(RECORDS_PER_BATCH, columns=names):
            yield from batch.to_pylist()

    def cells(self, column: str, rows: Sequence[int]) -> Iterator[Any]:
        """Yield a column's values in these rows, which rise. Other row groups are not read."""
        remaining = iter(rows)
        wanted = next(remaining, None)
        for group, extent in enumerate(self._row_groups()):
            if wanted is None or wanted not in extent:
                continue
            start = extent.start
            for batch in self._file.iter_batches(
                ROWS_PER_BATCH, [group], [column], use_threads=False
            ):
                while wanted is not None and wanted < start + len(batch):
                    yield batch[0][wanted - start].as_py()
                    wanted = next(remaining, None)
                start += len(batch)
                if wanted is None or wanted not in extent:
                    break

    def maybe_without_bytes(self, column: str) -> list[int]:
        """Return the rows of an image column that may, by the file's statistics, have no bytes."""
        rows: list[int] = []
        for group, extent in enumerate(self._row_groups()):
            chunks = self._file.metadata.row_group(group)
            for chunk in map(chunks.column, range(chunks.num_columns)):
                is_full = chunk.statistics is not None and chunk.statistics.null_count == 0
                if chunk.path_in_schema == f"{column}.bytes" and not is_full:
                    rows += extent
        return rows

    def _row_groups(self) -> Iterator[range]:
        end = 0
        for group in range(self._file.num_row_groups):
            start = end
            end += self._file.metadata.row_group(group).num_rows
            yield range(start, end)


class ArrowTable:
    """An Arrow file that is mapped into memory, with the methods of `ParquetTable`."""

    def __init__(self, table: Any) -> None:
        table.validate(full=True)  # a damaged offset would otherwise be followed
        self._table = table
        self.schema = table.schema
        self.rows: int = table.num_rows

    def records(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield each row's values in these columns, by name."""
        for batch in self._table.select(names).to_batches(RECORDS_PER_BATCH):
            yield from batch.to_pylist()

    def cells(self, column: str, rows: Sequence[int]) -> Iterator[Any]:
        """Yield a column's values in these rows."""
        values = self._table[column]
        return (values[row].as_py() for row in rows)

    def maybe_without_bytes(self, column: str) -> list[int]:
        """Return the rows of an image column that have no bytes."""
        is_null = self._table.select([column]).flatten()[f"{column}.bytes"].is_null()
        return [row for row, null in enumerate(is_null.to_pylist()) if null]


def is_columnar(name: str) -> bool:
    """Say whether a file's extension is that of Parquet or Arrow."""
    return name.lower().endswith((".parquet", ".arrow"))


@contextmanager
def open_table(path: Path, name: str) -> Iterator[ParquetTable | ArrowTable]:
    """Open a Parquet or an Arrow file, by the extension of `name`. Damage raises BadInput."""
    if not name.lower().endswith(".arrow"):
        with open_parquet(path, name) as file:
            yield ParquetTable(file)
        return
    try:
        with pa.memory_map(str(path)) as mapped:
            yield ArrowTable(pa.ipc.open_stream(mapped).read_all())
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        problem = f"{name} cannot be read as the Arrow stream of save_to_disk ({error})"
        raise BadInput(problem, "Use a whole copy, or save the data set again.") from error


def read_images(path: Path, locations: Sequence[Location]) -> Iterator[bytes]:
    """Yield the image of each row. A cell is binary, or Hugging Face's struct of bytes and path.

    The locations are of one file and column, in rising order. A null image gives no bytes.
    """
    first = locations[0]
    with open_table(path, first.file.path) as table:
        for cell in table.cells(first.inner or "", [location.index for location in locations]):
            yield (cell.get("bytes") if isinstance(cell, dict) else cell) or b""


def image_paths(table: ParquetTable | ArrowTable, column: str) -> dict[int, str]:
    """Return, by row, the paths that stand in an image column in place of bytes."""
    if not pa.types.is_struct(table.schema.field(column).type):
        return {}
    rows = table.maybe_without_bytes(column)
    return {
        row: cell["path"]
        for row, cell in zip(rows, table.cells(column, rows), strict=True)
        if cell and cell["bytes"] is None and isinstance(cell.get("path"), str)
    }
