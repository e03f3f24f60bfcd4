"""Reading vectors that any model wrote: Parquet with `id`, `vectors` and perhaps `positions`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pages.containers import open_parquet

ADVICE = "docs/encoders.md describes the files that --embeddings takes."
NUMBERS_PER_BATCH = 2 * limits.MIB


def read_ids(path: Path) -> list[str]:
    with open_parquet(path, str(path)) as file:
        if missing := {"id", "vectors"} - set(file.schema_arrow.names):
            problem = f"{path} has no column {' or '.join(sorted(missing))}"
            raise BadInput(problem, ADVICE, [f"found {', '.join(file.schema_arrow.names)}"])
        ids: list[str] = file.read(["id"])["id"].cast(pa.string()).to_pylist()
    seen = set()
    for row, name in enumerate(ids):
        if name is None or name in seen:
            raise BadInput(f"{path}, row {row}: the id {name} is empty or repeated", ADVICE)
        seen.add(name)
    return ids


def read_width(path: Path) -> int | None:
    """Return the width of the file's first vector, if it has one."""
    for batch in _batches(path, ["vectors"]):
        if len(rows := _token_lists(batch["vectors"], path).flatten()):
            return int(pc.list_value_length(rows)[0].as_py() or 0)
    return None


def read(path: Path, width: int) -> Iterator[Embedding]:
    """Yield every row in turn. Each has passed `vectors.fault`."""
    for batch in _batches(path, ["id", "vectors", "positions"]):
        matrices = _matrices(_token_lists(batch["vectors"], path), width)
        places: list[Any] = [None] * len(batch)
        if "positions" in batch.schema.names and batch["positions"].null_count < len(batch):
            placed = batch["positions"].is_valid().to_pylist()
            found = _matrices(
                batch["positions"].cast(pa.large_list(pa.large_list(pa.float64()))), 2
            )
            places = [m if is_placed else None for m, is_placed in zip(found, placed, strict=True)]
        for name, matrix, positions in zip(batch["id"], matrices, places, strict=True):
            item = Embedding(matrix, positions)
            if fault := vectors.fault(item, width):
                raise BadInput(f"{path}: id {name} {fault}", ADVICE)
            yield item


def _batches(path: Path, columns: list[str]) -> Iterator[Any]:
    with open_parquet(path, str(path)) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        numbers = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        rows = max(1, NUMBERS_PER_BATCH * file.metadata.num_rows // max(1, numbers))
        present = [name for name in columns if name in file.schema_arrow.names]
        yield from file.iter_batches(min(rows, 4096), columns=present, use_threads=False)


def _token_lists(column: Any, path: Path) -> Any:
    """Return a column as lists of vectors. A single-vector model may give each row just one."""
    inner = getattr(column.type, "value_type", None)
    number = getattr(inner, "value_type", inner)
    if number is None or not (pa.types.is_floating(number) or pa.types.is_integer(number)):
        raise BadInput(f"{path}: vectors is {column.type}, not lists of lists of floats", ADVICE)
    if column.null_count:
        raise BadInput(f"{path}: a row's vectors are null", "Write [] for a page that has none.")
    return (
        pa.ListArray.from_arrays(np.arange(len(column) + 1), column) if number is inner else column
    )


def _matrices(column: Any, width: int) -> Iterator[NDArray[Any]]:
    """Yield each row as a (tokens, width) matrix. A null token becomes a row of NaN.

    A row whose tokens have another width is yielded flat, and so fails `vectors.fault`.
    """
    tokens = column.flatten()
    lengths = pc.list_value_length(tokens).fill_null(-1).to_numpy()
    numbers = tokens.flatten().to_numpy(zero_copy_only=False)
    starts = np.concatenate([[0], np.cumsum(lengths.clip(0))])
    first = 0
    for count in pc.list_value_length(column).fill_null(0).to_pylist():
        own, values = lengths[first : first + count], numbers[starts[first] : starts[first + count]]
        first += count
        if (own == width).all():
            yield values.reshape(count, width)
        elif np.isin(own, (width, -1)).all():
            matrix = np.full((count, width), np.nan)
            matrix[own == width] = values.reshape(-1, width)
            yield matrix
        else:
            yield values.reshape(count, -1) if len(set(own)) == 1 else values
