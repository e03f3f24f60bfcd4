"""Token vectors in memory, and the shards that hold them on disk.

A shard is an Arrow IPC file with one row for each page or query, so it can be mapped
and scored without a copy.
"""

import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vdrfreeze import digests, limits
from vdrfreeze.errors import BadInput

SHARD_METADATA = {"format": "vdrfreeze-vectors", "version": "1"}
UNIT_LENGTH = np.iinfo(np.int16).max  # of a fixed-point vector

Fixed = NDArray[np.int16]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Embedding(NamedTuple):
    """The vectors of one page or query: floats from an encoder, fixed point once stored.

    `vectors` is (tokens, width). `positions` is (tokens, 2) with x and y in 0..1, and NaN for
    a context token, which belongs to the prompt and not to a part of the page.
    """

    vectors: NDArray[Any]
    positions: Floats | None = None


class Block(NamedTuple):
    """Several pages or queries, unpadded: item i is `vectors[offsets[i] : offsets[i + 1]]`.

    The numbers are int16. Only a block that was read as it is stored may have int8, or uint8 that
    each hold eight signs, of which the first is the lowest bit.
    """

    vectors: NDArray[Any]
    offsets: Integers

    @property
    def items(self) -> int:
        """The number of pages or queries."""
        return len(self.offsets) - 1

    @property
    def bits(self) -> int:
        """The bits that each number takes: 16, 8 or 1."""
        return 1 if self.vectors.dtype == np.uint8 else 8 * self.vectors.itemsize

    @property
    def width(self) -> int:
        """The numbers in each vector."""
        columns: int = self.vectors.shape[1]
        return 8 * columns if self.bits == 1 else columns

    def widened(self) -> "Block":
        """Return the same items as int16."""
        if self.bits == 1:
            signs = np.unpackbits(self.vectors, axis=1, bitorder="little").view(np.bool_)
            return Block(to_int16(signs), self.offsets)
        return Block(to_int16(self.vectors), self.offsets)

    def cut(self, start: int, stop: int) -> "Block":
        """Return the items from `start` up to `stop`, without copying their vectors."""
        offsets = self.offsets[start : stop + 1]
        return Block(self.vectors[offsets[0] : offsets[-1]], offsets - offsets[0])


def join(items: Sequence[Fixed]) -> Block:
    """Copy the items' vectors, which have one width, into one block."""
    return Block(np.concatenate(items), np.cumsum([0, *map(len, items)], dtype=np.int64))


def concatenate(blocks: Sequence[Block]) -> Block:
    """Return one block with the items of all of these, in order."""
    if len(blocks) == 1:
        return blocks[0]
    if len({block.bits for block in blocks}) > 1:
        blocks = [block.widened() for block in blocks]
    lengths = np.concatenate([[0], *(block.offsets[1:] - block.offsets[:-1] for block in blocks)])
    return Block(np.concatenate([block.vectors for block in blocks]), lengths.cumsum())


def fault(item: Embedding, width: int) -> str | None:
    """Say why floats from an encoder or a file cannot be stored, or return None if they can.

    The reason is the end of a sentence whose subject is the page or query.
    """
    vectors, positions = item
    if vectors.ndim != 2 or vectors.shape[1] != width:
        return f"has vectors of shape {vectors.shape}, and each should have {width} numbers"
    if len(vectors) > limits.PAGE_VECTORS or not 0 < width <= limits.WIDTH:
        return f"is past the limit of {limits.PAGE_VECTORS:,} vectors of {limits.WIDTH:,} numbers"
    if not float(np.abs(vectors).max(initial=0)) < 1e100:  # its square must be finite too
        return "has NaN, infinity or a missing number in its vectors"
    if positions is None:
        return None
    if positions.shape != (len(vectors), 2):
        return f"has {len(vectors):,} vectors, and positions of shape {positions.shape}"
    on_page = positions[~np.isnan(positions).all(axis=1)]
    return None if ((on_page >= 0) & (on_page <= 1)).all() else "has a position outside 0..1"


def is_scorable(item: Embedding) -> bool:
    """Say whether fixed-point vectors are within the limits, and of unit length but for rounding.

    Only such vectors keep every MaxSim kernel exact, and a bundle or a blob may hold anything.
    """
    width = item.vectors.shape[1]
    if fault(item, width):
        return False
    lengths = np.sqrt(np.einsum("ij,ij->i", item.vectors, item.vectors, dtype=np.int64))
    slack = np.sqrt(width)  # twice what rounding can add
    return bool((np.abs(lengths - UNIT_LENGTH) <= slack).all())


