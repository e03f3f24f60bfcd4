"""Reads text files in the encodings that people save them in."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import limits
from vdrfreeze.errors import BadInput

BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip or xlsx, xls
GZIP_SIGNATURE = b"\x1f\x8b"
ADVICE = 'Save it as UTF-8 (in Excel: "CSV UTF-8").'


class Text(NamedTuple):
    """A file's decoded content, and whether its encoding had to be guessed."""

    content: str
    guessed: bool  # it is not Unicode, and was read as Windows-1252


def read(path: Path, name: str) -> Text:
    """Read a whole text file in UTF-8, UTF-16, UTF-32 or Windows-1252. Errors call it `name`.

    Every line ending becomes a line feed. Byte-order marks and trailing NUL or Ctrl-Z characters
    are dropped. Raises BadInput if the file is too large, is an archive, or has another encoding.
    """
    data = read_bytes(path, name)
    if data.startswith(ARCHIVE_SIGNATURES):
        raise BadInput(f"{name} is a workbook or an archive, not text", ADVICE)
    try:
        content, guessed = _decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{name}, line {line}: the text is not UTF-8, and its encoding is ambiguous"
        raise BadInput(problem, ADVICE) from error
    content = content.replace("\ufeff", "").rstrip("\0\x1a")
    return Text(re.sub(r"\r+\n?", "\n", content), guessed)


def read_bytes(path: Path, name: str) -> bytes:
    """Return a file's bytes, unpacked if it is gzipped. Raises BadInput if they are too many."""
    data = limits.read_file(path, limits.TABLE_BYTES, name)
    if not data.startswith(GZIP_SIGNATURE):
        return data
    try:
        with gzip.open(io.BytesIO(data)) as packed:
            size = packed.seek(limits.TABLE_BYTES + 1)  # counts the bytes without keeping them
        if size > limits.TABLE_BYTES:
            raise BadInput(
                f"{name} unpacks to more than {limits.TABLE_BYTES:,} bytes, which is the limit",
                "Check that it is the right file, or split it.",
            )
        return gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        problem = f"{name} is a damaged or incomplete gzip file: {error}"
        raise BadInput(problem, "Copy or download it again.") from error


def extension(name: str) -> str:
    """Return the extension that gives a file's format: "csv" for a.csv and for A.CSV.gz."""
    return name.lower().removesuffix(".gz").rpartition(".")[2]


def _decode(data: bytes) -> Text:
    """Decode bytes as Unicode, or else as Windows-1252 if they look like Western text."""
    encoding = _detect_encoding(data)
    try:
        return Text(data.decode(encoding), guessed=False)
    except UnicodeDecodeError:
        if encoding != "utf-8" or not _looks_western(data):
            raise
        return Text(data.decode("cp1252"), guessed=True)


def _detect_encoding(data: bytes) -> str:
    """Return the encoding that a byte-order mark or an early NUL byte shows, or else UTF-8."""
    for byte_order_mark, encoding in BYTE_ORDER_MARKS:
        if data.startswith(byte_order_mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"


def _looks_western(data: bytes) -> bool:
    """Return whether bytes that are not valid UTF-8 can safely be read as Windows-1252.

    Western text has isolated accents. Runs of high bytes mean another script, or partial UTF-8.
    """
    return not re.search(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]", data)
