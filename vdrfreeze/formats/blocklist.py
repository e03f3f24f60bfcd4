"""A blocklist: a benchmark's fingerprints, without its content."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Digest, Record, convert, require_version


class QueryFingerprint(Record, frozen=True):
    id: str
    text: Digest  # of the normalised text
    sketch: Annotated[bytes, msgspec.Meta(min_length=256, max_length=256)]


class PageFingerprint(Record, frozen=True):
    id: str
    document: str | None
    file: str | None  # the file's digest, "#", and the page or frame within it, from 0
    pixels: Digest | None  # None: the benchmark has no image of it
    look: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)] | None  # None: blank too
    evidence_for: list[str]  # queries


class TaskFingerprints(Record, frozen=True):
    name: str
    data: Digest
    queries: list[QueryFingerprint]
    pages: list[PageFingerprint]


class Blocklist(Record, frozen=True, kw_only=True):
    format: Literal["vdrfreeze-blocklist"] = "vdrfreeze-blocklist"
    version: Literal[1] = 1
    tasks: list[TaskFingerprints]


def write(path: Path, tasks: list[TaskFingerprints]) -> None:
    files.refuse_folder(path, "a blocklist", "block.json")
    files.write(path, msgspec.json.encode(Blocklist(tasks=tasks)) + b"\n")


def read(path: Path) -> Blocklist:
    advice = "Make it again with `vdrfreeze leakage blocklist`."
    try:
        document = msgspec.json.decode(
            files.read(path, limits.TABLE_BYTES).removeprefix(b"\xef\xbb\xbf")
        )
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a blocklist: {error}", advice) from error
    require_version(document, 1, path)
    return convert(document, Blocklist, f"{path} is not a valid blocklist", advice)
