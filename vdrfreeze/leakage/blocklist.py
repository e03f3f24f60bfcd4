"""A blocklist: a benchmark's fingerprints, without its content."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Digest, Record, convert, require_version
from vdrfreeze.outputs import file


class QueryFingerprint(Record, frozen=True):
    """The hashes by which a test query, or a near-duplicate of it, is recognised."""

    id: str
    text: Digest  # of the normalised text
    sketch: Annotated[bytes, msgspec.Meta(min_length=256, max_length=256)]  # MinHash


class PageFingerprint(Record, frozen=True, rename={"phash": "look"}):
    """The hashes by which a test page, or a near-duplicate of it, is recognised."""

    id: str
    document: str | None
    file: str | None  # the file's digest, "#", and the page or frame within it, from 0
    pixels: Digest | None  # None: the benchmark has no image of it
    # The perceptual hash. None: the page has no image, or is nearly blank.
    phash: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)] | None
    evidence_for: list[str]  # the ids of the queries that it answers


class TaskFingerprints(Record, frozen=True):
    """The fingerprints of one task's queries and pages."""

    name: str
    data: Digest  # the task's data_id
    queries: list[QueryFingerprint]
    pages: list[PageFingerprint]


class BlocklistFile(Record, frozen=True, kw_only=True):
    """The fingerprints of some tasks, against which a training set can be scanned."""

    format: Literal["vdrfreeze-blocklist"] = "vdrfreeze-blocklist"
    version: Literal[1] = 1
    tasks: list[TaskFingerprints]


def require_free(path: Path, force: bool) -> None:
    """Raise BadInput if writing a blocklist there would replace anything but another one."""
    file.require_free(path, "blocklist", _is_blocklist, force)


def write(path: Path, tasks: list[TaskFingerprints]) -> None:
    """Write these tasks' fingerprints as a blocklist."""
    file.write(path, msgspec.json.encode(BlocklistFile(tasks=tasks)) + b"\n")


def _is_blocklist(path: Path) -> bool:
    try:
        read(path)
    except BadInput:
        return False
    return True


def read(path: Path) -> BlocklistFile:
    """Read a blocklist. Raises BadInput if it is damaged, or is from a later release."""
    advice = "Make it again with `vdrfreeze leakage blocklist`."
    data = limits.read_file(path, limits.TABLE_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        document = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a blocklist: {error}", advice) from error
    require_version(document, 1, path)
    return convert(document, BlocklistFile, f"{path} is not a valid blocklist", advice)
