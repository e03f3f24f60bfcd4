"""The cache of finished work: small records in SQLite, under keys that cover all inputs."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from vdrfreeze import canonical
from vdrfreeze.errors import Unavailable
from vdrfreeze.parallel import batches

Outcome = TypeVar("Outcome")

SCHEMA = "CREATE TABLE IF NOT EXISTS steps (key BLOB PRIMARY KEY, value BLOB, checksum BLOB)"
KEYS_A_QUERY = 900
LOCK_WAIT_SECONDS = 120


class Recipe:
    """Makes the keys for one kind of work with one set of settings."""

    def __init__(self, work: str, *settings: object) -> None:
        self._prefix = bytes.fromhex(canonical.digest([work, *settings]))

    def key(self, *inputs: str | int | None) -> bytes:
        return hashlib.sha256(self._prefix + msgspec.json.encode(inputs)).digest()


class Steps:
    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, keys: Iterable[bytes], schema: type[Outcome]) -> dict[bytes, Outcome]:
        """Return the outcomes that are known. A damaged record is not known."""
        decoder = msgspec.msgpack.Decoder(schema)
        found = {}
        with self._database() as database:
            for batch in batches(keys, KEYS_A_QUERY):
                query = f"SELECT * FROM steps WHERE key IN ({','.join('?' * len(batch))})"
                for key, value, checksum in database.execute(query, batch):
                    if isinstance(value, bytes) and checksum == _checksum(key, value):
                        found[key] = decoder.decode(value)
        return found

    def put(self, outcomes: Mapping[bytes, object]) -> None:
        """Record all of these, or none."""
        values = ((key, msgspec.msgpack.encode(outcome)) for key, outcome in outcomes.items())
        rows = ((key, value, _checksum(key, value)) for key, value in values)
        with self._database() as database:
            database.executemany("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", rows)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, LOCK_WAIT_SECONDS)) as database, database:
                database.execute(SCHEMA)
                yield database
        except sqlite3.Error as error:
            raise Unavailable(
                f"cannot use the cache {self._path}: {error}",
                "Check the disk's space and permissions. If the file is damaged, delete it: "
                "that loses no data, and cached work is done again.",
            ) from error


def _checksum(key: bytes, value: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + value)
