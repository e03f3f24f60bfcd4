"""Writes one file as numbered parts, so that the old version or the new one is whole at all times.

Several renames cannot be atomic, so a replacement takes three steps:

1. The new parts are written to a hidden folder, with a plan that lists the files they replace.
2. One rename makes that folder PATH.pending. From here on, the new version is the current one.
3. The parts move to their names, the other old files are removed, and last the folder.

If step 3 is interrupted, `pending_parts` says where each part lies and `finish` completes the
step. Nothing is copied or linked, so this needs no more space and also works on FAT.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput, Unavailable

WHOLE = 0  # stands for PATH itself, among the numbers of its parts
PLAN_NAME = "plan.json"
Stamp = tuple[int, int]  # a file's size and modification time


class _Plan(msgspec.Struct):
    """Lists a replacement's files by number, so that a plan can name no other path."""

    new: list[int]
    old: dict[int, Stamp]


def name_of(path: Path, number: int) -> Path:
    """Return the path of a part: PATH.001 and so on, or `path` itself for WHOLE."""
    return path if number == WHOLE else path.with_name(f"{path.name}.{number:03}")


def numbered(path: Path) -> dict[int, Path]:
    """Return everything beside `path` that is named like a part of it, in order of number."""
    pattern = re.compile(rf"{re.escape(path.name)}\.([0-9]{{3,}})")
    found = {}
    for neighbour in path.parent.iterdir() if path.parent.is_dir() else ():
        match = pattern.fullmatch(neighbour.name)
        if match and neighbour == name_of(path, int(match[1])):
            found[int(match[1])] = neighbour
    return dict(sorted(found.items()))


def stamp(path: Path) -> Stamp:
    """Return what shows whether a file has been changed or exchanged since."""
    status = path.lstat()
    return status.st_size, status.st_mtime_ns


def require_replaceable(path: Path, numbers: Iterable[int], old: Mapping[int, Stamp]) -> None:
    """Raise BadInput if one of these parts' names is taken by anything but an unchanged `old`."""
    names = {number: name_of(path, number) for number in numbers}
    taken = [
        str(name)
        for number, name in names.items()
        if os.path.lexists(name) and stamp(name) != old.get(number)
    ]
    if taken:
        raise BadInput(
            f"writing {path} could overwrite files that are not parts of an intact earlier bundle",
            "These files are unchanged. Move or delete them, or choose another name.",
            taken,
        )


def replace(
    path: Path, chunks: Iterable[bytes], part_size: int | None, old: Mapping[int, Stamp]
) -> list[Path]:
    """Write `chunks` to `path`, or to its parts, in place of the `old` files. Return the new paths.

    No file but the `old` ones is ever overwritten or removed.
    """
    staging = files.temporary_in(path.parent)
    staging.mkdir()
    try:
        numbers = _stage(staging, path, chunks, part_size, old)
        names = [name_of(path, number) for number in numbers]
        require_replaceable(path, numbers, old)
        if len(numbers) == 1 and old.keys() <= set(numbers):
            files.publish(staging / names[0].name, names[0])  # one rename does it all
            return names
        for name in names:
            files.publish(staging / name.name, staging / name.name)  # which syncs it to disk
        files.write(staging / PLAN_NAME, msgspec.json.encode(_Plan(numbers, dict(old))))
        staging.rename(_pending_folder(path))
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    finish(path)
    return names


def pending_parts(path: Path) -> list[Path] | None:
    """Return where the new parts lie if a replacement of `path` was interrupted, or else None."""
    plan = _read_plan(path)
    if plan is None:
        return None
    names = [name_of(path, number) for number in plan.new]
    folder = _pending_folder(path)
    return [folder / name.name if (folder / name.name).exists() else name for name in names]


def finish(path: Path) -> None:
    """Move a pending replacement of `path` into place, if there is one."""
    folder = _pending_folder(path)
    plan = _read_plan(path)
    if plan:
        try:
            _carry_out(plan, path)
        except OSError as error:
            raise Unavailable(
                f"cannot finish replacing {path}: {error}",
                f"The new bundle is whole and can be unpacked, but keep {folder} until you have "
                "packed again.",
            ) from error
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
    if os.path.lexists(folder):
        raise BadInput(
            f"{folder} is in the way: writing {path} needs that name for a moment",
            "Move it, or choose another name.",
        )


def _stage(
    folder: Path,
    path: Path,
    chunks: Iterable[bytes],
    part_size: int | None,
    old: Mapping[int, Stamp],
) -> list[int]:
    """Write the files of `path` into `folder` and return their numbers. Stop at a taken name."""
    numbers = [1 if part_size else WHOLE]
    written = 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            if written == part_size:
                numbers.append(numbers[-1] + 1)
                require_replaceable(path, numbers[-1:], old)
                written = 0
            piece = rest[: part_size - written] if part_size else rest
            with name_of(folder / path.name, numbers[-1]).open("ab") as file:
                written += file.write(piece)
            rest = rest[len(piece) :]
    return numbers


def _carry_out(plan: _Plan, path: Path) -> None:
    """Do whatever is left of step 3. An old file that has changed since is someone else's."""
    folder = _pending_folder(path)
    waiting = [number for number in plan.new if name_of(folder / path.name, number).exists()]
    require_replaceable(path, waiting, plan.old)
    for number in waiting:
        files.publish(name_of(folder / path.name, number), name_of(path, number))
    for number in sorted(plan.old.keys() - set(plan.new)):
        surplus = name_of(path, number)
        if surplus.exists() and stamp(surplus) == plan.old[number]:
            surplus.unlink()
    (folder / PLAN_NAME).unlink()


def _pending_folder(path: Path) -> Path:
    return path.parent / f"{path.name}.pending"


def _read_plan(path: Path) -> _Plan | None:
    plan = _pending_folder(path) / PLAN_NAME
    if not plan.is_file():
        return None
    try:
        return msgspec.json.decode(limits.read_file(plan, limits.MANIFEST_BYTES), type=_Plan)
    except msgspec.DecodeError:
        return None
