"""Reads `judgments.csv`, whose grades add to a task's own, or stand in for them.

A person's grade overrules a model's, and otherwise the last row holds. A row with no grade is not a
judgment. A row with no page drops its question, or gives it a new wording.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import private, text
from vdrfreeze.benchmarks.tables import cells, names, reader
from vdrfreeze.benchmarks.tables.headers import Columns, OtherTable
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.ranking import MODEL, GradeSources
from vdrfreeze.formats.task import Query, Task

NAME = "judgments.csv"
ROLE = "judgments"
DROPPED = "drop"
GRADES = {"full": 2, "partial": 1, "none": 0}  # of evidence
COLUMNS = Columns(
    {
        "query-id": ("query", "query-id", "qid"),
        "page": ("page", "page-id", "corpus-id"),
        "grade": ("grade",),
    },
    {
        "by": ("by",),
        "task": ("task",),
        "query": ("question",),  # its text when it was judged
        "text": ("reworded",),
        "document": ("document",),  # which only a table of questions has
    },
)
FINDINGS = {
    "stale-judgments": "judgments whose page or question is gone or rewritten, left out",
    "disputed-judgments": "pages that people graded differently, whose last grade holds",
    "reworded-queries": "questions that a person has reworded",
    "dropped-queries": "questions that a person has dropped",
    "unjudged-queries": "questions with no judgment, left out",
    "no-relevant-page": "queries with no grade above 0, which score 0",
    **reader.FINDINGS,
}
SUPERSEDED = ("no-evidence", "unjudged-queries", "no-relevant-page", "unlabelled-queries")


class Entered(NamedTuple):
    """One row that says something about a task's query."""

    query: str
    page: str | None  # None: the row is about the question
    grade: int | None  # None: likewise
    by: str
    wording: str | None  # of a row about the question; None: it is dropped
    line: int


def is_one(pin: Pin, path: Path) -> bool:
    """Say whether a table is a file of judgments. One that cannot be read may be."""
    try:
        table = reader.read([pin], lambda _: path, COLUMNS)
    except OtherTable:
        return False
    except (BadInput, OSError):
        return pin.path.lower() == NAME and bool(pin.size or path.stat().st_size)
    return "document" not in table.headers[pin.path].found


def all_queries(task: Task) -> list[Query]:
    """Return a task's queries in their table's order, whether or not they are judged."""
    return sorted(task.queries + task.unjudged_queries, key=lambda query: query.row)


def read(task: Task, pin: Pin, path: Path, findings: Findings | None = None) -> list[Entered]:
    """Return the rows that are about a task, which must be as it was without them."""
    findings = findings or Findings(FINDINGS)
    queries = _Queries(all_queries(task))
    cited = (page for query in task.queries for page in query.grades)
    pages = names.Names({page.id for page in task.pages}.union(cited), names.IDS)
    entered = []
    for row in reader.read([pin], lambda _: path, COLUMNS).report(findings):
        word = (cells.text(row, "grade") or "").lower()
        wording = _cell(row, "text")
        if _cell(row, "task") not in (None, task.spec.name) or not (word or wording):
            continue
        query = queries.find(row)
        by = _cell(row, "by") or ""
        if query and (word == DROPPED or not word):
            entered.append(Entered(query, None, None, by, None if word else wording, row.number))
        elif query and (
            page := pages.find(text.unguarded(cells.identifier(row, "page")), row.origin)
        ):
            grade = GRADES[word] if word in GRADES else cells.grade(row)
            entered.append(Entered(query, page, grade, by, None, row.number))
        else:
            findings.add("stale-judgments", row.origin)
    return entered


