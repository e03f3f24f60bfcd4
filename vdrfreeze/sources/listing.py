"""What a source says about its files before they are fetched."""

from typing import NamedTuple

from vdrfreeze.formats.base import Pin, Record, Source


class Entry(Record, frozen=True):
    path: str
    size: int | None = None
    sha256: str | None = None
    git_id: str | None = None  # all that the Hub tells of a file outside LFS


class Listing(Record, frozen=True):
    source: Source  # with its revision resolved, where that can be known
    entries: dict[str, Entry]


class FileRequest(NamedTuple):
    source: Source
    entry: Entry

    @classmethod
    def pinned(cls, source: Source, pin: Pin) -> "FileRequest":
        return cls(source, Entry(pin.path, pin.size, pin.sha256))

    def __str__(self) -> str:
        return f"{self.source}: {self.entry.path}"
