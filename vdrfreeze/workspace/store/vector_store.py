"""Writes vectors to the store in shards as work finishes, and reads them back memory-mapped.

Vectors are found under the cache key of the work that made them, or by their content's digest,
as a result names them. The index by content is cached, and is rebuilt from the shards if lost.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from vdrfreeze import limits
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats import vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.vectors import Block, Embedding, Integers, Shard
from vdrfreeze.parallel import batches
from vdrfreeze.workspace.store import shards
from vdrfreeze.workspace.store.blobs import Blobs
from vdrfreeze.workspace.store.cache import CacheKeys, StepCache
from vdrfreeze.workspace.store.refs import REFS_AT_ONCE, RefTable
from vdrfreeze.workspace.store.refs import VectorRef as VectorRef

BY_CONTENT = CacheKeys("vectors by content")
INDEXED_SHARD = CacheKeys("indexed shard")
SHARD_BYTES = 64 * limits.MIB
SHARD_ITEMS = 65_536  # that wait to be written, since small ones take more memory than they store
SHARD_SECONDS = 5  # the most finished work that a killed run loses
MAX_OPEN_SHARDS = 16_384  # each is a mapping, of which Linux allows 65,530
MAX_OPEN_BYTES = 32 * SHARD_BYTES
BLOCK_BYTES = 16 * limits.MIB
MIN_BLOCK_BYTES = limits.MIB // 4
BLOCK_PAGES = 2048


class _IndexedShard(Record, frozen=True, array_like=True):
    """Records what `reindex` found in a shard.

    It lists the items, and not only that they were registered, so that a record by content
    that is lost later, or whose own shard is, can be restored without reading this one again.
    """

    modified_ns: int
    refs: list[VectorRef]


class VectorStore:
    """Saves, finds and loads the fixed-point vectors of pages and queries.

    `damaged_shards` is what the last `reindex` returned, and is empty until one has run.
    """

    def __init__(self, blobs: Blobs, cache: StepCache) -> None:
        self.damaged_shards: list[str] = []
        self._blobs = blobs
        self._cache = cache
        self._open: dict[str, Shard] = {}
        self._open_bytes = 0
        self._has_reindexed = False

    def find(self, keys: Iterable[bytes]) -> dict[bytes, VectorRef]:
        """Return the items that were saved under these cache keys, and whose shard is intact."""
        known = self._cache.get(keys, VectorRef)
        intact = set(filter(self._blobs.holds, {ref.shard for ref in known.values()}))
        return {key: ref for key, ref in known.items() if ref.shard in intact}

    def find_each(self, keys: Iterable[bytes]) -> Iterator[VectorRef | None]:
        """Yield what `find` has for each key in turn, or None, with few of them in memory."""
        for batch in batches(keys, REFS_AT_ONCE):
            yield from map(self.find(batch).get, batch)

    def table(self, keys: Iterable[bytes]) -> RefTable:
        """Return the items that were saved under these keys. Raises Unavailable if one is gone."""

        def present(ref: VectorRef | None) -> VectorRef:
            if ref is None:
                raise Unavailable("vectors that were just stored are gone", "Run it again.")
            return ref

        return RefTable.of(map(present, self.find_each(keys)))

    def register(self, items: Iterable[VectorRef]) -> None:
        """Let these items be found by their content, as a result names them."""
        for batch in batches(items, SHARD_ITEMS):
            new = {BY_CONTENT.key(ref.digest): ref for ref in batch}
            known = self.find(new)
            self._cache.put({key: ref for key, ref in new.items() if key not in known})

    def locate(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        """Return where the items with these digests lie, without hashing the shards on record.

        Only items whose shard exists are returned. If one is not found, this calls `reindex`,
        unless that has run already, and looks again.
        """
        wanted = set(digests)
        found = self._present(wanted)
        if len(found) < len(wanted) and not self._has_reindexed:
            self.reindex()
            found = self._present(wanted)
        return found

    def find_verified(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        """Return the items with these digests, each hashed again so that no record is trusted.

        If one is not found, or its record proves wrong, this calls `reindex`, unless that has
        run already, and looks again.
        """
        wanted = set(digests)
        found = self._verified(wanted)
        if len(found) < len(wanted) and not self._has_reindexed:
            self.reindex()
            found |= self._verified(wanted - found.keys())
        return found

    def reindex(self) -> list[str]:
        """Register by content every item that may be scored, from every intact shard in the store.

        Returns the digests of the blobs that look like shards but are damaged or unreadable.
        Other blobs are never hashed, and neither is a shard that was indexed before and has not
        been modified since. One shard is read at a time. A scratch store sees only its own.
        """
        intact = set()
        damaged = []
        for digest in self._blobs.digests():
            try:
                if not shards.looks_like_shard(self._blobs.path(digest)):
                    continue
                if self._index(digest):
                    intact.add(digest)
                else:
                    damaged.append(digest)
            except FileNotFoundError:  # another job removed it
                continue
            except shards.UNREADABLE:
                damaged.append(digest)
        for shard in sorted(intact):
            self._restore_records(shard, intact)
        self._has_reindexed = True
        self.damaged_shards = damaged
        return damaged

    def save(self, items: Iterable[tuple[bytes, Embedding]]) -> dict[bytes, VectorRef]:
        """Store fixed-point items under their keys. What has arrived is kept if `items` fails."""
        saved: dict[bytes, VectorRef] = {}
        self.save_groups(((key, item, 0) for key, item in items), saved.update)
        return saved

    def save_groups(
        self,
        items: Iterable[tuple[bytes, Embedding, int]],
        on_saved: Callable[[dict[bytes, VectorRef]], object] = lambda _: None,
    ) -> None:
        """Store items as `save` does, with each numbered group in shards of its own.

        The items of a group have one width and type, so that they can be read without a copy.
        `on_saved` is given each shard's references, which are not kept here.
        """
        waiting: dict[int, dict[bytes, Embedding]] = defaultdict(dict)
        waiting_bytes = 0
        last_write = time.monotonic()
        try:
            for key, item, group in items:
                waiting[group][key] = item
                waiting_bytes += max(item.vectors.nbytes, SHARD_BYTES // SHARD_ITEMS)
                if waiting_bytes >= SHARD_BYTES or time.monotonic() - last_write >= SHARD_SECONDS:
                    while waiting:
                        on_saved(self._write(waiting.popitem()[1]))
                    waiting_bytes = 0
                    last_write = time.monotonic()
        finally:
            for rest in waiting.values():
                on_saved(self._write(rest))

    def load(self, item: VectorRef) -> Embedding:
        """Return an item's vectors as int16, and its positions. The shard is not hashed here."""
        return self._shard(item.shard).item(item.row)

    def blocks(
        self, items: Sequence[VectorRef], parts: int = 1, as_stored: bool = False
    ) -> Iterator[tuple[Integers, Block]]:
        """Yield every item once, in `parts` blocks or so, each with its items' indices in `items`.

        Items come in the order in which they are stored, so a block within a shard is no copy.
        The numbers are int16, unless they are asked for `as_stored`.
        """
        table = RefTable.of(items)
        shard_numbers = table.columns["shard"]
        rows = table.columns["row"]
        order = table.storage_order()
        sizes = table.columns["tokens"][order] * np.int64(2 * table[0].width)
        max_bytes = int(np.clip(sizes.sum() // parts, MIN_BLOCK_BYTES, BLOCK_BYTES))
        block_numbers = (sizes.cumsum() - sizes) // max_bytes + np.arange(len(table)) // BLOCK_PAGES
        del sizes
        ends = np.diff(block_numbers) != 0
        if as_stored:  # a block that ends with its shard is no copy. Tiny shards are joined
            is_large = np.bincount(shard_numbers, table.columns["size"]) >= MIN_BLOCK_BYTES
            in_order = shard_numbers[order]
            ends |= (np.diff(in_order) != 0) & (is_large[in_order[:-1]] | is_large[in_order[1:]])
        # A run is some rows that follow each other in one shard, within one block.
        breaks = ends | (np.diff(rows[order]) != 1) | (np.diff(shard_numbers[order]) != 0)
        starts = np.flatnonzero(np.concatenate([[True], breaks]))
        firsts = order[starts]
        stops = rows[firsts] + np.diff(starts, append=len(order))
        runs = np.stack([shard_numbers[firsts], rows[firsts], stops], axis=1)
        borders = np.concatenate([[0], 1 + np.flatnonzero(ends), [len(order)]])
        for (start, stop), (first, last) in zip(
            pairwise(borders.tolist()),
            pairwise(np.searchsorted(starts, borders).tolist()),
            strict=True,
        ):
            own = runs[first:last].tolist()
            block = vectors.concatenate(
                [self._shard(table.shards[n]).block(*span) for n, *span in own]
            )
            yield order[start:stop], block if as_stored else block.widened()

    def _shard(self, digest: str) -> Shard:
        if (shard := self._open.get(digest)) is None:
            if len(self._open) >= MAX_OPEN_SHARDS or self._open_bytes >= MAX_OPEN_BYTES:
                self._open, self._open_bytes = {}, 0
            shard = self._open[digest] = Shard(self._blobs.path(digest))
            self._open_bytes += shard.size
        return shard

    def _write(self, items: dict[bytes, Embedding]) -> dict[bytes, VectorRef]:
        """Write a shard, and then the cache records that name it."""
        shard = self._blobs.put([vectors.encode_shard(list(items.values()))])
        stored = {key: describe(item, shard, row) for row, (key, item) in enumerate(items.items())}
        self._cache.put(stored)
        pa.default_memory_pool().release_unused()  # or it keeps a shard's worth, and more
        return stored

    def _records(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        """Return the records by content, but for any that describes other content."""
        keys = {BY_CONTENT.key(digest): digest for digest in digests}
        known = self._cache.get(keys, VectorRef)
        return {ref.digest: ref for key, ref in known.items() if ref.digest == keys[key]}

    def _present(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        known = self._records(digests)
        named = {ref.shard for ref in known.values()}
        present = {shard for shard in named if self._blobs.path(shard).is_file()}
        return {digest: ref for digest, ref in known.items() if ref.shard in present}

    def _verified(self, digests: Iterable[str]) -> dict[str, VectorRef]:
        """Describe anew the items whose record is right, and have the others' shards read again."""
        recorded = sorted(self._present(digests).values(), key=lambda ref: (ref.shard, ref.row))
        intact = set(filter(self._blobs.holds, {ref.shard for ref in recorded}))
        found = {}
        for ref in recorded:
            with suppress(*shards.UNREADABLE):
                if ref.shard in intact and 0 <= ref.row < self._shard(ref.shard).items:
                    item = self.load(ref)
                    actual = describe(item, ref.shard, ref.row)
                    if actual.digest == ref.digest and vectors.is_scorable(item):
                        found[ref.digest] = actual
        if doubted := {ref.shard for ref in recorded if ref.digest not in found}:
            self._cache.put(dict.fromkeys(map(INDEXED_SHARD.key, doubted)))
        return found

    def _index(self, shard: str) -> bool:
        """Record a shard's items unless they are on record. Return False if it is damaged."""
        path = self._blobs.path(shard)
        modified_ns = path.stat().st_mtime_ns
        indexed = self._indexed(shard)
        if indexed and indexed.modified_ns == modified_ns:
            return True
        if not self._blobs.holds(shard):
            return False
        refs = [describe(item, shard, row) for row, item in shards.scorable_items(path)]
        self._cache.put({INDEXED_SHARD.key(shard): _IndexedShard(modified_ns, refs)})
        return True

    def _indexed(self, shard: str) -> _IndexedShard | None:
        """Return what `_index` recorded. A record of None withdraws an earlier one."""
        key = INDEXED_SHARD.key(shard)
        schema: Any = _IndexedShard | None
        indexed: _IndexedShard | None = self._cache.get_one(key, schema)
        return indexed

    def _indexed_refs(self, shard: str) -> list[VectorRef]:
        indexed = self._indexed(shard)
        return indexed.refs if indexed else []

    def _restore_records(self, shard: str, intact: Collection[str]) -> None:
        """Register a shard's items, but keep each record that rightly names a copy elsewhere."""
        own = self._indexed_refs(shard)
        recorded = set(self._records(ref.digest for ref in own).values())
        right = recorded.intersection(own)
        for other in {ref.shard for ref in recorded - right}:
            if other in intact:
                right |= recorded.intersection(self._indexed_refs(other))
        settled = {ref.digest for ref in right}
        if lost := [ref for ref in own if ref.digest not in settled]:
            self._cache.put({BY_CONTENT.key(ref.digest): ref for ref in lost})


def describe(item: Embedding, shard: str, row: int) -> VectorRef:
    """Return the reference to an item that lies in this row of this shard."""
    tokens, width = item.vectors.shape
    has_positions = item.positions is not None
    return VectorRef(
        shard, row, vectors.digest(item), tokens, width, vectors.size(item.vectors), has_positions
    )
