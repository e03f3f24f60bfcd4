"""The `beir` layout: a corpus, queries, and qrels that join them. Ids are compared as strings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Location, Page, Query, Task
from vdrfreeze.pages.images import SUFFIXES
from vdrfreeze.tables import cells, names, reader
from vdrfreeze.tables.reader import Columns, Embedded, PathOf, Row

PAGE_ID = ("corpus-id", "page-id", "_id", "id", "doc-id", "document-id")
CORPUS = {
    "image": ("image", "image_id", "image_path", "image_filename", "file_name", "path", "file"),
    "document": ("doc-id", "document"),
}
IMAGES = {"name": ("file_name", "image_id", "id"), "image": ("image",)}
QRELS = {
    "query-id": ("query-id", "qid", "question-id", "topic", "query", "question"),
    "corpus-id": (*PAGE_ID[:2], "doc-id", "document-id", "docno", "did", "pid", "page", "document"),
}
GRADE = {"grade": ("score", "relevance", "grade", "rel", "label", "relevant", "judgment", "rating")}
FINDINGS = {
    "unjudged-queries": "queries with no qrels, left out",
    "no-relevant-page": "queries with no grade above 0, which score 0",
    "empty-rows": "judged queries with no text, which still count",
    "qrels-of-other-queries": "qrels of no query in this task, left out",
    "dangling-qrels": "qrels of a page that the corpus lacks, which still count",
    "no-grades": "qrels files with no score column, whose every row has grade 1",
    "repeated-qrels": "repeated qrels, of which the last grade holds",
    "guessed-encoding": "files that are not Unicode, read as Windows-1252",
}


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    findings = Findings(FINDINGS)

    def rows_of(pins: Sequence[Pin], columns: Columns) -> list[Row]:
        table = reader.read(pins, path_of, columns)
        findings.add("guessed-encoding", *table.guessed_encoding)
        return table.rows

    answers = cells.review_columns(review)
    if _are_images(files["corpus"]):
        corpus: dict[str, Row] = {}
        pages = [_loose_page(pin) for pin in files["corpus"]]
    else:
        preview = answers | ({"review:text": ["text"]} if review else {})
        corpus = _by_id(rows_of(files["corpus"], Columns({"id": PAGE_ID}, {**CORPUS, **preview})))
        pages = _pages(corpus, _pictures(files.get("images", []), path_of))

    required = {"query": cells.QUERY_TEXT, **cells.filter_columns(spec)}
    optional = {"id": cells.QUERY_ID, **cells.side_columns(spec, review)}
    asked = _by_id(rows_of(files["queries"], Columns(required, optional)))
    qrels = rows_of(files["qrels"], Columns(QRELS, {**GRADE, **answers}, _other_qrels))
    findings.add("no-grades", *sorted({row.file.path for row in qrels if "grade" not in row.cells}))
    wanted = {name for name, row in asked.items() if cells.passes_filter(row, spec)}
    judged = _judgments(qrels, set(asked), wanted, {page.id for page in pages}, findings)

    queries, unjudged = [], []
    for number, (name, row) in enumerate(asked.items()):
        if name not in wanted:
            continue
        text = cells.text(row, "query") or ""
        if name not in judged:
            findings.add("unjudged-queries", f"query {name}")
            unjudged.append(Query(name, text, number, {}, cells.facets(row)))
            continue
        grades = {page: cells.grade(qrel) for page, qrel in judged[name].items()}
        best = max(grades, key=grades.__getitem__)
        if grades[best] <= 0:
            findings.add("no-relevant-page", f"query {name}")
        if not text.strip():
            findings.add("empty-rows", f"query {name}")
        sources = filter(None, (corpus.get(best), judged[name][best], row))
        fields = {key: value for source in sources for key, value in cells.review(source).items()}
        queries.append(Query(name, text, number, grades, cells.facets(row), fields))
    return Task(spec, files, pages, queries, findings.summarise(), unjudged_queries=unjudged)


def _by_id(rows: Sequence[Row]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for number, row in enumerate(rows):
        name = cells.identifier(row, "id") if "id" in row.cells else str(number)
        if found.setdefault(name, row) is not row:
            raise BadInput(
                f"{row.place}: the id {name} is also that of {found[name].place}",
                "Ids must differ. If these files are different splits, read only one of them.",
            )
    return found


def _judgments(
    qrels: Sequence[Row], queries: set[str], wanted: set[str], pages: set[str], findings: Findings
) -> dict[str, dict[str, Row]]:
    """Keep the qrels of this task's queries. A file may hold those of every language."""
    # People type text files. Parquet is written by programs, and its ids must match exactly.
    forms = names.IDS if qrels and not reader.is_parquet(qrels[0].file) else ()
    query_names, page_names = names.Names(queries, forms), names.Names(pages, forms)
    judged: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in qrels:
        query = query_names.find(cells.identifier(row, "query-id"), row.place)
        if query is None or query not in wanted:
            findings.add("qrels-of-other-queries", row.place)
            continue
        typed = cells.identifier(row, "corpus-id")
        page = page_names.find(typed, row.place) or typed
        if page not in pages:
            findings.add("dangling-qrels", f"query {query}: page {page}")
        if page in judged[query]:
            findings.add("repeated-qrels", f"query {query}: page {page}")
        judged[query][page] = row
    if judged and not any(page in pages for rows in judged.values() for page in rows):
        raise BadInput(
            f"{qrels[0].file.path}: no qrel names a page of the corpus",
            "Check that both use the same ids.",
            [f"a qrel names {qrels[0].cells['corpus-id']}", f"a page is {min(pages, default='')}"],
        )
    return dict(judged)


