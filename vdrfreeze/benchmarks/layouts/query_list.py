"""Reads a folder of documents whose queries, if it has any, cite no page."""

import re
from pathlib import Path

from vdrfreeze.benchmarks.layouts import documents, pool, question_table
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.tables import cells, text_file
from vdrfreeze.benchmarks.tables.headers import Columns, plain
from vdrfreeze.benchmarks.tables.reader import PathOf, ReadTable, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Query, Task

FINDINGS = {
    **documents.FINDINGS,
    "empty-rows": "rows with no question, left out",
    "unlabelled-queries": "queries with no judgments, which can measure no quality",
}
CITING = ("document", "pages", "evidence")  # the columns in which a question cites its pages
QUERY_NAMES = frozenset(map(plain, cells.QUERY_TEXT))


def is_unlabelled(spec: TaskSpec, questions: list[Pin], path_of: PathOf) -> bool:
    """Say whether these files hold a query, and surely cite no document.

    A column that we do not know may be the documents', under another name. Raises BadInput if a
    file cannot be read.
    """
    ledger = Ledger(spec, {"questions": questions}, path_of, FINDINGS)
    table = _table(ledger)
    if not any(_query_text(row).strip() and ledger.keeps(row) for row in table.rows):
        return False
    if any(row.cells.get(key) for row in table.rows for key in CITING):
        return False
    if any("quotes" in one.found for one in table.headers.values()):
        return False
    return all("document" in one.found or not one.others for one in table.headers.values())


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf) -> Task:
    """Read the pool and any queries. A query with no id takes its number, from 0."""
    ledger = Ledger(spec, {"questions": []} | files, path_of, FINDINGS)
    pages = [page for document in pool.read(ledger).values() for page in document.pages]
    if not pages:
        raise BadInput(f"{spec.source} has no PDF or image", "Put the documents in that folder.")
    queries: dict[str, Query] = {}
    for number, row in enumerate(_table(ledger).rows):
        text = _query_text(row)
        if not text.strip():
            ledger.add("empty-rows", row.origin)
        elif ledger.keeps(row):
            query_id = cells.text(row, "id") or str(number)
            if (
                queries.setdefault(
                    query_id, Query(query_id, text, number, {}, cells.facets(row))
                ).text
                != text
            ):
                problem = f"{row.origin}: the id {query_id} already belongs to another question"
                raise BadInput(problem, "Give each question an id of its own.")
    ledger.add("unlabelled-queries", *(f"query {query_id}" for query_id in queries))
    return Task(spec, files, pages, list(queries.values()), ledger.summarise())


def texts_in(path: Path) -> list[str]:
    """Return the queries in any list or table of them."""
    spec = TaskSpec(path.name, "documents", Source(folder=str(path.parent)))
    ledger = Ledger(spec, {"questions": [Pin(path.name, "", 0)]}, lambda _: path, FINDINGS)
    texts = (" ".join(_query_text(row).split()) for row in _table(ledger).rows)
    return list(dict.fromkeys(filter(None, texts)))


def _query_text(row: TableRow) -> str:
    return cells.text(row, "query") or ""


def _table(ledger: Ledger) -> ReadTable:
    """Read the questions as a table that need cite no document, or else as one query a line."""
    pins = ledger.files["questions"]
    if len(pins) == 1 and text_file.extension(pins[0].path) == "txt" and not ledger.spec.columns:
        (pin,) = pins
        content = text_file.read(ledger.path_of(pin), pin.path, ledger.encoding).content
        lines = [(n, line.strip()) for n, line in enumerate(content.split("\n"), 1) if line.strip()]
        if not any(_is_header(line) for _, line in lines):
            return ReadTable(
                [TableRow(pin, "line", n, {"query": line}) for n, line in lines], [], {}
            )
    usual = question_table.columns(ledger.spec, review=False)
    required = dict(usual.required)
    optional = {**usual.optional, "document": required.pop("document")}
    return ledger.read("questions", Columns(required, optional))


def _is_header(line: str) -> bool:
    """Say whether a line has tabs or names the column of queries, as only a table's would."""
    return "\t" in line or not QUERY_NAMES.isdisjoint(map(plain, re.split("[,;|]", line)))
