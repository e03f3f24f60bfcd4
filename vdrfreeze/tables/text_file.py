"""Text files in the encodings that people save them in."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput

MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
ADVICE = 'Save it as UTF-8 (in Excel: "CSV UTF-8").'


class Text(NamedTuple):
    content: str
    guessed: bool  # it is not Unicode, and was read as Windows-1252


def read(path: Path, name: str) -> Text:
    data = files.read(path, limits.TABLE_BYTES, name)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise BadInput(f"{name} is a workbook or an archive, not text", ADVICE)
    encoding = _encoding(data)
    try:
        try:
            content, guessed = data.decode(encoding), False
        except UnicodeDecodeError:
            if encoding != "utf-8" or not _looks_western(data):
                raise
            content, guessed = data.decode("cp1252"), True
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{name}, line {line}: the text is not UTF-8, and its encoding is ambiguous"
        raise BadInput(problem, ADVICE) from error
    content = content.replace("\ufeff", "").rstrip("\0\x1a")
    return Text(re.sub(r"\r+\n?", "\n", content), guessed)


def _encoding(data: bytes) -> str:
    for mark, encoding in MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"


def _looks_western(data: bytes) -> bool:
    """Western text has single accents. Runs of high bytes mean another script, or some UTF-8."""
    return not re.search(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]", data)
