"""Reads text files, which may be gzipped, in the encodings that people save them in."""

import gzip
import io
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from vdrfreeze import limits
from vdrfreeze.errors import BadInput

# Offered every encoding that it knows, charset-normalizer misreads short files.
DETECTED = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
MAX_NOISE = 0.5  # its default of 0.2 refuses a short Western file with several accents
ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip or xlsx, xls
GZIP_SIGNATURE = b"\x1f\x8b"
ADVICE = (
    'Save it as UTF-8 (in Excel: "CSV UTF-8"). For a benchmark\'s own tables, benchmark.toml can '
    'name the encoding instead, as in encoding = "gb18030".'
)


class Text(NamedTuple):
    """A file's decoded content, and how it was decoded."""

    content: str
    encoding: str
    guessed: bool = False  # it is not Unicode, and was taken to be Windows-1252


def read(path: Path, name: str, encoding: str | None = None) -> Text:
    """Read a whole text file as `read_verbatim` does, and drop what editors add to it.

    Every line ending becomes a line feed. Byte-order marks and trailing NUL or Ctrl-Z characters
    are dropped.
    """
    text = read_verbatim(path, name, encoding)
    content = text.content.replace("\ufeff", "").rstrip("\0\x1a")
    return text._replace(content=re.sub(r"\r+\n?", "\n", content))


def read_verbatim(path: Path, name: str, encoding: str | None = None) -> Text:
    """Read a whole text file, and change no character of it. Errors call it `name`.

    A file that is not UTF-8 is read in `encoding`, or else as UTF-16, UTF-32 or Windows-1252.
    Raises BadInput if the file is too large, is an archive, or has another encoding.
    """
    data = read_bytes(path, name)
    if data.startswith(ARCHIVE_SIGNATURES):
        raise BadInput(
            f"{name} is a workbook or an archive, not text",
            "Unpack an archive. Save a workbook as .xlsx or .ods, with that ending, or as CSV.",
        )
    # Valid UTF-8 is never left to a guess, which takes some short files for Windows-1252.
    if b"\0" not in data[:4]:  # ASCII text in UTF-16 is valid UTF-8 too
        with suppress(UnicodeDecodeError):
            return Text(data.decode(), "utf_8")
    if encoding:
        return Text(_decode_as(encoding, data, name), encoding)
    best = charset_normalizer.from_bytes(
        data, cp_isolation=DETECTED, threshold=MAX_NOISE, preemptive_behaviour=False
    ).best()
    if best is None:
        raise BadInput(f"{name} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252", ADVICE)
    return Text(str(best), best.encoding, guessed=best.encoding == "cp1252")


def read_bytes(path: Path, name: str) -> bytes:
    """Return a file's bytes, unpacked if it is gzipped. Raises BadInput if they are too many."""
    with open_bytes(path, name) as file:
        return file.read() if isinstance(file, gzip.GzipFile) else file.read(limits.TABLE_BYTES)


def open_bytes(path: Path, name: str) -> io.BufferedIOBase:
    """Open a file, to be unpacked if it is gzipped. Raises BadInput if damaged or too large."""
    limits.require_at_most(name, path.stat().st_size, limits.TABLE_BYTES, "bytes")
    file = path.open("rb")
    if not file.peek(2).startswith(GZIP_SIGNATURE):
        return file
    with file:
        data = file.read(limits.TABLE_BYTES)
    try:
        with gzip.open(io.BytesIO(data)) as packed:
            size = packed.seek(limits.TABLE_BYTES + 1)  # counts the bytes without keeping them
        if size > limits.TABLE_BYTES:
            raise BadInput(
                f"{name} unpacks to more than {limits.TABLE_BYTES:,} bytes, which is the limit",
                "Check that it is the right file, or split it.",
            )
        return gzip.open(io.BytesIO(data))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        problem = f"{name} is a damaged or incomplete gzip file: {error}"
        raise BadInput(problem, "Copy or download it again.") from error


def extension(name: str) -> str:
    """Return the extension that gives a file's format: "csv" for a.csv and for A.CSV.gz."""
    return name.lower().removesuffix(".gz").rpartition(".")[2]


def _decode_as(encoding: str, data: bytes, name: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError as error:
        advice = 'Give one of Python\'s names for it, such as "gb18030", "shift_jis" or "cp1251".'
        raise BadInput(f"there is no text encoding {encoding!r}", advice) from error
    except UnicodeError as error:
        raise BadInput(f"{name} is not text in {encoding}: {error}", ADVICE) from error
