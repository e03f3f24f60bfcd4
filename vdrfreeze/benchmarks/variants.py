"""Makes variants: named changes to a task, each scored beside the original and never instead."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vdrfreeze import text
from vdrfreeze.benchmarks.layouts.beir import GRADE, QRELS
from vdrfreeze.benchmarks.tables import cells, names, reader, workbook
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.scenes import Degradation
from vdrfreeze.formats.task import Query, Task

CORRECTIONS = Columns({**QRELS, **GRADE}, {"task": ("task",)})
FINDINGS = {
    "removed-duplicates": "queries with an earlier one's text and judgments, left out",
    "corrected-judgments": "judgments that the corrections add, change or remove",
    "emptied-queries": "queries with no judgment after the corrections, left out",
    "leaked-queries": "queries whose text or evidence is in the training set, left out",
}
FILE_ROLES = {"corrected": "corrections", "judged": "verdicts"}  # by variant


def deduplicated(task: Task) -> Task:
    """Return the variant without the queries that repeat the text and grades of an earlier one."""
    findings = Findings(FINDINGS)
    kept: dict[object, Query] = {}
    for query in task.queries:
        content = (query.text, frozenset(query.grades.items()))
        if kept.setdefault(content, query) is not query:
            findings.add("removed-duplicates", f"query {query.id}")
    return _variant(task, "dedup", list(kept.values()), findings.summarise())


def within_document(task: Task) -> Task:
    """Return the variant in which a query is ranked only against its own documents' pages.

    Raises BadInput if the task does not say which document each page is from.
    """
    if any(page.document is None for page in task.pages):
        raise BadInput(
            f"{task.name} does not say which document each page is from",
            "within-document needs the documents layout, or a corpus with a doc-id column.",
        )
    return replace(_variant(task, "within-document", task.queries, []), within_document=True)


def degraded(task: Task, degradation: Degradation) -> Task:
    """Return the variant whose pages undergo the degradation when they are rendered."""
    settings = msgspec.json.decode(msgspec.json.encode(degradation.conditions))
    change = {"seed": degradation.seed, "conditions": settings}
    return replace(
        task, variant=degradation.name, findings=[], change=change, degradation=degradation
    )


def unleaked(task: Task, audit: str, leaked: Sequence[str]) -> Task:
    """Return the variant without the `leaked` query ids. It records the audit that found them."""
    findings = Findings(FINDINGS)
    leaked_ids = set(leaked)
    kept = []
    for query in task.queries:
        if query.id in leaked_ids:
            findings.add("leaked-queries", f"query {query.id}")
        else:
            kept.append(query)
    variant = _variant(task, "unleaked", kept, findings.summarise())
    return replace(variant, change={"audit": audit, "queries": list(leaked)})


def rows_for(
    task: Task,
    pin: Pin,
    path: Path,
    columns: Columns,
    is_only_task: bool,
    findings: Findings,
) -> Iterator[tuple[reader.TableRow, str, str]]:
    """Yield this task's rows of a table of judgments, each with its query id and page id.

    What a workbook hides or leaves unread is added to `findings`.
    A `task` column says which task a row is for, and is needed unless `is_only_task`. Raises
    BadInput if it is missing, or if a row names a query or a page that the task does not have.
    """
    table = reader.read([pin], lambda _: path, columns)
    for kind, example in table.cases:
        if kind in workbook.FINDINGS:
            findings.add(kind, example)
    rows = table.rows
    require_task_column(rows, is_only_task)
    queries = task.queries + task.unjudged_queries
    page_ids = {page.id for page in task.pages}.union(*(query.grades for query in queries))
    known_queries = names.Names((query.id for query in queries), names.IDS)
    known_pages = names.Names(page_ids, names.IDS)

    def find(row: reader.TableRow, column: str, known: names.Names, noun: str) -> str:
        typed = cells.identifier(row, column)
        # Our own CSV puts a ' before a cell that a spreadsheet would take for a formula.
        for spelling in (typed, typed.removeprefix("'")):
            found = known.find(spelling, row.origin)
            if found is not None:
                return found
        problem = f"{row.origin}: {task.name} has no {noun} {typed}"
        raise BadInput(problem, "Use the ids in a result's judgments and pool files.")

    for row in rows:
        if cells.text(row, "task") in (None, task.name, text.cell(task.name)):
            query_id = find(row, "query-id", known_queries, "query")
            page_id = find(row, "corpus-id", known_pages, "page")
            yield row, query_id, page_id


def require_task_column(rows: Sequence[reader.TableRow], is_only_task: bool) -> None:
    """Raise BadInput if several tasks are scored, and a row does not name its own."""
    if not is_only_task and not all(row.cells.get("task") for row in rows):
        problem = f"{rows[0].file.path} does not say which task each row is for"
        raise BadInput(problem, "Add a task column, or evaluate one task.")


def corrected(task: Task, corrections: Pin, path: Path, is_only_task: bool) -> Task | None:
    """Return the variant with corrected judgments, or None if no correction is for this task.

    Each row of query-id, corpus-id and score sets a grade, and a score of 0 removes the judgment.
    A query that is left with none is dropped; an unjudged query that gains one is included.
    """
    findings = Findings(FINDINGS | workbook.FINDINGS)
    rows = list(rows_for(task, corrections, path, CORRECTIONS, is_only_task, findings))
    if not rows:
        return None
    by_id = {query.id: query for query in task.queries + task.unjudged_queries}
    grades = {query_id: dict(query.grades) for query_id, query in by_id.items()}
    for row, query_id, page_id in rows:
        grades[query_id].pop(page_id, None)
        if grade := cells.grade(row):
            grades[query_id][page_id] = grade
        findings.add("corrected-judgments", f"query {query_id}: page {page_id}")
    for query in task.queries:
        if not grades[query.id]:
            findings.add("emptied-queries", f"query {query.id}")
    queries = [
        replace(query, grades=grades[query.id]) for query in by_id.values() if grades[query.id]
    ]
    queries.sort(key=lambda query: query.row)
    variant = _variant(task, "corrected", queries, findings.summarise())
    return replace(variant, files=task.files | {"corrections": [corrections]})


BY_NAME = {"dedup": deduplicated, "within-document": within_document}


def named(name: str) -> Callable[[Task], Task]:
    """Return the function that makes the variant of this name. Raises BadInput if there is none."""
    if name not in BY_NAME:
        raise BadInput(f"there is no variant {name!r}", f"Use {' or '.join(BY_NAME)}.")
    return BY_NAME[name]


def _variant(task: Task, name: str, queries: list[Query], findings: list[Finding]) -> Task:
    return replace(task, variant=name, queries=queries, findings=findings)
