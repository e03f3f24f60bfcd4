"""Applies a judge's verdicts on pages to a task, in EVIE's three grades of evidence."""

import re
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze import private
from vdrfreeze.benchmarks import variants
from vdrfreeze.benchmarks.layouts import judgments_file
from vdrfreeze.benchmarks.layouts.beir import QRELS
from vdrfreeze.benchmarks.tables import cells, reader, workbook
from vdrfreeze.benchmarks.tables.headers import Columns, plain
from vdrfreeze.benchmarks.tables.reader import TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Query, Task

COLUMNS = Columns(
    {**QRELS, "verdict": ("verdict", "evidence", "label")},
    {"task": ("task",), "judge": ("judge", "judged by", "annotator")},
)
FINDINGS = {
    "full": "pages judged full evidence, which count as relevant",
    "partial": "pages judged partial evidence, which are taken out of the query's ranking",
    "none": "pages judged no evidence, which count as irrelevant",
    "no-verdict": "rows with no verdict, which change nothing",
}
# Other words for a verdict. A judge with only two grades says whether the page is relevant.
SYNONYMS = {
    "": "no-verdict",
    **dict.fromkeys(("1", "yes", "true", "relevant"), "full"),
    **dict.fromkeys(("0", "no", "false", "irrelevant", "notrelevant"), "none"),
}


def judged(task: Task, pin: Pin, path: Path, is_only_task: bool, judge: str | None) -> Task | None:
    """Return the variant with a table's verdicts applied, or None if none is for this task.

    `judge` names the judge of rows that name none. Queries that are left with no judgment are
    dropped. Raises BadInput if two rows disagree, or if a verdict has no judge.
    """
    if _has_grades(pin, path):
        return _graded(task, pin, path, is_only_task)
    findings = Findings(FINDINGS | workbook.FINDINGS)
    rows = list(variants.rows_for(task, pin, path, COLUMNS, is_only_task, findings))
    if not rows:
        return None
    judges = set()
    all_queries = sorted(task.queries + task.unjudged_queries, key=lambda query: query.row)
    verdicts: dict[str, dict[str, str]] = {query.id: {} for query in all_queries}
    for row, query_id, page_id in rows:
        verdict = _verdict(row)
        findings.add(verdict, f"query {query_id}: page {page_id}")
        if verdict == "no-verdict":
            continue
        if verdicts[query_id].setdefault(page_id, verdict) != verdict:
            problem = f"{row.origin}: an earlier row has a different verdict on this page"
            raise BadInput(problem, "Keep one of the two rows.")
        row_judge = cells.text(row, "judge") or judge
        if not row_judge:
            problem = f"{row.origin}: the row does not say who or what judged"
            raise BadInput(problem, "Fill in the judge column, or give --judge NAME.")
        judges.add(row_judge)
    if "scrubbed-judges" not in revisions.lacked_by(task.revision):
        judges = set(map(private.scrub, judges))
        judge = judge and private.scrub(judge)
    marked = () if "model-verdicts" in revisions.lacked_by(task.revision) else judges
    regraded = [_apply_verdicts(query, verdicts[query.id]) for query in all_queries]
    queries = [query for query in regraded if query.grades]
    return replace(
        task,
        variant="judged",
        queries=queries,
        findings=findings.summarise(),
        files=task.files | {"verdicts": [pin]},
        change={"judges": sorted(judges), "default_judge": judge},
        model_judges=sorted({*task.model_judges, *filter(judgments_file.is_model, marked)}),
    )


def _has_grades(pin: Pin, path: Path) -> bool:
    """Say whether a table has the columns of judgments.csv, and none of verdicts."""
    verdict = Columns({}, {"verdict": COLUMNS.required["verdict"]})
    headers = reader.read([pin], lambda _: path, verdict).headers
    return not headers[pin.path].found and judgments_file.is_one(pin, path)


def _graded(task: Task, pin: Pin, path: Path, is_only_task: bool) -> Task | None:
    """Return the variant with the grades of a file of judgments, as a folder would have them."""
    variants.require_task_column(
        reader.read([pin], lambda _: path, judgments_file.COLUMNS).rows, is_only_task
    )
    findings = Findings(judgments_file.FINDINGS)
    entered = judgments_file.read(task, pin, path, findings)
    if not entered:
        return None
    graded = judgments_file.apply(replace(task, findings=[]), entered, findings)
    return replace(graded, variant="judged", files=task.files | {"verdicts": [pin]})


def _apply_verdicts(query: Query, verdicts: dict[str, str]) -> Query:
    """Return the query with verdicts, by page id, in place of its judgments of those pages.

    Full evidence gets the query's best grade, and at least 1. Partial evidence is taken out of
    the ranking, and a page with no evidence is left unjudged.
    """
    best_grade = max([1, *query.grades.values()])
    grades = {page: grade for page, grade in query.grades.items() if page not in verdicts}
    grades |= {page: best_grade for page, verdict in verdicts.items() if verdict == "full"}
    ignored = sorted(page for page, verdict in verdicts.items() if verdict == "partial")
    return replace(query, grades=grades, ignored=ignored)


def _verdict(row: TableRow) -> str:
    """Return a row's verdict as a key of FINDINGS, so that "No evidence" becomes "none"."""
    written = (cells.text(row, "verdict") or "").strip()
    if re.fullmatch(
        r"[-+.,]*\d[\d.,]*", written
    ):  # `plain` would take -1 and 0.1 for other numbers
        word = re.sub(r"[.,]0+$", "", written)
    else:
        word = plain(written).removesuffix("evidence")
    verdict = SYNONYMS.get(word, word)
    if verdict not in FINDINGS:
        problem = f"{row.origin}: there is no verdict {row.cells['verdict']!r}"
        raise BadInput(problem, "Write full (or 1), partial or none (or 0), or leave it empty.")
    return verdict
