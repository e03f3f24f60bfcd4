"""Makes the queries of the `documents` layout, from questions that cite documents and pages.

A query is a question that is not marked unanswerable, and has at least one valid evidence page.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.layouts.question_table import OPTIONAL, Citation
from vdrfreeze.benchmarks.tables import cells
from vdrfreeze.benchmarks.tables.reader import TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Page, Query
from vdrfreeze.progress import counted

FINDINGS = {
    "unanswerable": "unanswerable questions, left out",
    "empty-rows": "rows with no question or no document, left out",
    "looks-counted-from-0": "pages look counted from 0, and are read as from 1: if so, set "
    "first_page = 0 in benchmark.toml or give --first-page 0. Questions that cite page 0",
    "looks-counted-from-1": "pages look counted from 1, and are read as from 0: if so, set "
    "first_page = 1 or give --first-page 1. Questions that cite the page after the last",
    "counted-from-0": "files whose pages are read as counted from 0, by their columns' names",
    "bad-evidence-pages": "questions that cite a page outside their document",
    "no-evidence": "questions with no valid evidence page, left out (see --judge-by)",
    "ungraded-rows": "rows with an empty grade, whose pages are not judged",
    "rows-without-page": "rows with no page, whose question has pages in other rows",
    "judged-by-document": "questions with no page, for which all of their document is relevant",
    "ignored-pages": "questions about a single image, whose page is ignored",
    "no-relevant-page": "queries with no grade above 0, which score 0",
    "repeated-evidence-pages": "questions that cite a page twice, which counts once",
    "repeated-judgments": "rows that judge a question's page again, of which the last holds",
}
WARNINGS = ("looks-counted-from-0", "looks-counted-from-1")


class Judgments:
    """Collects questions row by row. Rows with one id are one question."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._queries: dict[str, Query] = {}
        self._names: dict[str, str] = {}  # by id: the query and its first row, for findings
        self._by_document: set[str] = set()
        self._without_page: list[tuple[str, str]] = []  # each row's query id, and its name
        # By the number of the first page: the rows that fit only the other way of counting,
        self._off_by_one: dict[int, list[str]] = {0: [], 1: []}
        self._at_the_other_end: Counter[int] = Counter()  # and those that fit only this way

    def add(self, citation: Citation, pages: Sequence[Page] | None) -> None:
        """Add a row, which cites the document with these `pages`, or none."""
        number, row, _ = citation
        query_id = cells.text(row, "id") or str(number)
        name = f"query {query_id} ({row.origin})"
        text = cells.text(row, "query")
        if pages is None or text is None or not text.strip():
            self._ledger.add("empty-rows", row.origin)
            return
        cited = self._cited_pages(citation, pages, name)
        if _is_unanswerable(row):
            self._ledger.add("unanswerable", name)
            return
        if cited is None and self._ledger.spec.judge_by == "document":
            self._ledger.add("judged-by-document", name)
            self._by_document.add(query_id)
            cited = list(pages)
        if cited is None:
            self._without_page.append((query_id, name))
        if cited and row.cells.get("grade", 1) is None and self._ledger.corrects("grade-column"):
            self._ledger.add("ungraded-rows", name)
            cited = []
        grades = dict.fromkeys((page.id for page in cited), self._grade(row)) if cited else {}
        if len(grades) < len(cited or ()):
            self._ledger.add("repeated-evidence-pages", name)
        self._names.setdefault(query_id, name)
        self._merge(
            Query(query_id, text, number, grades, cells.facets(row), cells.review(row)), row
        )

    def finish(self) -> tuple[list[Query], list[Query]]:
        """Return the queries that have a judged page, and then the others."""
        add = self._ledger.add
        judged = [self._with_facet(query) for query in self._queries.values() if query.grades]
        unjudged = [query for query in self._queries.values() if not query.grades]
        add("no-evidence", *(self._names[query.id] for query in unjudged))
        add("no-relevant-page", *(self._names[q.id] for q in judged if max(q.grades.values()) <= 0))
        add("rows-without-page", *(row for q, row in self._without_page if self._queries[q].grades))
        for first_page, rows in self._off_by_one.items():
            is_told = first_page == 1 and self._ledger.spec.first_page == 1
            if not is_told and len(rows) > 2 * self._at_the_other_end[first_page]:
                add(f"looks-counted-from-{1 - first_page}", *rows)
        return judged, unjudged

    def _cited_pages(
        self, citation: Citation, pages: Sequence[Page], name: str
    ) -> list[Page] | None:
        """Return the valid pages that a row cites, or None if it cites no page at all."""
        _, row, first = citation
        if pages[0].id == pages[0].document:
            if not _cites_another_page(row, first):
                return list(pages)
            if self._ledger.corrects("single-image-page"):
                self._ledger.add("ignored-pages", name)
                return list(pages)
        if "pages" not in row.cells:
            if len(pages) == 1:
                return list(pages)
            if self._ledger.spec.judge_by == "page":
                raise _no_pages_error(row)
        numbers = cells.page_numbers(row)
        extent = range(first, first + len(pages))
        if outside := [str(number) for number in numbers if number not in extent]:
            has = f"{pages[0].document} has {counted(len(pages), 'page')}"
            self._ledger.add("bad-evidence-pages", f"{name}: page {', '.join(outside[:9])}; {has}")
        telling, reassuring = (0, len(pages)) if first == 1 else (len(pages), 0)
        if telling in numbers:
            self._off_by_one[first].append(name)
        self._at_the_other_end[first] += reassuring in numbers
        return [pages[n - first] for n in numbers if n in extent] if numbers else None

    def _grade(self, row: TableRow) -> int:
        is_graded = row.cells.get("grade", 1) not in (1, "1")
        if is_graded and not self._ledger.corrects("grade-column"):
            return 1
        try:
            return cells.grade(row)
        except BadInput as error:
            advice = f"{error.advice} If the column is not of relevance, give --column grade=."
            raise BadInput(error.problem, advice) from error

    def _merge(self, query: Query, row: TableRow) -> None:
        """Add a row's pages to those of earlier rows with its id. Their texts must not differ."""
        earlier = self._queries.setdefault(query.id, query)
        if earlier is query:
            return
        if earlier.text.split() != query.text.split():
            problem = f"{row.origin}: the id {query.id} already belongs to another question"
            raise BadInput(problem, "Give each question an id of its own, or remove the id column.")
        if earlier.grades.keys() & query.grades.keys():
            self._ledger.add("repeated-judgments", f"query {query.id} ({row.origin})")
        self._queries[query.id] = replace(earlier, grades=earlier.grades | query.grades)

    def _with_facet(self, query: Query) -> Query:
        """Label a query by its evidence: a single page, several, or a whole document."""
        relevant = sum(grade > 0 for grade in query.grades.values())
        label = "cross-page" if relevant > 1 else "single-page"
        facet = {"evidence": ["document" if query.id in self._by_document else label]}
        return replace(query, facets=query.facets | facet)


def _is_unanswerable(row: TableRow) -> bool:
    """Say whether a row says, in any benchmark's way, that its question has no answer."""

    def cell_is(key: str, *values: str) -> bool:
        return str(row.cells.get(key)).strip().lower() in values

    return (
        cell_is("answer", "not answerable", "unanswerable")
        or row.cells.get("answer_format") == "None"
        or cell_is("answerable", "false", "no", "0")
        or cell_is("unanswerable", "true", "yes", "1")
    )


def _cites_another_page(row: TableRow, first_page: int) -> bool:
    """Say whether a row about a single image cites anything but its first page."""
    try:
        return cells.page_numbers(row) not in ([], [first_page])
    except BadInput:
        return True


def _no_pages_error(row: TableRow) -> BadInput:
    return BadInput(
        f"{row.file.path} has no column for: pages",
        "Add one, or name it with --column pages=NAME. If the questions cite whole documents, "
        'give --judge-by document, or set judge_by = "document" in benchmark.toml.',
        [f"expected {' or '.join(OPTIONAL['pages'][:6])}"],
    )
