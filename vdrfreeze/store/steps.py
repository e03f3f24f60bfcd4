"""The cache of finished work: small records in SQLite, under keys that cover all inputs."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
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
        self.path = path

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

    def faults(self) -> list[str]:
        try:
            with self._database() as database:
                (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
                unsound = len(_unsound(database))
        except Unavailable as error:
            return [error.problem]
        return [verdict] * (verdict != "ok") + [f"{unsound:,} records are damaged"] * (unsound > 0)

    def mend(self) -> None:
        """Drop the damaged records or, if that does not help, the whole cache."""
        with suppress(Unavailable), self._database() as database:
            database.executemany("DELETE FROM steps WHERE rowid = ?", _unsound(database))
        if self.faults():
            self.path.unlink()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, LOCK_WAIT_SECONDS)) as database, database:
                database.execute(SCHEMA)
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise Unavailable(
                f"cannot use the cache {self.path}: {error}",
                "Check the disk's space and permissions, or run `vdrfreeze store check --repair`.",
            ) from error


def _unsound(database: sqlite3.Connection) -> list[tuple[int]]:
    rows = database.execute(
        "SELECT rowid, CAST(key AS BLOB), CAST(value AS BLOB), checksum FROM steps"
    )
    return [
        (row,) for row, key, value, found in rows if found != _checksum(key or b"", value or b"")
    ]


def _checksum(key: bytes, value: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + value)
