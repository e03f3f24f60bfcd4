"""SHA-256, which names and pins everything. A digest is 64 lowercase hex digits."""

import hashlib
from pathlib import Path


def of_bytes(*parts: bytes | memoryview) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