def _pages(corpus: dict[str, Row], pictures: dict[str, Location]) -> list[Page]:
    known = names.Names(pictures, names.FILE_NAMES)
    pages = []
    for name, row in corpus.items():
        location = None
        if isinstance(image := row.cells.get("image"), Embedded):
            location = Location("row", row.file, image.column, row.number)
        elif pictures:
            typed = cells.text(row, "image") or name
            if (picture := known.find(typed, row.place)) is None:
                raise BadInput(f"{row.place}: there is no image {typed}", "Add it to the copy.")
            location = pictures[picture]
        document = cells.text(row, "document")
        pages.append(Page(name, location, document if document != name else None))
    return pages


def _pictures(pins: Sequence[Pin], path_of: PathOf) -> dict[str, Location]:
    """Images that the corpus names: loose files, or the rows of a table of their own."""
    if _are_images(pins):
        return {pin.path: Location("image", pin) for pin in pins}
    pictures: dict[str, Location] = {}
    for row in reader.read(pins, path_of, Columns(IMAGES, {})).rows:
        if isinstance(image := row.cells["image"], Embedded):
            location = Location("row", row.file, image.column, row.number)
            pictures.setdefault(cells.identifier(row, "name"), location)
    return pictures


def _are_images(pins: Sequence[Pin]) -> bool:
    return all(pin.path.lower().endswith(SUFFIXES) for pin in pins)


def _loose_page(pin: Pin) -> Page:
    below = PurePosixPath(pin.path).parts
    return Page("/".join(below[1:] or below), Location("image", pin))


def _other_qrels(content: Any) -> list[dict[str, Any]] | None:
    """Read {query: {page: grade}}, or TREC's lines of "query 0 page grade" with no header."""
    if isinstance(content, dict):
        if not all(isinstance(grades, dict) for grades in content.values()):
            return None
        triples = [(q, page, grade) for q, row in content.items() for page, grade in row.items()]
    else:
        line = re.compile(r"\s*(\S+)\s+(?:Q?0\s+)?(\S+)\s+(-?\d+)\s*")
        matches = [line.fullmatch(text) for text in content.split("\n") if text.strip()]
        if not all(matches):
            return None
        triples = [(match[1], match[2], match[3]) for match in filter(None, matches)]
    return [{"query-id": q, "corpus-id": page, "score": grade} for q, page, grade in triples]