def to_int16(vectors: NDArray[Any]) -> Fixed:
    """Widen an index's vectors for scoring. Booleans are signs, and become 1 and -1."""
    if vectors.dtype == np.bool_:
        return vectors.astype(np.int16) * np.int16(2) - np.int16(1)
    return vectors.astype(np.int16, copy=False)


def size(vectors: NDArray[Any]) -> int:
    """Return the bytes that vectors take in a shard, where a boolean is one bit."""
    return -(-vectors.size // 8) if vectors.dtype == np.bool_ else vectors.nbytes


def digest(item: Embedding) -> str:
    """Hash a stored item's logical content: its shape, vectors and positions, little-endian."""
    parts = [
        struct.pack("<QQ", *item.vectors.shape),
        to_int16(item.vectors).astype("<i2").tobytes(),
    ]
    if item.positions is not None:
        # NaN has many bit patterns, so a context token is hashed as (-1, -1).
        parts.append(np.nan_to_num(item.positions, nan=-1).astype("<f8").tobytes())
    return digests.of_bytes(*parts)


def encode_shard(items: Sequence[Embedding]) -> memoryview:
    """Serialise fixed-point items of one width and type."""
    positions = [np.empty((0, 2)) if item.positions is None else item.positions for item in items]
    batch = pa.record_batch(
        {"vectors": _column([item.vectors for item in items]), "positions": _column(positions)},
        metadata=SHARD_METADATA,
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return memoryview(sink.getvalue())


class Shard:
    """A shard, mapped read-only."""

    def __init__(self, path: Path) -> None:
        with pa.memory_map(str(path)) as mapped:
            self.size: int = mapped.size()
            self._batch = pa.ipc.open_file(mapped).get_batch(0)
        self._batch.validate(full=True)
        self._vectors = _Column(self._batch["vectors"])

    @cached_property
    def _positions(self) -> "_Column":
        return _Column(self._batch["positions"])

    @property
    def items(self) -> int:
        """The number of pages or queries."""
        return len(self._vectors.offsets) - 1

    def block(self, start: int, stop: int) -> Block:
        """Return the vectors of the items from `start` up to `stop`, as they are stored."""
        offsets = self._vectors.offsets[start : stop + 1]
        return Block(self._vectors.stored_rows(start, stop), offsets - offsets[0])

    def item(self, row: int) -> Embedding:
        """Return one item's vectors as int16, with its positions if it has any."""
        vectors = self._vectors.rows(row, row + 1)
        positions = self._positions.rows(row, row + 1)
        return Embedding(to_int16(vectors), positions if len(positions) else None)


def read_items(path: Path) -> list[Embedding]:
    """Read a small shard that came from outside the store. Raises BadInput if it is damaged."""
    try:
        shard = Shard(path)
        return [shard.item(row) for row in range(shard.items)]
    except (
        pa.ArrowException,
        OSError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise BadInput(f"{path.name} holds no vectors ({error})", "Restore the file.") from error


def _column(matrices: Sequence[NDArray[Any]]) -> Any:
    values, offsets = join(matrices)
    rows = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    return pa.LargeListArray.from_arrays(pa.array(offsets), rows)


class _Column:
    """A shard's column, in which each item is a matrix."""

    def __init__(self, column: Any) -> None:
        self.offsets: Integers = column.offsets.to_numpy()
        self._numbers = column.values.values
        self._width = column.type.value_type.list_size

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        """Stack the matrices of the items from `start` up to `stop`. Only booleans are copied."""
        numbers = self._numbers[
            self.offsets[start] * self._width : self.offsets[stop] * self._width
        ]
        matrix: NDArray[Any] = numbers.to_numpy(zero_copy_only=False).reshape(-1, self._width)
        return matrix

    def stored_rows(self, start: int, stop: int) -> NDArray[Any]:
        """Stack them as a `Block` has them. Signs stay packed if each vector is whole bytes."""
        if self._view is not None:
            return self._view[self.offsets[start] : self.offsets[stop]]
        return to_int16(self.rows(start, stop))

    @cached_property
    def _view(self) -> NDArray[Any] | None:
        """All the rows as a `Block` has them, or None if that would take a copy."""
        numbers = self._numbers
        if numbers.null_count or len(numbers) == 0:
            return None
        if numbers.type in (pa.int16(), pa.int8()):
            matrix: NDArray[Any] = numbers.to_numpy().reshape(-1, self._width)
            return matrix
        if numbers.type == pa.bool_() and self._width % 8 == 0 and numbers.offset == 0:
            packed = np.frombuffer(numbers.buffers()[1], np.uint8, len(numbers) // 8)
            return packed.reshape(-1, self._width // 8)
        return None
