"""Says where stored vectors lie: one page's or query's, or those of a whole pool, compactly."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.base import Record
from vdrfreeze.formats.vectors import Integers

REFS_AT_ONCE = 8192  # as objects, of which each takes about 400 bytes
COLUMNS = np.dtype(
    [
        ("shard", np.int32),  # its number in the table's list
        ("row", np.int32),
        ("digest", "V32"),
        ("tokens", np.int32),
        ("width", np.int32),
        ("size", np.int32),
        ("has_positions", np.bool_),
    ]
)


class VectorRef(Record, frozen=True, array_like=True, gc=False):
    """Says where one page's or query's vectors lie, and what they are."""

    shard: str
    row: int
    digest: str
    tokens: int
    width: int
    size: int  # of the vectors, in bytes
    has_positions: bool


class RefTable(Sequence[VectorRef]):
    """Holds references in 53 bytes each, and makes a `VectorRef` only when one is asked for."""

    def __init__(self, shards: list[str], columns: NDArray[Any]) -> None:
        self.shards = shards
        self.columns = columns

    @classmethod
    def of(cls, refs: Iterable[VectorRef]) -> "RefTable":
        """Return these references as a table. One that is a table already is not copied."""
        if isinstance(refs, RefTable):
            return refs
        numbers: dict[str, int] = {}
        records = (
            (
                numbers.setdefault(ref.shard, len(numbers)),
                ref.row,
                bytes.fromhex(ref.digest),
                ref.tokens,
                ref.width,
                ref.size,
                ref.has_positions,
            )
            for ref in refs
        )
        columns = np.fromiter(records, COLUMNS)
        return cls(list(numbers), columns)

    @classmethod
    def joined(cls, parts: Sequence[Sequence[VectorRef]]) -> "RefTable":
        """Return the references of all these parts as one table."""
        return cls.of(parts[0] if len(parts) == 1 else chain.from_iterable(parts))

    def __len__(self) -> int:
        return len(self.columns)

    @overload
    def __getitem__(self, place: int) -> VectorRef: ...

    @overload
    def __getitem__(self, place: slice) -> "RefTable": ...

    def __getitem__(self, place: int | slice) -> "VectorRef | RefTable":
        if isinstance(place, slice):
            return RefTable(self.shards, self.columns[place])
        return self._ref(*self.columns[place].item())

    def __iter__(self) -> Iterator[VectorRef]:
        for start in range(0, len(self), REFS_AT_ONCE):
            for record in self.columns[start : start + REFS_AT_ONCE].tolist():
                yield self._ref(*record)

    def take(self, places: Sequence[int] | Integers) -> "RefTable":
        """Return the references at these places. If that is all in order, nothing is copied."""
        if isinstance(places, range) and places == range(len(self)):
            return self
        if len(places) == len(self) and np.array_equal(places, np.arange(len(self))):
            return self
        return RefTable(self.shards, self.columns[np.asarray(places, np.int64)])

    def total(self, column: str) -> int:
        """Return the sum of the `tokens` or of the `size`."""
        return int(self.columns[column].sum(dtype=np.int64))

    def storage_order(self) -> Integers:
        """Return the places of the references, by shard and then by row."""
        return np.lexsort((self.columns["row"], self.columns["shard"]))

    def first_places(self) -> Integers:
        """Return the first place of each distinct digest, in order."""
        order = np.argsort(self.columns["digest"], kind="stable")
        firsts = []
        for start in range(0, len(order), REFS_AT_ONCE):  # since a sorted copy would be large
            digests = self.columns["digest"][order[max(0, start - 1) : start + REFS_AT_ONCE]]
            is_new = digests[1:] != digests[:-1]
            firsts.append(is_new if start else np.concatenate([[True], is_new]))
        return np.sort(order[np.concatenate(firsts)]) if firsts else order

    def digests(self) -> Iterator[str]:
        """Yield each reference's digest, more quickly than the references are made."""
        for start in range(0, len(self), REFS_AT_ONCE):
            yield from map(bytes.hex, self.columns["digest"][start : start + REFS_AT_ONCE].tolist())

    def _ref(self, shard: int, row: int, digest: bytes, *facts: Any) -> VectorRef:
        return VectorRef(self.shards[shard], row, digest.hex(), *facts)
