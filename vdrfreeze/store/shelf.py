"""Vectors in the store: written in shards as work finishes, and read back mapped."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from vdrfreeze import limits
from vdrfreeze.formats import vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.vectors import Block, Embedding, Integers, Shard
from vdrfreeze.store.home import Store

SHARD_BYTES = 64 * limits.MIB
SHARD_SECONDS = 5  # the most finished work that a killed run loses
BLOCK_BYTES = 16 * limits.MIB
BLOCK_PAGES = 2048


class Stored(Record, frozen=True, array_like=True, gc=False):
    """Where one page's or query's vectors lie, and what they are."""

    shard: str
    row: int
    digest: str
    tokens: int
    width: int
    size: int  # of the vectors, in bytes
    placed: bool  # whether the tokens have positions


class Shelf:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._shard = lru_cache(maxsize=32)(lambda digest: Shard(store.blobs.path(digest)))

    def find(self, keys: Iterable[bytes]) -> dict[bytes, Stored]:
        known = self._store.steps.get(keys, Stored)
        shards = {item.shard for item in known.values()}
        intact = {shard for shard in shards if self._store.blobs.holds(shard)}
        return {key: item for key, item in known.items() if item.shard in intact}

    def save(self, items: Iterable[tuple[bytes, Embedding]]) -> dict[bytes, Stored]:
        """Store fixed-point items under their keys. What has arrived is kept if `items` fails."""
        saved: dict[bytes, Stored] = {}
        waiting: dict[bytes, Embedding] = {}
        size, since = 0, time.monotonic()
        try:
            for key, item in items:
                waiting[key] = item
                size += item.vectors.nbytes
                if size >= SHARD_BYTES or time.monotonic() - since >= SHARD_SECONDS:
                    ready, waiting = waiting, {}
                    saved |= self._write(ready)
                    size, since = 0, time.monotonic()
        finally:
            saved |= self._write(waiting)
        return saved

    def load(self, item: Stored) -> Embedding:
        return self._shard(item.shard).item(item.row)

    def blocks(self, items: Sequence[Stored]) -> Iterator[tuple[Integers, Block]]:
        """Yield every item once, in blocks of bounded size, each with its places in `items`."""
        run: list[int] = []
        size = 0
        for place in sorted(range(len(items)), key=lambda i: (items[i].shard, items[i].row)):
            item = items[place]
            if run and (size >= BLOCK_BYTES or len(run) >= BLOCK_PAGES):
                yield np.array(run), self._gather([items[i] for i in run])
                run, size = [], 0
            run.append(place)
            size += 2 * item.tokens * item.width
        if run:
            yield np.array(run), self._gather([items[i] for i in run])

    def _gather(self, items: Sequence[Stored]) -> Block:
        first = items[0]
        if all(
            (item.shard, item.row) == (first.shard, first.row + i) for i, item in enumerate(items)
        ):
            return self._shard(first.shard).block(first.row, first.row + len(items))
        return vectors.join([self.load(item).vectors for item in items])

    def _write(self, items: dict[bytes, Embedding]) -> dict[bytes, Stored]:
        """Write one shard for each width among the items, then the steps that name them."""
        stored = {}
        for width in {item.vectors.shape[1] for item in items.values()}:
            alike = {key: item for key, item in items.items() if item.vectors.shape[1] == width}
            shard = self._store.blobs.put([vectors.encode_shard(list(alike.values()))])
            for row, (key, item) in enumerate(alike.items()):
                tokens, placed = len(item.vectors), item.positions is not None
                stored[key] = Stored(
                    shard, row, vectors.digest(item), tokens, width, item.vectors.nbytes, placed
                )
        self._store.steps.put(stored)
        return stored
