"""A lockfile: tasks with the hash of every file that they read, and the counts that followed."""

from pathlib import Path
from typing import Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin, Record, convert, require_version
from vdrfreeze.formats.benchmark import Counts, Group, TaskSpec
from vdrfreeze.formats.findings import Finding

SUFFIX = ".lock.json"


class LockedTask(Record, frozen=True, omit_defaults=True):
    """One task, with the files that it was read from and the counts that they gave."""

    spec: TaskSpec
    files: dict[str, list[Pin]]  # by role, in reading order
    counts: Counts
    leftovers: list[Finding] = []  # the files of its folder that were not read


class Lockfile(Record, frozen=True, kw_only=True):
    """The pinned tasks of one benchmark."""

    format: Literal["vdrfreeze-lockfile"] = "vdrfreeze-lockfile"
    version: Literal[1] = 1
    name: str
    tasks: list[LockedTask]
    groups: list[Group] = []


def read(path: Path) -> Lockfile:
    """Read a lockfile. Raises BadInput if it is damaged, or is from a later release."""
    advice = "Restore it from version control, or delete it and fetch again."
    if not path.exists():
        raise Unavailable(
            f"there is no {path}", "Check the path. `vdrfreeze fetch BENCH` writes it."
        )
    data = limits.read_file(path, limits.LOCKFILE_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        document = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a lockfile: {error}", advice) from error
    require_version(document, 1, path)
    return convert(document, Lockfile, f"{path} is not a valid lockfile", advice)
