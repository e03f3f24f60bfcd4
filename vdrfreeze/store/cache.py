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
KEYS_PER_QUERY = 900
LOCK_WAIT_SECONDS = 120

# The revision of our own code for each kind of cached work. Raise one with any change that can
# alter that work's output, so that no store serves the old output. The names are stored in keys.
REVISIONS = {
    "draw": 1,  # rendering, decoding and degrading a page
    "encode page": 1,
    "encode query": 1,
    "encode page outside": 1,  # with a caller's Python object
    "encode query outside": 1,
    "import vectors": 1,
    "compress": 1,
    "search": 1,
    "mark": 1,  # grading a parsed page
    "page fingerprint": 1,
    "leakage": 1,
    "hub listing": 1,
    "hub file": 1,
    "vectors by content": 1,
    "page by pixel hash": 1,
}


class CacheKeys:
    """Makes the keys for one kind of work with one set of settings."""

    def __init__(self, work: str, *settings: object) -> None:
        # Revision 1 adds nothing, so that the keys in stores of the first release still match.
        revision = [] if REVISIONS[work] == 1 else [{"revision": REVISIONS[work]}]
        self._prefix = bytes.fromhex(canonical.digest([work, *revision, *settings]))

    def key(self, *inputs: str | int | None) -> bytes:
        return hashlib.sha256(self._prefix + msgspec.json.encode(inputs)).digest()


class StepCache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Iterable[bytes], schema: type[Outcome]) -> dict[bytes, Outcome]:
        """Return the outcomes that are known. A damaged record is not known."""
        decoder = msgspec.msgpack.Decoder(schema)
        found = {}
        with self._database() as database:
            for batch in batches(keys, KEYS_PER_QUERY):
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

    def repair(self) -> None:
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
