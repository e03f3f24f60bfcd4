"""Looks inside the tables of a local folder, where their names do not tell what they hold."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vdrfreeze.benchmarks.layouts import beir, column_names, labels, paired, question_table
from vdrfreeze.benchmarks.tables import reader
from vdrfreeze.benchmarks.tables.headers import Columns, OtherTable
from vdrfreeze.benchmarks.tables.reader import Embedded, ReadTable
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec

TABLE_ROLES = ("questions", "rows", "corpus", "queries", "qrels")


def fitting(role: str, spec: TaskSpec, paths: Sequence[str], readable: bool = False) -> list[str]:
    """Return those of a role's files that may be its table, and with `readable` surely are.

    Only a folder's files can be looked at. Any other source's all pass.
    """
    if role not in TABLE_ROLES or not spec.source_of(role).folder:
        return list(paths)

    def fits(path: str) -> bool:
        try:
            _read(role, spec, path)
        except OtherTable:
            return False
        except (BadInput, OSError):
            return not readable
        return True

    return list(filter(fits, paths))


def hold_labels(spec: TaskSpec, files: dict[str, list[str]]) -> bool:
    """Say whether the first of a folder's files of labels, given by role, is one."""
    pins = {role: [Pin(paths[0], "", 0)] for role, paths in files.items()}
    with suppress(BadInput, OSError):
        return bool(labels.questions(spec, pins, lambda pin: Path(str(spec.source), pin.path)))
    return False


def cite_image_files(spec: TaskSpec, rows: Sequence[str]) -> bool:
    """Say whether a folder's paired rows have paths in place of images."""
    with suppress(BadInput, OSError):  # which reading the task will explain
        tables = (_read("rows", spec, path) for path in rows if spec.source_of("rows").folder)
        cells = (row.cells["image"] for table in tables for row in table.rows)
        return any(not isinstance(cell, Embedded) for cell in cells)
    return False


def _read(role: str, spec: TaskSpec, path: str) -> ReadTable:
    file = Path(spec.source_of(role).folder or "", path)
    columns = column_names.apply(spec, role, _columns(role, spec))
    return reader.read(
        [Pin(path, "", 0)], lambda _: file, columns._replace(optional={}), spec.encoding
    )


def _columns(role: str, spec: TaskSpec) -> Columns:
    if role == "questions":
        return question_table.columns(spec, review=False)
    if role == "rows":
        return paired.columns(spec, review=False)
    return beir.columns(role, spec, review=False)
