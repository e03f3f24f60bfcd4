"""Reads the `beir` layout: a corpus, queries, and qrels that join them.

Ids are compared as strings. A fourth table may give each query the candidates among which alone it
is ranked, as MTEB's `top_ranked` does.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import replace

from vdrfreeze.benchmarks import foreign_ids
from vdrfreeze.benchmarks.layouts import llama_index, page_text, row_images
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.tables import cells, headerless, names, reader
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Location, Page, Query, Task
from vdrfreeze.pages.images import SUFFIXES

PAGE_ID = ("corpus-id", "page-id", "_id", "id", "doc-id", "document-id")
CORPUS = {
    "image": ("image", "image_id", "image_path", "image_filename", "file_name", "path", "file"),
    "document": ("doc-id", "document"),
}
QRELS = {
    "query-id": ("query-id", "qid", "question-id", "topic", "query", "question"),
    "corpus-id": (*PAGE_ID[:2], "doc-id", "document-id", "docno", "did", "pid", "page", "document"),
}
GRADE = {"grade": ("score", "relevance", "grade", "rel", "label", "relevant", "judgment", "rating")}
CANDIDATES = Columns({"query-id": QRELS["query-id"], "corpus-ids": ("corpus-ids",)}, {})
FINDINGS = {
    "unjudged-queries": "queries with no qrels, left out",
    "no-relevant-page": "queries with no grade above 0, which score 0",
    "empty-rows": "judged queries with no text, which still count",
    "qrels-of-other-queries": "qrels of no query in this task, left out",
    "dangling-qrels": "qrels of a page that the corpus lacks, which still count",
    "no-grades": "qrels files with no score column, whose every row has grade 1",
    "repeated-qrels": "repeated qrels, of which the last grade holds",
    "own-candidates": "queries that are ranked only among their own candidates",
    "no-candidates": "queries with no candidate in the corpus, which search all of it",
    "unknown-candidates": "candidates that the corpus lacks, left out",
    "relevant-not-candidate": "relevant pages outside their query's candidates, which still count",
    **row_images.FINDINGS,
}


def columns(role: str, spec: TaskSpec, review: bool) -> Columns:
    """Return the columns to read from the corpus, the queries or the qrels."""
    for_review = cells.review_columns(review)
    part = partial(llama_index.records, role)
    if role == "corpus":
        text = {"review:text": ["text"]} if review else {}
        return Columns(
            {"id": PAGE_ID}, CORPUS | for_review | text, headerless=headerless.texts, part_of=part
        )
    if role == "queries":
        required = {"query": cells.QUERY_TEXT, **cells.filter_columns(spec)}
        optional = {"id": cells.QUERY_ID, **cells.side_columns(spec, review)}
        return Columns(required, optional, headerless=headerless.texts, part_of=part)
    return Columns(QRELS, GRADE | for_review, _nested_qrels, headerless.qrels, part)


def read(
    spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool, revision: int
) -> Task:
    """Read a task in the BEIR layout, keeping the order of its corpus and its queries.

    The corpus is a table, or a folder of images. Queries with no qrels are kept apart as unjudged.
    """
    findings = Ledger(spec, files, path_of, FINDINGS, revision)
    images = row_images.RowImages(findings)
    corpus: dict[str, TableRow] = {}
    if _are_images(files["corpus"]):
        pages = [_loose_page(pin) for pin in files["corpus"]]
    elif not review and not files["images"]:
        pages = _streamed_pages(findings, images)
    else:
        table = findings.read("corpus", columns("corpus", spec, review), page_text.names(spec))
        corpus = _rows_by_id(table.rows)
        pages = _corpus_pages(corpus, images)
    images.name_unused(in_the_pool=(pin.path for pin in files["corpus"]))

    query_rows = _rows_by_id(findings.read("queries", columns("queries", spec, review)).rows)
    findings.require_facets(list(query_rows.values()))
    qrels = findings.read("qrels", columns("qrels", spec, review)).rows
    findings.add("no-grades", *sorted({row.file.path for row in qrels if "grade" not in row.cells}))
    wanted = {query_id for query_id, row in query_rows.items() if findings.keeps(row)}
    judged = _judgments(qrels, set(query_rows), wanted, {page.id for page in pages}, findings)

    queries = []
    unjudged = []
    for number, (query_id, row) in enumerate(query_rows.items()):
        if query_id not in wanted:
            continue
        text = cells.text(row, "query") or ""
        if query_id not in judged:
            findings.add("unjudged-queries", f"query {query_id} ({row.origin})")
            unjudged.append(Query(query_id, text, number, {}, cells.facets(row)))
            continue
        grades = {page: cells.grade(qrel) for page, qrel in judged[query_id].items()}
        best_page = max(grades, key=grades.__getitem__)
        if grades[best_page] <= 0:
            findings.add("no-relevant-page", f"query {query_id} ({row.origin})")
        if not text.strip():
            findings.add("empty-rows", f"query {query_id} ({row.origin})")
        fields = _review_fields(corpus.get(best_page), judged[query_id][best_page], row)
        queries.append(Query(query_id, text, number, grades, cells.facets(row), fields))
    if files["candidates"]:
        listed = _candidates(findings, {page.id for page in pages})
        _report_candidates(queries, listed, findings)
        queries = [replace(query, candidates=listed.get(query.id, [])) for query in queries]
        unjudged = [replace(query, candidates=listed.get(query.id, [])) for query in unjudged]
    return Task(spec, files, pages, queries, findings.summarise(), unjudged_queries=unjudged)


def _candidates(findings: Ledger, pages: set[str]) -> dict[str, list[str]]:
    """Return those of each query's candidates that are among the `pages`, by the query's id."""
    listed: dict[str, list[str]] = {}
    for row in findings.read("candidates", CANDIDATES).rows:
        cell = row.cells["corpus-ids"]
        if not isinstance(cell, list):
            problem = f"{row.origin}: corpus-ids is not a list"
            raise BadInput(problem, "Give the candidates as Parquet or as JSON Lines.")
        known = listed.setdefault(cells.identifier(row, "query-id"), [])
        for page in map(str, cell):
            if page in pages:
                known.append(page)
            else:
                findings.add("unknown-candidates", f"page {page} ({row.origin})")
    return listed


def _report_candidates(
    queries: Sequence[Query], listed: dict[str, list[str]], findings: Findings
) -> None:
    for query in queries:
        candidates = set(listed.get(query.id, ()))
        findings.add("own-candidates" if candidates else "no-candidates", f"query {query.id}")
        for page, grade in query.grades.items():
            if candidates and grade > 0 and page not in candidates:
                findings.add("relevant-not-candidate", f"query {query.id}: page {page}")


def _review_fields(page: TableRow | None, qrel: TableRow, query: TableRow) -> dict[str, Any]:
    """Merge what `sample` shows from a query's best page, its qrel and its own row, which wins."""
    page_fields = cells.review(page) if page else {}
    return page_fields | cells.review(qrel) | cells.review(query)


