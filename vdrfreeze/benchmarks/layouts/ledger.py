"""Keeps account of a task's tables: each row and column is used, or else is named in a finding.

The layouts read every table through a `Ledger`, and add to it whatever else they leave out.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

from vdrfreeze.benchmarks.layouts import column_names
from vdrfreeze.benchmarks.tables import cells, reader, text_file
from vdrfreeze.benchmarks.tables.headers import Columns, OtherTable, plain
from vdrfreeze.benchmarks.tables.reader import PathOf, ReadTable, TableRow
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.revisions import Correction

FINDINGS = {
    **reader.FINDINGS,
    "filtered-rows": "rows that the setting `where` leaves out",
    "unused-columns": "columns that are not used (see --column and --facet)",
    "absent-facets": "facets that were asked for, and whose column is absent",
}


class Ledger(Findings):
    """Reads one task's tables, and collects its findings. `messages` are its layout's own."""

    def __init__(
        self,
        spec: TaskSpec,
        files: dict[str, list[Pin]],
        path_of: PathOf,
        messages: dict[str, str],
        revision: int = revisions.CURRENT,
    ) -> None:
        super().__init__(messages | FINDINGS)
        self.spec = spec
        self.files = files
        self.path_of = path_of
        self.concerned: dict[Correction, None] = {}  # as in Task, in order and each once
        self.lacked = revisions.lacked_by(revision)
        self.encoding = encoding_of(spec, revision)
        self._unused: set[tuple[str, str]] = set()

    def read(
        self,
        role: str,
        columns: Columns,
        used_later: Collection[str] = (),
        take: Callable[[TableRow], None] | None = None,
    ) -> ReadTable:
        """Read a role's table as `reader.read` does.

        Its other columns are findings, but for those `used_later`.
        """
        columns = column_names.apply(self.spec, role, columns)
        try:
            table = reader.read(self.files[role], self.path_of, columns, self.encoding, take)
        except OtherTable as error:
            advice = f"{error.advice} Or say what yours are called, with --column OURS=YOURS."
            raise OtherTable(error.problem, advice, error.evidence) from error
        table.report(self)
        assumed = (pin for pin in self.files[role] if ("guessed-encoding", pin.path) in table.cases)
        detected = (text_file.read(self.path_of(pin), pin.path).encoding for pin in assumed)
        if self.encoding == text_file.WESTERN and set(detected) - {"cp1252"}:
            self.corrects("code-pages")
        later = set(map(plain, used_later))
        for file, header in table.headers.items():
            self.unused(role, file, (n for n in header.others if plain(n) not in later))
        return table

    def corrects(self, correction: Correction) -> bool:
        """Note that a correction matters for these files, and say whether it is to be made."""
        self.concerned[correction] = None
        return correction not in self.lacked

    def unused(self, role: str, file: str, columns: Iterable[str]) -> None:
        """Name columns as unused. One that several of a role's files have is named once."""
        for column in columns:
            if (role, column) not in self._unused:
                self._unused.add((role, column))
                self.add("unused-columns", f"{column} ({file})")

    def keeps(self, row: TableRow) -> bool:
        """Say whether a row passes the task's `where` filter, and name it if it does not."""
        if cells.passes_filter(row, self.spec):
            return True
        self.add("filtered-rows", row.origin)
        return False

    def require_facets(self, rows: Sequence[TableRow]) -> None:
        """Name each of the task's own facets for which none of its queries' rows has a column."""
        for facet, column in self.spec.facets.items():
            if not any(f"facet:{facet}" in row.cells for row in rows):
                self.add("absent-facets", column)


def encoding_of(spec: TaskSpec, revision: int) -> str | None:
    """Return the encoding of a task's tables that are not Unicode, or None to detect it."""
    is_assumed = "code-pages" in revisions.lacked_by(revision)
    return spec.encoding or (text_file.WESTERN if is_assumed else None)
