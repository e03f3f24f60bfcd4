"""Describes a source's files as they are known before they are fetched."""

from typing import NamedTuple

from vdrfreeze.formats.base import Pin, Record, Source

# These follow from a listing, so nobody who has only the pinned files can count them again.
FINDINGS = {
    "unused-files": "files in the folder that are not read, and not in the pool",
    "hidden-files": "hidden files and folders, not in the pool",
    "own-outputs": "pictures and reports that vdrfreeze wrote, not in the pool",
}


class Entry(Record, frozen=True):
    """One file of a source, with whatever the source or a pin tells of its size and hash."""

    path: str
    size: int | None = None
    sha256: str | None = None
    git_id: str | None = None  # all that the Hub tells of a file outside LFS
    served_sha256: str | None = None  # of other bytes that the source is known to serve for it


class Listing(Record, frozen=True):
    """All the files of a source, keyed and sorted by path."""

    source: Source  # with its revision resolved, where that can be known
    entries: dict[str, Entry]
    hidden: list[str] = []  # a folder's hidden files and folders, which have no entry
    outputs: list[str] = []  # nor have the files in it that we wrote


class FileRequest(NamedTuple):
    """A file to fetch: where to look for it, and what it is expected to be."""

    source: Source
    entry: Entry

    @classmethod
    def pinned(cls, source: Source, pin: Pin) -> "FileRequest":
        """Return a request that only a file with the pin's hash can satisfy."""
        return cls(source, Entry(pin.path, pin.size, pin.sha256))

    def __str__(self) -> str:
        return f"{self.source}: {self.entry.path}"


def without_network(source: Source) -> str:
    """Say how else to get a source's files."""
    if source.kind == "model":
        return (
            "A model can come from a connected machine: `vdrfreeze pack BENCH --encoder MODEL "
            "--out FILE` there, and `vdrfreeze unpack FILE` here. A folder that holds it runs as "
            "st:DIR."
        )
    return "Data can come in a bundle, or from a copy, with `vdrfreeze fetch BENCH --from DIR`."