def apply(task: Task, entered: Iterable[Entered], findings: Findings | None = None) -> Task:
    """Return the task with these rows' grades and wordings, and with the source of each grade."""
    findings = findings or Findings(FINDINGS)
    by_query = defaultdict(list)
    for row in entered:
        by_query[row.query].append(row)
    queries = []
    judges = set(task.model_judges)
    for query in all_queries(task):
        rows = by_query[query.id]
        edit = next((row for row in reversed(rows) if row.page is None), None)
        if edit:
            findings.add("reworded-queries" if edit.wording else "dropped-queries", _name(query))
        if not edit or edit.wording:
            sources, own_judges = _sources(query, rows, findings)
            judges |= own_judges
            wording = (edit and edit.wording) or query.text
            queries.append(replace(query, text=wording, grades=sources.grades, sources=sources))
    judged = [query for query in queries if query.grades]
    unjudged = [query for query in queries if not query.grades]
    findings.add("unjudged-queries", *map(_name, unjudged))
    findings.add("no-relevant-page", *(_name(q) for q in judged if max(q.grades.values()) <= 0))
    return replace(
        task,
        queries=judged,
        unjudged_queries=unjudged,
        model_judges=sorted(map(private.scrub, judges)),
        findings=[f for f in task.findings if f.kind not in SUPERSEDED] + findings.summarise(),
    )


def added_to(task: Task, pins: Sequence[Pin], path_of: PathOf) -> Task:
    """Apply a task's file of judgments. With none, only a model's own questions need a source."""
    if not pins and not any(map(drafter_of, task.queries)):
        return task
    findings = Findings(FINDINGS)
    entered = [row for pin in pins for row in read(task, pin, path_of(pin), findings)]
    return apply(task, entered, findings)


def drafter_of(query: Query) -> str | None:
    """Return the model that wrote a question, and so chose its pages, if one did."""
    return next((by for by in query.facets.get("drafted_by", ()) if is_model(by)), None)


def is_model(by: str) -> bool:
    """Say whether a judge's name is that of a model."""
    return by.lower().startswith(MODEL)


def _sources(
    query: Query, rows: Sequence[Entered], findings: Findings
) -> tuple[GradeSources, set[str]]:
    """Return who gave which grade, and the models whose grades no person has overruled."""
    own = sorted(query.grades.items())
    drafter = drafter_of(query)
    earlier = query.sources or (GradeSources(by_model=own) if drafter else GradeSources(cited=own))
    by_model, by_people = dict(earlier.by_model), dict(earlier.by_people)
    models = dict.fromkeys(by_model, drafter)
    opinions: dict[str, dict[str, int]] = defaultdict(dict)
    for _, page, grade, by, *_ in rows:
        if page is None or grade is None:
            continue
        if is_model(by):
            by_model[page], models[page] = grade, by
        else:
            by_people[page] = opinions[page][by] = grade
    disputed = (page for page, grades in opinions.items() if len(set(grades.values())) > 1)
    findings.add("disputed-judgments", *(f"{_name(query)}: page {page}" for page in disputed))
    sources = GradeSources(sorted(by_model.items()), sorted(by_people.items()), earlier.cited)
    return sources, set(filter(None, map(models.get, sources.unchecked)))


class _Queries:
    """Finds the query that a row is about."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self._words = {query.id: _words(query.text) for query in queries}
        self._ids = names.Names(self._words, names.IDS)
        self._by_words = {words: query for query, words in reversed(self._words.items())}

    def find(self, row: TableRow) -> str | None:
        """Return its id. Rows move and questions are rewritten, so the text decides, if given."""
        found = self._ids.find(text.unguarded(cells.identifier(row, "query-id")), row.origin)
        words = _words(_cell(row, "query") or "")
        if not words or (found and words == self._words[found]):
            return found
        return self._by_words.get(words)


def _words(question: str) -> tuple[str, ...]:
    """Return what stays of a question when only its case, spacing or final mark is mended."""
    return tuple(question.casefold().rstrip("?？.。 ").split())  # noqa: RUF001


def _cell(row: TableRow, key: str) -> str | None:
    value = cells.text(row, key)
    return value and text.unguarded(value)


def _name(query: Query) -> str:
    return f"query {query.id}"
