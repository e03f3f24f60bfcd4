"""Files named by their SHA-256."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from vdrfreeze import digests, files
from vdrfreeze.progress import Reporter


class Blobs:
    def __init__(self, root: Path, reporter: Reporter, beneath: "Blobs | None" = None) -> None:
        """Blobs that lie `beneath` can be read, but nothing is written there."""
        self._beneath = beneath
        self._root = root
        self._reporter = reporter
        self._checked: set[str] = set()

    def path(self, digest: str) -> Path:
        """Return where a blob lies. Ask `holds` before reading it."""
        own = self._own(digest)
        return self._beneath.path(digest) if self._beneath and not own.exists() else own

    def holds(self, digest: str) -> bool:
        """Say whether the blob is present and intact."""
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
        """Move in a file from within the store that the caller has hashed."""
        files.publish(finished, self._own(digest))
        if os.name == "posix":  # elsewhere a read-only file could not be replaced
            self.path(digest).chmod(0o444)
        self._checked.add(digest)

    def _own(self, digest: str) -> Path:
        return self._root / "blobs" / digest[:2] / digest
