"""Writes a training set's copy without some rows. It appears whole, or not at all."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from vdrfreeze import files
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.leakage import tables, training
from vdrfreeze.leakage.training import TrainingSet
from vdrfreeze.workflows.leaks.sources import Found
from vdrfreeze.workflows.workspace import Workspace


def require_free(out: Path, original: Path) -> None:
    if out.resolve().is_relative_to(original.resolve()):
        raise BadInput(f"{out} is, or lies in, the original", "Write the copy somewhere else.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} exists already", "Remove it, or name a new place for the copy.")
    if _is_file(out) and (not original.is_file() or out.suffix.lower() != original.suffix.lower()):
        raise BadInput(f"{original} cannot be copied as {out.name}", "Name a folder for the copy.")


def write(workspace: Workspace, found: Found, removed: set[int], out: Path) -> dict[str, Path]:
    """Return the files written. A lone table may be copied as a file, with its images beside it."""
    data, start = found.data, 0
    draft = files.temporary_in(out.resolve().parent)
    draft.mkdir()
    try:
        with workspace.stage("Copying", sum(data.parts.values()), "row") as advance:
            for part, count in data.parts.items():
                kept = [row not in removed for row in range(start, start + count)]
                start += count
                _copy_part(data, part, kept, draft / (out.name if _is_file(out) else part.path))
                for name in _images_of(data, part, kept):
                    _copy_file(data.referred[name], draft / name)
                advance(count)
        for name, path in found.notices.items():
            _copy_file(path, draft / name)
        names = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
        if not _is_file(out):
            draft.replace(out.resolve())
            return {name: out / name for name in names}
        for name in sorted(names, key=out.name.__eq__):
            if not (out.parent / name).exists():
                files.publish(draft / name, out.parent / name)
        return {name: out.parent / name for name in names}
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_file(out: Path) -> bool:
    return out.suffix.lower() in tables.SUFFIXES


def _copy_part(data: TrainingSet, part: Pin, kept: list[bool], target: Path) -> None:
    if not _stays_within(part.path):
        raise BadInput(f"{part.path} lies outside its data set", "Leave it out with --files.")
    if all(kept):
        _copy_file(data.paths[part], target)
    elif training.is_table(part):
        target.parent.mkdir(parents=True, exist_ok=True)
        tables.copy(data.paths[part], part.path, training.is_known, iter(kept).__next__, target)
    elif any(kept):
        with data.open_pdf(part) as pdf:  # a table may cite its pages by number
            files.write(target, pdf.only(kept, blank_the_rest=data.has_tables))


def _images_of(data: TrainingSet, part: Pin, kept: list[bool]) -> Iterator[str]:
    """A path that leads out of the folder is left as the row has it."""
    if data.referred and training.is_table(part):
        for row, keep in zip(data.rows_of(part, load=False), kept, strict=True):
            yield from filter(_stays_within, row.refers_to if keep else ())


def _stays_within(name: str) -> bool:
    return not Path(name).anchor and os.pardir not in Path(name).parts


def _copy_file(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
