"""Reads text files, which may be gzipped, in the encodings that people save them in."""

import gzip
import io
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import chardet

from vdrfreeze import limits
from vdrfreeze.errors import BadInput

# Offered every encoding that it knows, chardet misreads short files. So it gets those of Excel.
UTF_8 = ["ascii", "utf-8", "utf-8-sig"]
UNICODE = [*UTF_8, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
CODE_PAGES = [*(f"cp{n}" for n in (874, 932, 949, *range(1250, 1258))), "gb18030", "big5hkscs"]
WESTERN = "utf-or-cp1252"  # as `encoding`: what was assumed before the correction code-pages
# Many lines of plain ASCII would outvote the few that tell code pages apart. The first stays.
TELLING_LINE = re.compile(rb"\A.*\n?|^[\0-\t\v-\x7f]*+[\x80-\xff].*\n?", re.MULTILINE)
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
    guessed: bool = False  # it is not Unicode, and its code page was detected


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

    A file that is not UTF-8 is read in `encoding`, or else in the one that chardet finds.
    Raises BadInput if the file is too large, is an archive, or has another encoding.
    """
    data = read_bytes(path, name)
    if data.startswith(ARCHIVE_SIGNATURES):
        raise BadInput(
            f"{name} is a workbook or an archive, not text",
            "Unpack an archive. Save a workbook as .xlsx or .ods, with that ending, or as CSV.",
        )
    offered = UNICODE + (["cp1252"] if encoding else CODE_PAGES)
    found = chardet.detect(
        data if b"\0" in data else b"".join(TELLING_LINE.findall(data.rstrip(b"\x1a"))),
        max_bytes=len(data) + 1,
        include_encodings=offered,
        compat_names=False,
    )["encoding"]
    if found in UTF_8:
        return Text(_decode_as("utf_8", data, name), "utf_8")
    if encoding and encoding != WESTERN:
        return Text(_decode_as(encoding, data, name), encoding)
    found = found or "utf_8"
    return Text(_decode_as(found, data, name), found, guessed=found in CODE_PAGES)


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
