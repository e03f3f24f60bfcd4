"""Verdicts on pages that the benchmark left unjudged, in EVIE's three grades of evidence."""

from pathlib import Path

from msgspec.structs import replace

from vdrfreeze.benchmarks import variants
from vdrfreeze.benchmarks.layouts.beir import QRELS
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Task
from vdrfreeze.tables import cells, reader
from vdrfreeze.tables.reader import Row

COLUMNS = reader.Columns(
    {**QRELS, "verdict": ("verdict", "evidence", "label")},
    {"task": ("task",), "judge": ("judge", "judged by", "annotator")},
)
FINDINGS = {
    "full": "pages judged full evidence, which count as relevant",
    "partial": "pages judged partial evidence, which are taken out of the query's ranking",
    "none": "pages judged no evidence, which count as irrelevant",
    "no-verdict": "rows with no verdict, which change nothing",
}


def judged(task: Task, pin: Pin, path: Path, is_only_task: bool, judge: str | None) -> Task | None:
    """Full evidence gets the query's best grade. None means that no row was this task's."""
    rows = list(variants.rows_for(task, pin, path, COLUMNS, is_only_task))
    if not rows:
        return None
    findings, judges = Findings(FINDINGS), set()
    given: dict[str, dict[str, str]] = {
        query.id: {} for query in task.queries + task.unjudged_queries
    }
    for row, query, page in rows:
        verdict = _verdict(row)
        findings.add(verdict, f"query {query}: page {page}")
        if verdict == "no-verdict":
            continue
        if given[query].setdefault(page, verdict) != verdict:
            raise BadInput(f"{row.place}: an earlier row judges this page otherwise", "Keep one.")
        if not (name := cells.text(row, "judge") or judge):
            problem = f"{row.place}: it does not say who or what judged"
            raise BadInput(problem, "Fill in the judge column, or give --judge NAME.")
        judges.add(name)
    queries = []
    for one in sorted(task.queries + task.unjudged_queries, key=lambda query: query.row):
        verdicts, best = given[one.id], max([1, *one.grades.values()])
        grades = {p: g for p, g in one.grades.items() if p not in verdicts}
        grades |= {page: best for page, verdict in verdicts.items() if verdict == "full"}
        ignored = sorted(page for page, verdict in verdicts.items() if verdict == "partial")
        queries += [replace(one, grades=grades, ignored=ignored)] if grades else []
    return replace(
        task,
        variant="judged",
        queries=queries,
        findings=findings.summarise(),
        files=task.files | {"verdicts": [pin]},
        change={"judges": sorted(judges), "default_judge": judge},
    )


def _verdict(row: Row) -> str:
    word = reader.plain(cells.text(row, "verdict") or "").removesuffix("evidence")
    verdict = {"": "no-verdict", "no": "none"}.get(word, word)
    if verdict not in FINDINGS:
        problem = f"{row.place}: there is no verdict {row.cells['verdict']!r}"
        raise BadInput(problem, "Write full, partial or none, or leave it empty.")
    return verdict
