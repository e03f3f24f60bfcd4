"""Marks a file as one that we wrote, in a way that goes with it wherever it is moved.

A mark names the kind of output, and has the start of the hash of the rest of the file. It is a
comment on the last line of a text, or a text chunk at the end of a PNG. Readers ignore both.
"""

import os
import re
import struct
import zlib
from pathlib import Path
from typing import IO, Literal

from vdrfreeze import digests

Syntax = Literal["png", "xml", "markdown", "latex"]

MARK = re.compile(rb"written by vdrfreeze: ([A-Za-z ]{1,30}), ([0-9a-f]{16})")
LAST_LINE = re.compile(MARK.pattern + rb"( -->|\))?\s*\Z")
COMMENTS = {"xml": b"<!-- %b -->\n", "markdown": b"\n[//]: # (%b)\n", "latex": b"%% %b\n"}
PNG_START = b"\x89PNG"
PNG_END = 12  # the bytes of a PNG's last chunk, IEND
REACH = 1024  # how many bytes from either end a mark is looked for


def add(data: bytes, kind: str, syntax: Syntax) -> bytes:
    """Return a file's bytes with the mark of this `kind` of output."""
    mark = f"written by vdrfreeze: {kind}, {_hash(data)}".encode()
    if syntax != "png":
        return data + COMMENTS[syntax] % mark
    chunk = b"tEXtComment\0" + mark
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data[:-PNG_END] + framed + data[-PNG_END:]


def is_marked(file: IO[bytes]) -> bool:
    """Say whether we wrote a file, even if it was changed since.

    A program that saves a PNG again may move its text chunks to the start.
    """
    start = file.read(REACH)
    if start.startswith(PNG_START):
        return bool(MARK.search(start) or MARK.search(_end(file)))
    return bool(LAST_LINE.search(_end(file)))


def is_unchanged(path: Path, kind: str, syntax: Syntax) -> bool:
    """Say whether a file is just as `add` made it, but for a text's line ends."""
    with path.open("rb") as file:
        if not MARK.search(_end(file)):
            return False
    data = path.read_bytes()
    length = len(add(b"", kind, syntax))
    if syntax == "png":
        return data == add(data[: -length - PNG_END] + data[-PNG_END:], kind, syntax)
    data = data.replace(b"\r\n", b"\n")
    return data == add(data[:-length], kind, syntax)


def _end(file: IO[bytes]) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - REACH))
    return file.read()


def _hash(data: bytes) -> str:
    return digests.of_bytes(data)[:16]
