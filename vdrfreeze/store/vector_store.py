"""Vectors in the store: written in shards as work finishes, and read back mapped."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from vdrfreeze import limits
from vdrfreeze.formats import vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.vectors import Block, Embedding, Integers, Shard
from vdrfreeze.store.blobs import Blobs
from vdrfreeze.store.cache import CacheKeys, StepCache

BY_CONTENT = CacheKeys("vectors by content")
SHARD_BYTES = 64 * limits.MIB
SHARD_SECONDS = 5  # the most finished work that a killed run loses
BLOCK_BYTES = 16 * limits.MIB
MIN_BLOCK_BYTES = limits.MIB // 4
BLOCK_PAGES = 2048


class VectorRef(Record, frozen=True, array_like=True, gc=False):
    """Where one page's or query's vectors lie, and what they are."""

    shard: str
    row: int
    digest: str
    tokens: int
    width: int
    size: int  # of the vectors, in bytes
    has_positions: bool


class VectorStore:
    def __init__(self, blobs: Blobs, cache: StepCache) -> None:
        self._blobs = blobs
        self._cache = cache
        self._shard = lru_cache(maxsize=32)(lambda digest: Shard(blobs.path(digest)))

    def find(self, keys: Iterable[bytes]) -> dict[bytes, VectorRef]:
        known = self._cache.get(keys, VectorRef)
        shards = {item.shard for item in known.values()}
        intact = {shard for shard in shards if self._blobs.holds(shard)}
        return {key: item for key, item in known.items() if item.shard in intact}

    def register(self, items: Iterable[VectorRef]) -> None:
        """Let these be found by their content, as a result names them."""
        new = {BY_CONTENT.key(item.digest): item for item in items}
        known = self.find(new)
        self._cache.put({key: item for key, item in new.items() if key not in known})

    def registered(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        found = self._cache.get(map(BY_CONTENT.key, digests), VectorRef)
        return {item.digest: item for item in found.values()}

    def find_verified(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        """Find items by their content, and describe each anew, so that no record is trusted."""
        claimed = sorted(
            self.find(map(BY_CONTENT.key, digests)).values(), key=lambda i: (i.shard, i.row)
        )
        present = (item for item in claimed if 0 <= item.row < self._shard(item.shard).items)
        found = (describe(self.load(item), item.shard, item.row) for item in present)
        return {item.digest: item for item in found}

    def save(self, items: Iterable[tuple[bytes, Embedding]]) -> dict[bytes, VectorRef]:
        """Store fixed-point items under their keys. What has arrived is kept if `items` fails."""
        return self.save_groups((key, item, 0) for key, item in items)

    def save_groups(self, items: Iterable[tuple[bytes, Embedding, int]]) -> dict[bytes, VectorRef]:
        """Each group, of one width and type, has its own shards, to be read without a copy."""
        saved: dict[bytes, VectorRef] = {}
        waiting: dict[int, dict[bytes, Embedding]] = defaultdict(dict)
        size, since = 0, time.monotonic()
        try:
            for key, item, group in items:
                waiting[group][key] = item
                size += item.vectors.nbytes
                if size >= SHARD_BYTES or time.monotonic() - since >= SHARD_SECONDS:
                    while waiting:
                        saved |= self._write(waiting.popitem()[1])
                    size, since = 0, time.monotonic()
        finally:
            for rest in waiting.values():
                saved |= self._write(rest)
        return saved

    def load(self, item: VectorRef) -> Embedding:
        return self._shard(item.shard).item(item.row)

    def blocks(
        self, items: Sequence[VectorRef], parts: int = 1
    ) -> Iterator[tuple[Integers, Block]]:
        """Yield every item once, in `parts` blocks or so, each with its places in `items`."""
        seen: dict[str, int] = {}
        shards = np.array([seen.setdefault(item.shard, len(seen)) for item in items])
        rows = np.array([item.row for item in items])
        order = np.lexsort((rows, shards))
        sizes = np.array([item.tokens for item in items])[order] * 2 * items[0].width
        most = int(np.clip(sizes.sum() // parts, MIN_BLOCK_BYTES, BLOCK_BYTES))
        numbers = (sizes.cumsum() - sizes) // most + np.arange(len(items)) // BLOCK_PAGES
        for places in np.split(order, 1 + np.flatnonzero(np.diff(numbers))):
            breaks = (np.diff(rows[places]) != 1) | (np.diff(shards[places]) != 0)
            runs = [
                (items[run[0]], len(run)) for run in np.split(places, 1 + np.flatnonzero(breaks))
            ]
            pieces = [self._shard(i.shard).block(i.row, i.row + count) for i, count in runs]
            yield places, vectors.concatenate(pieces)

    def _write(self, items: dict[bytes, Embedding]) -> dict[bytes, VectorRef]:
        """Write a shard, and then the steps that name it."""
        shard = self._blobs.put([vectors.encode_shard(list(items.values()))])
        stored = {key: describe(item, shard, row) for row, (key, item) in enumerate(items.items())}
        self._cache.put(stored)
        return stored


def describe(item: Embedding, shard: str, row: int) -> VectorRef:
    tokens, width = item.vectors.shape
    size, placed = vectors.size(item.vectors), item.positions is not None
    return VectorRef(shard, row, vectors.digest(item), tokens, width, size, placed)
