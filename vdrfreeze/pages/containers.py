"""Opens the file, zip or Parquet table that holds a page, without unpacking."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Location


def describe(location: Location) -> str:
    """Name the file, the zip's member or the Parquet row at a location, for a message."""
    if location.kind == "row":
        return f"{location.file.path}, row {location.index}"
    if location.inner:
        return f"{location.inner} in {location.file.path}"
    return location.file.path


@contextmanager
def open_zip(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    """Open a zip. Damage, also if found while reading, raises BadInput that calls it `name`."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BadInput(
            f"{name} cannot be read as a zip ({error})",
            "Use a good copy that has no password, or unpack it.",
        ) from error


def read_file(path: Path, location: Location) -> bytes:
    """Return the bytes of a loose file or a zip's member. Raises BadInput if it is too large."""
    if location.inner is None:
        return limits.read_file(path, limits.DOCUMENT_BYTES, location.file.path)
    with open_zip(path, location.file.path) as archive:
        size = archive.getinfo(location.inner).file_size
        limits.require_at_most(describe(location), size, limits.DOCUMENT_BYTES, "bytes")
        return archive.read(location.inner)


@contextmanager
def open_parquet(path: Path, name: str) -> Iterator[Any]:
    """Open a Parquet file so that even one huge row group is read a little at a time.

    Damage, also if found while reading, raises BadInput that calls the file `name`.
    """
    try:
        with pq.ParquetFile(path, buffer_size=limits.MIB, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise BadInput(
            f"{name} cannot be read as Parquet ({error})",
            "Use a whole copy. A file of about 130 bytes is a Git LFS pointer: run git lfs pull.",
        ) from error
