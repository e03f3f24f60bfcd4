"""Recognises the shards among a store's blobs, and the items in them that may be scored.

A blob may be anything: an encoder's probes, a user's own Arrow file, or a damaged shard.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import SHARD_METADATA, Embedding, Shard

ARROW_MAGIC = b"ARROW1"  # an Arrow file starts and ends with it
ARROW_PREFIX_BYTES = 8  # the magic bytes and their padding, which the schema follows
# What pyarrow and NumPy raise on a file that is not laid out as a shard.
UNREADABLE = (pa.ArrowException, OSError, LookupError, ValueError, TypeError, AttributeError)


def looks_like_shard(path: Path) -> bool:
    """Say whether a file is a shard, or may have been one, from its two ends alone.

    Arrow writes its magic bytes and the schema at both ends, so damage to one end hides nothing.
    An Arrow file with no readable schema may have been a shard. Raises OSError.
    """
    with path.open("rb") as file:
        start = file.read(len(ARROW_MAGIC))
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(ARROW_MAGIC)))
        if ARROW_MAGIC not in (start, file.read()):
            return False
    ours = {(key.encode(), value.encode()) for key, value in SHARD_METADATA.items()}
    metadata = []
    with pa.memory_map(str(path)) as mapped:
        with suppress(*UNREADABLE):
            metadata.append(pa.ipc.open_file(mapped).schema.metadata or {})
        with suppress(*UNREADABLE):
            mapped.seek(ARROW_PREFIX_BYTES)
            metadata.append(pa.ipc.open_stream(mapped).schema.metadata or {})
    return not metadata or any(ours <= found.items() for found in metadata)


def scorable_items(path: Path) -> Iterator[tuple[int, Embedding]]:
    """Yield the row and content of each item that may be scored. Raises one of UNREADABLE.

    A shard of an index's int8 or one-bit entries yields nothing: no result's pool names those.
    """
    shard = Shard(path)
    with pa.memory_map(str(path)) as mapped:
        column = pa.ipc.open_file(mapped).schema.field("vectors")
    if column.type.value_type.value_type != pa.int16():
        return
    for row in range(shard.items):
        with np.errstate(invalid="ignore"):  # a null arrives as NaN
            item = shard.item(row)
        if vectors.is_scorable(item):
            yield row, item
