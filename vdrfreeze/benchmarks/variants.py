"""Named changes to a task. Each is scored beside the original, never in its place."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze.benchmarks import cells, names, tables
from vdrfreeze.benchmarks.beir import GRADE, QRELS
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.task import Finding, Findings, Query, Task

CORRECTIONS = tables.Columns({**QRELS, **GRADE}, {"task": ("task",)})
FINDINGS = {
    "removed-duplicates": "queries with an earlier one's text and judgments, left out",
    "corrected-judgments": "judgments that the corrections add, change or remove",
    "emptied-queries": "queries with no judgment after the corrections, left out",
}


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


def corrected(task: Task, corrections: Pin, path: Path, is_only_task: bool) -> Task | None:
    """Apply rows of query-id, corpus-id and score. A score of 0 removes the judgment.

    With several tasks, a `task` column says whose each row is. None means that none was ours.
    """
    rows = tables.read([corrections], lambda _: path, CORRECTIONS).rows
    if not is_only_task and not all(row.cells.get("task") for row in rows):
        problem = f"{corrections.path} does not say which task each correction is for"
        raise BadInput(problem, "Add a task column, or evaluate one task.")
    rows = [row for row in rows if cells.text(row, "task") in (None, task.name)]
    if not rows:
        return None
    findings = Findings(FINDINGS)
    known = {query.id: query for query in task.queries + task.unjudged_queries}
    grades = {name: dict(query.grades) for name, query in known.items()}
    page_ids = {page.id for page in task.pages}.union(*grades.values())
    query_names, page_names = names.Names(known, names.IDS), names.Names(page_ids, names.IDS)
    for row in rows:
        query = query_names.find(cells.identifier(row, "query-id"), row.place)
        page = page_names.find(cells.identifier(row, "corpus-id"), row.place)
        if query is None or page is None:
            unknown = row.cells["query-id" if query is None else "corpus-id"]
            problem = f"{row.place}: {task.name} has no {'page' if query else 'query'} {unknown}"
            raise BadInput(problem, "Use the ids in a result's judgments and pool files.")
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