def _rows_by_id(rows: Sequence[TableRow]) -> dict[str, TableRow]:
    """Key rows by their id, or with no id column by their number. A repeated id is BadInput."""
    found: dict[str, TableRow] = {}
    for number, row in enumerate(rows):
        name = _row_id(row, number)
        if found.setdefault(name, row) is not row:
            raise BadInput(
                f"{row.origin}: the id {name} is already used at {found[name].origin}",
                "Ids must differ. If these files are different splits, read only one of them.",
            )
    return found


def _judgments(
    qrels: Sequence[TableRow],
    queries: set[str],
    wanted: set[str],
    pages: set[str],
    findings: Ledger,
) -> dict[str, dict[str, TableRow]]:
    """Return the qrels of the `wanted` queries, by query id and then by page id.

    A file may also hold the qrels of other `queries`, such as those of every language. Raises
    BadInput if no qrel names one of the `pages`, which means that the files use different ids.
    """
    # People type text files. Parquet is written by programs, and its ids must match exactly.
    forms = names.IDS if qrels and not reader.is_parquet(qrels[0].file) else ()
    query_names = names.Names(queries, forms)
    page_names = names.Names(pages, forms)
    judged: dict[str, dict[str, TableRow]] = defaultdict(dict)
    for row in qrels:
        query = query_names.find(cells.identifier(row, "query-id"), row.origin)
        if query is None or query not in wanted:
            findings.add("qrels-of-other-queries", row.origin)
            continue
        typed = cells.identifier(row, "corpus-id")
        page = page_names.find(typed, row.origin) or typed
        if page not in pages:
            if "hashed-foreign-ids" not in findings.lacked:
                page = foreign_ids.judged_name(page)
            findings.add("dangling-qrels", f"query {query}: page {page} ({row.origin})")
        if page in judged[query]:
            findings.add("repeated-qrels", f"query {query}: page {page} ({row.origin})")
        judged[query][page] = row
    if judged and not any(page in pages for rows in judged.values() for page in rows):
        raise BadInput(
            f"{qrels[0].file.path}: no qrel names a page of the corpus",
            "Check that both use the same ids.",
            [f"a qrel names {qrels[0].cells['corpus-id']}", f"a page is {min(pages, default='')}"],
        )
    return dict(judged)


def _corpus_pages(corpus: dict[str, TableRow], images: row_images.RowImages) -> list[Page]:
    """Return a page for each corpus row, whose image is in the row or is one of `images`.

    With no image column, images are named by the ids, unless none is. A page that has no image
    can be scored only from its text, or from imported vectors or runs.
    """
    are_named_by_id = any(
        "image" in row.cells or images.has(name, row) for name, row in corpus.items()
    )
    return [_page(name, row, images, are_named_by_id) for name, row in corpus.items()]


def _streamed_pages(findings: Ledger, images: row_images.RowImages) -> list[Page]:
    """Return the pages of a corpus that has no `images` beside it, without keeping its rows."""
    wanted = columns("corpus", findings.spec, review=False)
    pages: list[Page] = []

    def take(row: TableRow) -> None:
        pages.append(_page(_row_id(row, len(pages)), row, images, is_named_by_id=False))

    findings.read("corpus", wanted, page_text.names(findings.spec), take)
    if len({page.id for page in pages}) < len(pages):
        _rows_by_id(findings.read("corpus", wanted).rows)  # which raises, and names both rows
    return pages


def _page(name: str, row: TableRow, images: row_images.RowImages, is_named_by_id: bool) -> Page:
    location = images.locate(row, name if is_named_by_id else None)
    document = cells.text(row, "document")
    return Page(name, location, document if document != name else None)


def _row_id(row: TableRow, number: int) -> str:
    return cells.identifier(row, "id") if "id" in row.cells else str(number)


def _are_images(pins: Sequence[Pin]) -> bool:
    return all(pin.path.lower().endswith(SUFFIXES) for pin in pins)


def _loose_page(pin: Pin) -> Page:
    """Return an image file as a page, whose id is its path below the corpus's folder."""
    parts = PurePosixPath(pin.path).parts
    return Page("/".join(parts[1:] or parts), Location("image", pin))


def _nested_qrels(content: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Read JSON of {query: {page: grade}} as records, or return None if it has another form."""
    if not all(isinstance(grades, dict) for grades in content.values()):
        return None
    return [
        {"query-id": query, "corpus-id": page, "score": grade}
        for query, grades in content.items()
        for page, grade in grades.items()
    ]
