"""Adds rows to a CSV file that the user owns, and may have saved from a spreadsheet."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from vdrfreeze import files, text
from vdrfreeze.benchmarks.tables import delimited, text_file
from vdrfreeze.benchmarks.tables.headers import Columns, Spellings, match_columns
from vdrfreeze.errors import BadInput
from vdrfreeze.workspace.store.home import Store

Cells = dict[str, str]  # by column


class OwnSheet:
    """Each change is one atomic write under a lock, and keeps the file's other rows and columns.

    `spellings` has the names that the file may give to our columns.
    """

    def __init__(self, store: Store, path: Path, spellings: Spellings) -> None:
        self.path = path
        self._spellings = spellings
        self._lock = store.lock_for(path)

    @property
    def exists(self) -> bool:
        """Whether the file is there, and is not empty."""
        return self.path.is_file() and self.path.stat().st_size > 0

    def add(self, rows: Sequence[Cells]) -> None:
        """Append rows, and any column that they need."""
        with self._lock:
            header, lines = self._read()
            theirs = match_columns(header, self._spellings)
            for row in rows:
                named = {theirs.get(key, key): text.guarded(cell) for key, cell in row.items()}
                header += [name for name in named if name not in header]
                lines.append([named.get(name, "") for name in header])
            if rows:
                self._write(header, lines)

    def rows(self) -> list[Cells]:
        """Return the rows, under our names for the columns."""
        return self._by_name(*self._read())

    def remove_last(self, is_wanted: Callable[[Cells], bool]) -> Cells | None:
        """Take out the last such row, and return it."""
        with self._lock:
            header, lines = self._read()
            for place, row in reversed(list(enumerate(self._by_name(header, lines)))):
                if is_wanted(row):
                    del lines[place]
                    self._write(header, lines)
                    return row
        return None

    def _by_name(self, header: list[str], lines: list[list[str]]) -> list[Cells]:
        ours = {theirs: key for key, theirs in match_columns(header, self._spellings).items()}
        names = [ours.get(name, name) for name in header]
        return [
            defaultdict(str, zip(names, map(text.unguarded, line), strict=False)) for line in lines
        ]

    def _read(self) -> tuple[list[str], list[list[str]]]:
        if not self.exists:
            return [], []
        content = text_file.read_verbatim(self.path, str(self.path)).content.lstrip("\ufeff")
        start = delimited.find_header(content, str(self.path), Columns(self._spellings, {}).known)
        table = delimited.parse(content, str(self.path), start)
        if table.skipped:
            problem = f"{self.path}, line {table.skipped[0]}, is a title or a repeated header"
            raise BadInput(problem, "Delete that line, so that rows can be added to the file.")
        return list(table.header), [row.cells for row in table.rows]

    def _write(self, header: list[str], lines: list[list[str]]) -> None:
        out = io.StringIO()
        csv.writer(out).writerows(
            [header, *(one + [""] * (len(header) - len(one)) for one in lines)]
        )
        # Excel needs the mark to read other scripts, and scripts are spared it where they can be.
        content = out.getvalue()
        files.write(
            self.path.resolve(), content.encode("ascii" if content.isascii() else "utf-8-sig")
        )
