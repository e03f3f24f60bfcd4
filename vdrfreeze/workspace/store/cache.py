"""Caches finished work as small records in SQLite, under keys that cover all of its inputs."""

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
    "draw": 1,  # rendering and degrading a PDF page
    "decode": 1,  # and degrading, a stored image
    "page thumbnail": 1,
    "text layer": 2,
    "ocr": 2,
    "task text": 2,  # all pages' text in one file. Raise it with either of the two above
    "encode page": 1,
    "encode query": 1,
    "encode page outside": 1,  # with a caller's Python object
    "encode query outside": 1,
    "describe model": 3,  # how its own library runs it
    "read prompts": 1,  # that it takes from one of MTEB's tasks
    "count unread tokens": 1,
    "run model": 1,
    "probes": 1,  # by which a model that cannot be hashed is known
    "served reply": 1,
    "service reply": 1,
    "chat reply": 1,
    "timing": 1,
    "folder": 1,  # where a task was last seen
    "score pair": 1,
    "import vectors": 1,
    "compress": 1,
    "search": 1,
    "mark": 1,  # grading a parsed page
    "page fingerprint": 1,
    "leakage": 1,
    "hub listing": 1,
    "hub file": 1,
    "vectors by content": 1,
    "indexed shard": 1,  # the items that a shard holds, from which the line above is rebuilt
    "page by pixel hash": 1,
}


class CacheKeys:
    """Makes the keys for one kind of work with one set of settings."""

    def __init__(self, work: str, *settings: object) -> None:
        # Revision 1 adds nothing, so that the keys in stores of the first release still match.
        revision = [] if REVISIONS[work] == 1 else [{"revision": REVISIONS[work]}]
        self._prefix = bytes.fromhex(canonical.digest([work, *revision, *settings]))

    def key(self, *inputs: str | int | None) -> bytes:
        """Return the key for doing this work on these inputs."""
        return hashlib.sha256(self._prefix + msgspec.json.encode(inputs)).digest()


class StepCache:
    """Maps keys to the outcomes of finished work, each with a checksum.

    Several processes may share it. A database that cannot be used raises Unavailable.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Iterable[bytes], schema: type[Outcome]) -> dict[bytes, Outcome]:
        """Return the outcomes that are recorded under these keys, leaving out damaged records."""
        with self._database() as database:
            return _select(database, keys, schema)

    def get_one(self, key: bytes, schema: type[Outcome]) -> Outcome | None:
        """Return the outcome that is recorded under a key, if any."""
        return self.get([key], schema).get(key)

    def put(self, outcomes: Mapping[bytes, object]) -> None:
        """Record these outcomes in one transaction: all of them, or none."""
        values = ((key, msgspec.msgpack.encode(outcome)) for key, outcome in outcomes.items())
        rows = ((key, value, _checksum(key, value)) for key, value in values)
        with self._database() as database:
            database.executemany("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", rows)

    def faults(self) -> list[str]:
        """Check the database and every record's checksum, and say what is wrong."""
        try:
            with self._database() as database:
                (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
                damaged = len(_damaged_rows(database))
        except Unavailable as error:
            return [error.problem]
        faults = [] if verdict == "ok" else [verdict]
        if damaged:
            faults.append(f"{damaged:,} records are damaged")
        return faults

    def repair(self) -> None:
        """Drop the damaged records or, if that does not help, the whole cache."""
        with suppress(Unavailable), self._database() as database:
            database.executemany("DELETE FROM steps WHERE rowid = ?", _damaged_rows(database))
        if self.faults():
            self.path.unlink()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """Open the database for one transaction, and create it if it is absent."""
        try:
            with closing(sqlite3.connect(self.path, LOCK_WAIT_SECONDS)) as database, database:
                database.execute(SCHEMA)
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise Unavailable(
                f"cannot use the cache {self.path}: {error}",
                "Check the disk's space and permissions, or run `vdrfreeze store check --repair`.",
            ) from error


class OverlayCache(StepCache):
    """Also has the records of the database `beneath`, as far as it can be read without a write."""

    def __init__(self, path: Path, beneath: Path) -> None:
        super().__init__(path)
        self._beneath_uri = f"{beneath.absolute().as_uri()}?mode=ro"

    def get(self, keys: Iterable[bytes], schema: type[Outcome]) -> dict[bytes, Outcome]:
        wanted = list(keys)
        found = super().get(wanted, schema)
        with (
            suppress(sqlite3.Error, UnicodeDecodeError),
            closing(sqlite3.connect(self._beneath_uri, uri=True)) as database,
        ):
            found |= _select(database, [key for key in wanted if key not in found], schema)
        return found


def _select(
    database: sqlite3.Connection, keys: Iterable[bytes], schema: type[Outcome]
) -> dict[bytes, Outcome]:
    """Return the outcomes under these keys whose checksum is right."""
    decoder = msgspec.msgpack.Decoder(schema)
    found = {}
    for batch in batches(keys, KEYS_PER_QUERY):
        query = f"SELECT * FROM steps WHERE key IN ({','.join('?' * len(batch))})"
        for key, value, checksum in database.execute(query, batch):
            if isinstance(value, bytes) and checksum == _checksum(key, value):
                found[key] = decoder.decode(value)
    return found


def _damaged_rows(database: sqlite3.Connection) -> list[tuple[int]]:
    """Return the id of each row whose checksum is wrong, as the parameters of a query."""
    rows = database.execute(
        "SELECT rowid, CAST(key AS BLOB), CAST(value AS BLOB), checksum FROM steps"
    )
    return [
        (row_id,)
        for row_id, key, value, checksum in rows
        if checksum != _checksum(key or b"", value or b"")
    ]


def _checksum(key: bytes, value: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + value)
