"""Writes a copy of a training set without some rows. It appears whole, or not at all."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from vdrfreeze import files
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.leakage import tables, training
from vdrfreeze.leakage.sources import TrainingSource
from vdrfreeze.leakage.training import TrainingSet
from vdrfreeze.outputs.folder import draft_in, require_new
from vdrfreeze.workspace.workspace import Workspace


def require_destination(out: Path, original: Path) -> None:
    """Raise BadInput unless a copy of `original` can be written at `out`, overwriting nothing."""
    if out.resolve().is_relative_to(original.resolve()):
        raise BadInput(f"{out} is, or lies in, the original", "Write the copy somewhere else.")
    require_new(out, "Remove it, or name a new place for the copy.")
    has_same_format = original.is_file() and _suffix(out) == _suffix(original)
    if _names_a_table(out) and not has_same_format:
        raise BadInput(f"{original} cannot be copied as {out.name}", "Name a folder for the copy.")


def write_copy(
    ws: Workspace, train: TrainingSource, removed: set[int], out: Path
) -> dict[str, Path]:
    """Copy a training set without the rows numbered in `removed`, and return the files by name.

    `out` is a folder. A lone table may be copied as a file instead, with its images beside it.
    """
    with draft_in(out.resolve().parent) as draft:
        _copy_rows(ws, train.data, removed, draft, out.name if _names_a_table(out) else None)
        for name, path in train.notices.items():
            _copy_file(path, draft / name)
        names = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
        if not _names_a_table(out):
            draft.replace(out.resolve())
            return {name: out / name for name in names}
        table_last = sorted(names, key=lambda name: name == out.name)  # so it names nothing absent
        for name in table_last:
            if not (out.parent / name).exists():
                files.publish(draft / name, out.parent / name)
        return {name: out.parent / name for name in names}


def _names_a_table(out: Path) -> bool:
    return _suffix(out) is not None


def _suffix(path: Path) -> str | None:
    """Return the suffix that makes a path a table's, such as ".jsonl.gz", if it has one."""
    return next((suffix for suffix in tables.SUFFIXES if path.name.lower().endswith(suffix)), None)


def _copy_rows(
    ws: Workspace, data: TrainingSet, removed: set[int], folder: Path, new_name: str | None
) -> None:
    """Copy the rows that stay, and their images, into `folder`. `new_name` is a lone table's."""
    first_row = 0
    with ws.stage("Copying", sum(data.parts.values()), "row") as advance:
        for part, count in data.parts.items():
            kept = [row not in removed for row in range(first_row, first_row + count)]
            _copy_part(data, part, kept, folder / (new_name or part.path))
            for name in _kept_images(data, part, kept):
                _copy_file(data.referred[name], folder / name)
            first_row += count
            advance(count)


def _copy_part(data: TrainingSet, part: Pin, kept: list[bool], target: Path) -> None:
    """Copy one file's kept rows. An image or a PDF of which nothing is kept is left out."""
    if not files.stays_within(part.path):
        raise BadInput(f"{part.path} lies outside its data set", "Leave it out with --files.")
    if all(kept):
        _copy_file(data.paths[part], target)
    elif training.is_table(part):
        target.parent.mkdir(parents=True, exist_ok=True)
        tables.copy(data.paths[part], part.path, data.knows, iter(kept).__next__, target)
    elif any(kept):
        with data.open_pdf(part) as pdf:  # a table may cite its pages by number
            files.write(target, pdf.only(kept, blank_the_rest=data.has_tables))


def _kept_images(data: TrainingSet, part: Pin, kept: list[bool]) -> Iterator[str]:
    """Yield the image files that a table's kept rows name, except any outside the set's folder."""
    if data.referred and training.is_table(part):
        for row, keep in zip(data.rows_of(part, load=False), kept, strict=True):
            if keep:
                yield from filter(files.stays_within, row.refers_to)


def _copy_file(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
