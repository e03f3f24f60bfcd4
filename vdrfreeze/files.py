"""Writes files atomically, and reads large ones in chunks."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from vdrfreeze import limits
from vdrfreeze.errors import Unavailable

TEMPORARY = re.compile(r"\.[0-9a-f]{24}\.tmp")


def temporary_in(folder: Path) -> Path:
    """Return a hidden name in `folder` that no other writer has."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{secrets.token_hex(12)}.tmp"


def sync(path: Path) -> None:
    """Wait until a file's bytes are on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def publish(temporary: Path, path: Path) -> None:
    """Give a finished file its name: after a crash, `path` is absent, as it was, or whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sync(temporary)
    temporary.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Write a file atomically, and make its folder if there is none."""
    temporary = temporary_in(path.parent)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes, a mebibyte at a time."""
    with path.open("rb") as file:
        while chunk := file.read(limits.MIB):
            yield chunk


@contextmanager
def unchanged(path: Path) -> Iterator[str]:
    """Raise Unavailable if the file is written during the block. Yields a stamp of its state."""

    def stamp() -> str:
        status = path.stat()
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    before = stamp()
    try:
        yield before
    finally:
        if stamp() != before:
            advice = "Nothing was signed. Run again once it is complete."
            raise Unavailable(f"{path} changed while it was being read", advice)


def safe_name(text: str) -> str:
    """Make a file name from any text: it has no folder in it, and is not hidden or a flag."""
    return re.sub(r"[^\w.@+-]+", "-", text).strip("-.")[:60] or "unnamed"


def stays_within(name: str) -> bool:
    """Say whether a relative path, joined to a folder, names something in that folder."""
    return not Path(name).anchor and os.pardir not in Path(name).parts


def numbered(parent: Path, stem: str) -> Iterator[Path]:
    """Yield STEM, STEM-2, STEM-3 and so on, within `parent`."""
    return (parent / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
