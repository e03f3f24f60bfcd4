"""Named changes to a task. Each is scored beside the original, never in its place."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vdrfreeze import text
from vdrfreeze.benchmarks.layouts.beir import GRADE, QRELS
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.scenes import Degradation
from vdrfreeze.formats.task import Query, Task
from vdrfreeze.tables import cells, names, reader

CORRECTIONS = reader.Columns({**QRELS, **GRADE}, {"task": ("task",)})
FINDINGS = {
    "removed-duplicates": "queries with an earlier one's text and judgments, left out",
    "corrected-judgments": "judgments that the corrections add, change or remove",
    "emptied-queries": "queries with no judgment after the corrections, left out",
    "leaked-queries": "queries whose text or evidence is in the training set, left out",
}
FILE_ROLES = {"corrected": "corrections", "judged": "verdicts"}  # by variant


def deduplicated(task: Task) -> Task:
    findings = Findings(FINDINGS)
    kept: dict[object, Query] = {}
    for query in task.queries:
        if kept.setdefault((query.text, frozenset(query.grades.items())), query) is not query:
            findings.add("removed-duplicates", f"query {query.id}")
    return _variant(task, "dedup", list(kept.values()), findings.summarise())


def within_document(task: Task) -> Task:
    if any(page.document is None for page in task.pages):
        raise BadInput(
            f"{task.name} does not say which document each page is from",
            "within-document needs the documents layout, or a corpus with a doc-id column.",
        )
    return replace(_variant(task, "within-document", task.queries, []), within_document=True)


def degraded(task: Task, degradation: Degradation) -> Task:
    settings = msgspec.json.decode(msgspec.json.encode(degradation.conditions))
    change = {"seed": degradation.seed, "conditions": settings}
    return replace(
        task, variant=degradation.name, findings=[], change=change, degradation=degradation
    )


def unleaked(task: Task, audit: str, leaked: Sequence[str]) -> Task:
    findings, gone = Findings(FINDINGS), set(leaked)
    findings.add("leaked-queries", *(f"query {q.id}" for q in task.queries if q.id in gone))
    kept = [query for query in task.queries if query.id not in gone]
    variant = _variant(task, "unleaked", kept, findings.summarise())
    return replace(variant, change={"audit": audit, "queries": list(leaked)})


def rows_for(
    task: Task, pin: Pin, path: Path, columns: reader.Columns, is_only_task: bool
) -> Iterator[tuple[reader.Row, str, str]]:
    """Yield this task's rows, each with its query and page. A `task` column says whose a row is."""
    rows = reader.read([pin], lambda _: path, columns).rows
    if not is_only_task and not all(row.cells.get("task") for row in rows):
        problem = f"{pin.path} does not say which task each row is for"
        raise BadInput(problem, "Add a task column, or evaluate one task.")
    queries = task.queries + task.unjudged_queries
    page_ids = {page.id for page in task.pages}.union(*(query.grades for query in queries))
    known = {
        "query-id": names.Names((query.id for query in queries), names.IDS),
        "corpus-id": names.Names(page_ids, names.IDS),
    }

    def find(row: reader.Row, column: str) -> str:
        typed = cells.identifier(row, column)  # which our own CSV may have guarded with a '
        for form in (typed, typed.removeprefix("'")):
            if (found := known[column].find(form, row.place)) is not None:
                return found
        problem = (
            f"{row.place}: {task.name} has no {'query' if column == 'query-id' else 'page'} {typed}"
        )
        raise BadInput(problem, "Use the ids in a result's judgments and pool files.")

    for row in rows:
        if cells.text(row, "task") in (None, task.name, text.cell(task.name)):
            yield row, find(row, "query-id"), find(row, "corpus-id")


def corrected(task: Task, corrections: Pin, path: Path, is_only_task: bool) -> Task | None:
    """Apply rows of query-id, corpus-id and score. A score of 0 removes the judgment.

    None means that no row was this task's.
    """
    rows = list(rows_for(task, corrections, path, CORRECTIONS, is_only_task))
    if not rows:
        return None
    findings = Findings(FINDINGS)
    known = {query.id: query for query in task.queries + task.unjudged_queries}
    grades = {name: dict(query.grades) for name, query in known.items()}
    for row, query, page in rows:
        grades[query].pop(page, None)
        if grade := cells.grade(row):
            grades[query][page] = grade
        findings.add("corrected-judgments", f"query {query}: page {page}")
    findings.add("emptied-queries", *(f"query {q.id}" for q in task.queries if not grades[q.id]))
    queries = [replace(query, grades=grades[name]) for name, query in known.items() if grades[name]]
    variant = _variant(
        task, "corrected", sorted(queries, key=lambda q: q.row), findings.summarise()
    )
    return replace(variant, files=task.files | {"corrections": [corrections]})


BY_NAME = {"dedup": deduplicated, "within-document": within_document}


def named(name: str) -> Callable[[Task], Task]:
    if name not in BY_NAME:
        raise BadInput(f"there is no variant {name!r}", f"Use {' or '.join(BY_NAME)}.")
    return BY_NAME[name]


def _variant(task: Task, name: str, queries: list[Query], findings: list[Finding]) -> Task:
    return replace(task, variant=name, queries=queries, findings=findings)
