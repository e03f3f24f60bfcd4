"""Reads the `documents` layout: PDFs or images, and questions that cite their pages.

The pool is every page of every file. A query is a question that is not marked unanswerable
and has at least one valid evidence page.
"""

import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import msgspec

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Location, Page, Query, Task
from vdrfreeze.pages import containers, images
from vdrfreeze.progress import counted
from vdrfreeze.tables import cells, names, reader
from vdrfreeze.tables.reader import Columns, PathOf, Row

REQUIRED = {
    "query": cells.QUERY_TEXT,
    "document": (
        *("document", "doc_id", "file_name", "file", "doc", "pdf", "document name", "document id"),
        *("doc name", "pdf name", "pdf file", "source file", "documents", "image_filename"),
        *("image", "path", "source"),
    ),
}
OPTIONAL = {
    "pages": (
        *("pages", "evidence_pages", "reference_page", "page", "page number", "page numbers"),
        *("page no", "page nos", "page num", "page nr", "evidence page", "relevant pages", "slide"),
    ),
    "id": cells.QUERY_ID,
    "answer": ("answer", "reference_answer"),
    "answer_format": ("answer_format",),
    "answerable": ("answerable", "is-answerable"),
    "unanswerable": ("unanswerable",),
}
FINDINGS = {
    "unanswerable": "unanswerable questions, left out",
    "empty-rows": "rows with no question or no document, left out",
    "bad-evidence-pages": "questions that cite a page outside their document",
    "no-evidence": "questions with no valid evidence page, left out",
    "repeated-evidence-pages": "questions that cite a page twice, which counts once",
    "not-a-document": "files that are neither PDFs nor images, not in the pool",
    "repaired-pdfs": "damaged PDFs, read as MuPDF repaired them",
    **reader.FINDINGS,
}


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    """Read a task in the documents layout. The pool is ordered by document name, then by page.

    A question with no id takes its row's number, from 0. Every evidence page has grade 1.
    """
    findings = Findings(FINDINGS)
    documents = _read_documents(files["documents"], path_of, findings)
    table = reader.read(files["questions"], path_of, columns(spec, review), spec.encoding)
    table.report(findings)
    numbered = [
        (number, row) for number, row in enumerate(table.rows) if cells.passes_filter(row, spec)
    ]
    cited = _cited_documents([row for _, row in numbered], documents)
    queries: dict[str, Query] = {}
    for (number, row), pages in zip(numbered, cited, strict=True):
        if query := _read_query(number, row, pages, findings):
            queries[query.id] = _merge_evidence(queries.get(query.id), query, row)
    pool = [page for pages in documents.values() for page in pages]
    judged = [_with_evidence_facet(query) for query in queries.values() if query.grades]
    unjudged = [query for query in queries.values() if not query.grades]
    findings.add("no-evidence", *(f"query {query.id}" for query in unjudged))
    return Task(spec, files, pool, judged, findings.summarise(), unjudged_queries=unjudged)


def columns(spec: TaskSpec, review: bool) -> Columns:
    """Return the columns to read from a table of questions."""
    required = {**REQUIRED, **cells.filter_columns(spec)}
    return Columns(required, {**OPTIONAL, **cells.side_columns(spec, review)})


def is_unanswerable(row: Row) -> bool:
    """Return whether a row says, in any benchmark's way, that its question has no answer."""

    def cell_is(key: str, *values: str) -> bool:
        return str(row.cells.get(key)).strip().lower() in values

    return (
        cell_is("answer", "not answerable", "unanswerable")
        or row.cells.get("answer_format") == "None"
        or cell_is("answerable", "false", "no", "0")
        or cell_is("unanswerable", "true", "yes", "1")
    )


def _read_query(
    number: int, row: Row, pages: list[Page] | None, findings: Findings
) -> Query | None:
    """Return a row's query, or None if the row is empty or its question is unanswerable.

    `pages` are those of the row's document. Cited pages outside it are dropped with a finding, so
    the query may have no grades.
    """
    query_id = cells.text(row, "id") or str(number)
    text = cells.text(row, "query")
    if pages is None or text is None or not text.strip():
        findings.add("empty-rows", row.origin)
        return None
    if "pages" not in row.cells and len(pages) > 1:
        raise BadInput(
            f"{row.file.path} has no column for: pages",
            "Add one. It may be left out only where every document is a single page.",
            [f"expected {' or '.join(OPTIONAL['pages'][:6])}"],
        )
    cited = cells.page_numbers(row)
    valid = [page for page in cited if 1 <= page <= len(pages)]
    outside = [str(page) for page in cited if not 1 <= page <= len(pages)]
    if outside:
        extent = f"{pages[0].document} has {counted(len(pages), 'page')}"
        listed = ", ".join(outside[:9])
        findings.add("bad-evidence-pages", f"query {query_id}: page {listed}; {extent}")
    if is_unanswerable(row):
        findings.add("unanswerable", f"query {query_id}")
        return None
    if not cited and ("pages" not in row.cells or pages[0].id == pages[0].document):
        valid = [1]  # a single image needs no page number, nor does a table with no such column
    if len(set(valid)) < len(valid):
        findings.add("repeated-evidence-pages", f"query {query_id}")
    grades = {pages[page - 1].id: 1 for page in valid}
    return Query(query_id, text, number, grades, cells.facets(row), cells.review(row))


