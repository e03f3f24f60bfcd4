"""Stores files under their SHA-256, and checks them before they are used."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from vdrfreeze import digests, files
from vdrfreeze.progress import Reporter


class Blobs:
    """Holds a store's files. Blobs that lie `beneath` can be read, but none is written there."""

    def __init__(self, root: Path, reporter: Reporter, beneath: "Blobs | None" = None) -> None:
        self._beneath = beneath
        self._root = root
        self._reporter = reporter
        self._checked: set[str] = set()
        self._borrowed: dict[str, Path] = {}

    def path(self, digest: str) -> Path:
        """Return where a blob lies. Ask `holds` before reading it."""
        if digest in self._borrowed:
            return self._borrowed[digest]
        own = self._own(digest)
        return self._beneath.path(digest) if self._beneath and not own.exists() else own

    def holds(self, digest: str) -> bool:
        """Say whether the blob is present and intact. An intact one is hashed only once."""
        if digest in self._checked:
            return True
        if self._beneath and not self._own(digest).exists():
            return self._beneath.holds(digest)
        try:
            found = digests.of_file(self.path(digest))
        except FileNotFoundError:
            return False
        if found != digest:
            self._reporter.warn(f"{self.path(digest)} is damaged, so it counts as missing")
            return False
        self._checked.add(digest)
        return True

    def digests(self) -> list[str]:
        """Return the names of this store's own blobs in order, unchecked and without strays."""
        return sorted(
            path.name
            for path in self._root.glob("blobs/*/*")
            if re.fullmatch("[0-9a-f]{64}", path.name) and path == self._own(path.name)
        )

    def put(self, chunks: Iterable[bytes | memoryview], expected: str | None = None) -> str:
        """Return the digest of the bytes, and store them unless another was `expected`."""
        temporary = files.temporary_in(self._root / "tmp")
        hasher = hashlib.sha256()
        try:
            with temporary.open("xb") as file:
                for chunk in chunks:
                    hasher.update(chunk)
                    file.write(chunk)
            if expected in (None, hasher.hexdigest()):
                self.adopt(temporary, hasher.hexdigest())
        finally:
            temporary.unlink(missing_ok=True)
        return hasher.hexdigest()

    def adopt(self, finished: Path, digest: str) -> None:
        """Make a blob of a file within the store's folder, which the caller has hashed."""
        files.publish(finished, self._own(digest))
        if os.name == "posix":  # elsewhere a read-only file could not be replaced
            self._own(digest).chmod(0o444)
        self._checked.add(digest)

    def borrow(self, file: Path, digest: str) -> None:
        """Let a file that the caller has hashed stand for a blob in this process, with no copy."""
        self._borrowed[digest] = file
        self._checked.add(digest)

    def _own(self, digest: str) -> Path:
        return self._root / "blobs" / digest[:2] / digest


class OverlayBlobs(Blobs):
    """Lists the blobs beneath as its own, so that their shards are indexed too."""

    def digests(self) -> list[str]:
        return sorted({*super().digests(), *(self._beneath.digests() if self._beneath else ())})
