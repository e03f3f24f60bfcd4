"""Reads any model's vectors: Parquet of `id`, `vectors` and optional `positions`, or arrays."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vdrfreeze import limits
from vdrfreeze.benchmarks import arrays
from vdrfreeze.benchmarks.tables import text_file
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pages.containers import open_parquet

SUFFIXES = (".parquet", *arrays.SUFFIXES)
ADVICE = arrays.ADVICE
NUMBERS_PER_BATCH = 2 * limits.MIB
MAX_ROWS_PER_BATCH = 4096


def ids_file(path: Path) -> Path:
    """Return where the ids are for an array that names none: pages.txt, for pages.npy."""
    return path.with_suffix(".txt")


def read_ids(path: Path) -> list[str] | int:
    """Return the file's ids in row order, or the number of its rows if nothing names them.

    Raises BadInput for a missing column or a bad id.
    """
    ids = _parquet_ids(path) if path.suffix == ".parquet" else arrays.read_ids(path)
    if isinstance(ids, int):
        listing = ids_file(path)
        if not listing.is_file():
            return ids
        lines = text_file.read(listing, str(listing)).content.strip().split("\n")
        if len(lines) != ids:
            problem = f"{listing} has {len(lines):,} lines, and {path.name} has {ids:,} rows"
            raise BadInput(problem, "Write each row's id on a line, with no header.")
        ids = [line.strip() for line in lines]
    seen = set()
    for row, name in enumerate(ids):
        if name is None:
            raise BadInput(f"{path}, row {row}: the id is empty", ADVICE)
        if name in seen:
            raise BadInput(f"{path}, row {row}: the id {name} is repeated", ADVICE)
        seen.add(name)
    return ids


def _parquet_ids(path: Path) -> list[str]:
    with open_parquet(path, str(path)) as file:
        if missing := {"id", "vectors"} - set(file.schema_arrow.names):
            problem = f"{path} has no column {' or '.join(sorted(missing))}"
            raise BadInput(problem, ADVICE, [f"found {', '.join(file.schema_arrow.names)}"])
        ids: list[str] = file.read(["id"])["id"].cast(pa.string()).to_pylist()
    return ids


def read_width(path: Path) -> int | None:
    """Return the dimension of the file's first vector, or None if it has no vectors."""
    if path.suffix != ".parquet":
        filled = (item.vectors for item in arrays.read(path) if item.vectors.size)
        return next((matrix.shape[-1] for matrix in filled), None)
    for batch in _batches(path, ["vectors"]):
        tokens = _token_lists(batch["vectors"], path).flatten()
        if len(tokens):
            return int(pc.list_value_length(tokens)[0].as_py() or 0)
    return None


def read(path: Path, width: int) -> Iterator[Embedding]:
    """Yield each row's embedding in row order, holding only a batch of rows in memory.

    Vectors have the shape (tokens, width). Raises BadInput for a row that fails `vectors.fault`.
    """
    items = _parquet_rows(path, width) if path.suffix == ".parquet" else arrays.read(path)
    for row, item in enumerate(items):
        if fault := vectors.fault(item, width):
            ids = read_ids(path)
            name = f"row {row}" if isinstance(ids, int) else f"id {ids[row]}"
            raise BadInput(f"{path}: {name} {fault}", ADVICE)
        yield item


def sample(path: Path, width: int, rows: int) -> list[Embedding]:
    """Return the embeddings in a file's first rows."""
    return list(islice(read(path, width), rows))


def _parquet_rows(path: Path, width: int) -> Iterator[Embedding]:
    for batch in _batches(path, ["vectors", "positions"]):
        matrices = _matrices(_token_lists(batch["vectors"], path), width)
        yield from map(Embedding, matrices, _positions(batch))


def _positions(batch: Any) -> list[NDArray[Any] | None]:
    """Return each row's positions as a (tokens, 2) matrix, or None for a row that has none."""
    if "positions" not in batch.schema.names or batch["positions"].null_count == len(batch):
        return [None] * len(batch)
    column = batch["positions"]
    matrices = _matrices(column.cast(pa.large_list(pa.large_list(pa.float64()))), 2)
    return [
        matrix if has_positions else None
        for matrix, has_positions in zip(matrices, column.is_valid().to_pylist(), strict=True)
    ]


def _batches(path: Path, columns: list[str]) -> Iterator[Any]:
    """Yield those of the columns that the file has, about NUMBERS_PER_BATCH numbers at a time."""
    with open_parquet(path, str(path)) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        numbers = sum(
            group.column(i).num_values for group in groups for i in range(group.num_columns)
        )
        rows = NUMBERS_PER_BATCH * file.metadata.num_rows // max(1, numbers)
        batch_size = max(1, min(rows, MAX_ROWS_PER_BATCH))
        present = [name for name in columns if name in file.schema_arrow.names]
        yield from file.iter_batches(batch_size, columns=present, use_threads=False)


def _token_lists(column: Any, path: Path) -> Any:
    """Return a column as lists of vectors. A single-vector model may give each row just one."""
    item_type = getattr(column.type, "value_type", None)
    number_type = getattr(item_type, "value_type", item_type)
    if number_type is None or not (
        pa.types.is_floating(number_type) or pa.types.is_integer(number_type)
    ):
        raise BadInput(
            f"{path}: the column vectors is {column.type}, not lists of lists of floats", ADVICE
        )
    if column.null_count:
        raise BadInput(f"{path}: a row's vectors are null", "Write [] for a page that has none.")
    if number_type is item_type:  # each row is one vector, so wrap it in a list of its own
        return pa.ListArray.from_arrays(np.arange(len(column) + 1), column)
    return column


def _matrices(column: Any, width: int) -> Iterator[NDArray[Any]]:
    """Yield each row as a (tokens, width) matrix. A null token becomes a row of NaN.

    A row whose tokens have another width keeps it, or is yielded flat if their widths differ.
    Either way it fails `vectors.fault`, whose message gives the shape.
    """
    tokens = column.flatten()
    lengths = pc.list_value_length(tokens).fill_null(-1).to_numpy()
    numbers = tokens.flatten().to_numpy(zero_copy_only=False)
    starts = np.concatenate([[0], np.cumsum(lengths.clip(0))])
    first = 0
    for count in pc.list_value_length(column).fill_null(0).to_pylist():
        row_lengths = lengths[first : first + count]
        values = numbers[starts[first] : starts[first + count]]
        first += count
        if (row_lengths == width).all():
            yield values.reshape(count, width)
        elif np.isin(row_lengths, (width, -1)).all():
            matrix = np.full((count, width), np.nan)
            matrix[row_lengths == width] = values.reshape(-1, width)
            yield matrix
        elif len(set(row_lengths)) == 1:
            yield values.reshape(count, -1)
        else:
            yield values