def _merge_evidence(earlier: Query | None, query: Query, row: Row) -> Query:
    """Add a row's evidence pages to those of the earlier rows with the same id, if any.

    This is how one question cites several documents. Raises BadInput if the texts differ.
    """
    if earlier is None:
        return query
    if earlier.text != query.text:
        problem = f"{row.origin}: the id {query.id} already belongs to another question"
        raise BadInput(problem, "Give each question an id of its own, or remove the id column.")
    return msgspec.structs.replace(earlier, grades=earlier.grades | query.grades)


def _with_evidence_facet(query: Query) -> Query:
    """Label a query single-page or cross-page, by how many evidence pages it has."""
    facet = {"evidence": ["single-page" if len(query.grades) == 1 else "cross-page"]}
    return msgspec.structs.replace(query, facets=query.facets | facet)


def _cited_documents(
    rows: Sequence[Row], documents: dict[str, list[Page]]
) -> list[list[Page] | None]:
    """Return the pages of each row's document, or None for a row that names none.

    Raises BadInput, naming every document that is cited and missing.
    """
    known = names.Names(documents, names.FILE_NAMES)
    cited = []
    missing: dict[str, str] = {}
    for row in rows:
        typed = (cells.text(row, "document") or "").strip()
        name = known.find(typed, row.origin) if typed else None
        if typed and name is None:
            missing.setdefault(typed, f"{typed} ({row.origin})")
        cited.append(documents[name] if name else None)
    if missing:
        raise BadInput(
            f"the questions cite {counted(len(missing), 'missing document')}",
            "Add the files, correct their names, or remove the questions.",
            list(missing.values()),
        )
    return cited


def _read_documents(
    pins: Sequence[Pin], path_of: PathOf, findings: Findings
) -> dict[str, list[Page]]:
    """Return each document's pages, keyed and sorted by its name.

    Raises BadInput if two share a name, or else once for all the documents that cannot be read.
    """
    documents: dict[str, list[Page]] = {}
    errors: list[BadInput] = []
    for name, location in _named_files(pins, path_of):
        if not name.lower().endswith((".pdf", *images.SUFFIXES)):
            findings.add("not-a-document", name)
            continue
        if name in documents:
            problem = f"two documents are named {name}; one is {containers.describe(location)}"
            raise BadInput(problem, "Rename or remove one. A zip beside its contents does this.")
        try:
            documents[name] = _document_pages(name, location, path_of, findings)
        except BadInput as error:
            errors.append(error)
    if errors:
        raise BadInput.gather(errors, "documents cannot be read")
    return dict(sorted(documents.items()))


def _named_files(pins: Sequence[Pin], path_of: PathOf) -> Iterator[tuple[str, Location]]:
    """Yield the name and location of each file, and of each member of a zip.

    A name is the path below `documents/`, or below the one folder that a zip holds, in NFC.
    """
    for pin in pins:
        if not pin.path.lower().endswith(".zip"):
            name = pin.path.removeprefix("data/documents/")
            if name.lower().startswith("documents/"):
                name = name[len("documents/") :]
            yield unicodedata.normalize("NFC", name), Location("image", pin)
            continue
        with containers.open_zip(path_of(pin), pin.path) as archive:
            members = sorted(filter(_is_content, archive.namelist()))
        folders = [posixpath.dirname(member.lstrip("/")) for member in members]
        shared = posixpath.commonpath(folders) if folders else ""
        for member in members:
            name = member.removeprefix(f"{shared}/")
            yield unicodedata.normalize("NFC", name), Location("image", pin, member)


def _is_content(member: str) -> bool:
    """Return whether a member of a zip is a file, and neither hidden nor macOS metadata."""
    parts = PurePosixPath(member).parts
    return not member.endswith("/") and not any(
        part.startswith((".", "__MACOSX")) for part in parts
    )


def _document_pages(name: str, file: Location, path_of: PathOf, findings: Findings) -> list[Page]:
    """Return a document's pages, with the ids NAME#page=1 and so on, or NAME for a single image."""
    count = 1
    if name.lower().endswith(".pdf"):
        from vdrfreeze.pages.pdf import Pdf

        file = msgspec.structs.replace(file, kind="pdf")
        with Pdf(path_of(file.file), file) as pdf:
            count = pdf.pages
            if pdf.repaired:
                findings.add("repaired-pdfs", name)
    elif name.lower().endswith((".tif", ".tiff")):
        count = images.count_frames(containers.read_file(path_of(file.file), file), name)
    if file.kind == "image" and count == 1:
        return [Page(name, file, name)]
    return [
        Page(f"{name}#page={index + 1}", msgspec.structs.replace(file, index=index), name)
        for index in range(count)
    ]
