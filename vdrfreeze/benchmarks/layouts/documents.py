"""The `documents` layout: PDFs or images, and questions that cite their pages.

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
        *(
            "doc name",
            "pdf name",
            "pdf file",
            "source file",
            "documents",
            "image_filename",
            "image",
        ),
        *("path", "source"),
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
    "guessed-encoding": "files that are not Unicode, read as Windows-1252",
}


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    findings = Findings(FINDINGS)
    documents = _documents(files["documents"], path_of, findings)
    table = reader.read(files["questions"], path_of, columns(spec, review))
    findings.add("guessed-encoding", *table.guessed_encoding)
    numbered = [(n, row) for n, row in enumerate(table.rows) if cells.passes_filter(row, spec)]
    cited = _cited_documents([row for _, row in numbered], documents)
    queries: dict[str, Query] = {}
    for (number, row), pages in zip(numbered, cited, strict=True):
        if query := _query(number, row, pages, findings):
            queries[query.id] = _joined(queries.get(query.id), query, row)
    pool = [page for pages in documents.values() for page in pages]
    judged = [_with_hops(query) for query in queries.values() if query.grades]
    unjudged = [query for query in queries.values() if not query.grades]
    findings.add("no-evidence", *(f"query {query.id}" for query in unjudged))
    return Task(spec, files, pool, judged, findings.summarise(), unjudged_queries=unjudged)


def columns(spec: TaskSpec, review: bool) -> Columns:
    required = {**REQUIRED, **cells.filter_columns(spec)}
    return Columns(required, {**OPTIONAL, **cells.side_columns(spec, review)})


def is_unanswerable(row: Row) -> bool:
    def says(key: str, *values: str) -> bool:
        return str(row.cells.get(key)).strip().lower() in values

    return (
        says("answer", "not answerable", "unanswerable")
        or row.cells.get("answer_format") == "None"
        or says("answerable", "false", "no", "0")
        or says("unanswerable", "true", "yes", "1")
    )


def _query(number: int, row: Row, pages: list[Page] | None, findings: Findings) -> Query | None:
    name, text = cells.text(row, "id") or str(number), cells.text(row, "query")
    if pages is None or text is None or not text.strip():
        findings.add("empty-rows", row.place)
        return None
    if "pages" not in row.cells and len(pages) > 1:
        raise BadInput(
            f"{row.file.path} has no column for: pages",
            "Add one. It may be left out only where every document is a single page.",
            [f"expected {' or '.join(OPTIONAL['pages'][:6])}"],
        )
    cited = cells.page_numbers(row)
    valid = [page for page in cited if 1 <= page <= len(pages)]
    if bad := [str(page) for page in cited if not 1 <= page <= len(pages)]:
        extent = f"{pages[0].document} has {counted(len(pages), 'page')}"
        findings.add("bad-evidence-pages", f"query {name}: page {', '.join(bad[:9])}; {extent}")
    if is_unanswerable(row):
        findings.add("unanswerable", f"query {name}")
        return None
    if not cited and ("pages" not in row.cells or pages[0].id == pages[0].document):
        valid = [1]  # an image is its own only page
    if len(set(valid)) < len(valid):
        findings.add("repeated-evidence-pages", f"query {name}")
    grades = {pages[page - 1].id: 1 for page in valid}
    return Query(name, text, number, grades, cells.facets(row), cells.review(row))


def _joined(earlier: Query | None, query: Query, row: Row) -> Query:
    """Several rows with one id give one question's evidence, perhaps in several documents."""
    if earlier is None:
        return query
    if earlier.text != query.text:
        problem = f"{row.place}: the id {query.id} already belongs to another question"
        raise BadInput(problem, "Give each question an id of its own, or remove the id column.")
    return msgspec.structs.replace(earlier, grades=earlier.grades | query.grades)


def _with_hops(query: Query) -> Query:
    spread = {"evidence": ["single-page" if len(query.grades) == 1 else "cross-page"]}
    return msgspec.structs.replace(query, facets=query.facets | spread)


def _cited_documents(
    rows: Sequence[Row], documents: dict[str, list[Page]]
) -> list[list[Page] | None]:
    """Return the pages of each row's document, or name every document that is missing."""
    known = names.Names(documents, names.FILE_NAMES)
    cited = []
    missing: dict[str, str] = {}
    for row in rows:
        typed = (cells.text(row, "document") or "").strip()
        name = known.find(typed, row.place) if typed else None
        if typed and name is None:
            missing.setdefault(typed, f"{typed} ({row.place})")
        cited.append(documents[name] if name else None)
    if missing:
        raise BadInput(
            f"the questions cite {counted(len(missing), 'missing document')}",
            "Add the files, correct their names, or remove the questions.",
            list(missing.values()),
        )
    return cited


def _documents(pins: Sequence[Pin], path_of: PathOf, findings: Findings) -> dict[str, list[Page]]:
    documents: dict[str, list[Page]] = {}
    faults: list[BadInput] = []
    for name, location in _files(pins, path_of):
        if not name.lower().endswith((".pdf", *images.SUFFIXES)):
            findings.add("not-a-document", name)
            continue
        if name in documents:
            problem = f"two documents are named {name}; one is {containers.describe(location)}"
            raise BadInput(problem, "Rename or remove one. A zip beside its contents does this.")
        try:
            documents[name] = _pages(name, location, path_of, findings)
        except BadInput as fault:
            faults.append(fault)
    if faults:
        raise BadInput.gather(faults, "documents cannot be read")
    return dict(sorted(documents.items()))


def _files(pins: Sequence[Pin], path_of: PathOf) -> Iterator[tuple[str, Location]]:
    """Name each file by its path below `documents/`, or below the one folder that a zip holds."""
    for pin in pins:
        if not pin.path.lower().endswith(".zip"):
            name = pin.path.removeprefix("data/documents/")
            name = name[len("documents/") :] if name.lower().startswith("documents/") else name
            yield unicodedata.normalize("NFC", name), Location("image", pin)
            continue
        with containers.open_zip(path_of(pin), pin.path) as archive:
            members = sorted(filter(_is_content, archive.namelist()))
        shared = posixpath.commonpath([posixpath.dirname(m.lstrip("/")) for m in members] or [""])
        for member in members:
            name = member.removeprefix(f"{shared}/")
            yield unicodedata.normalize("NFC", name), Location("image", pin, member)


def _is_content(member: str) -> bool:
    parts = PurePosixPath(member).parts
    return not member.endswith("/") and not any(p.startswith((".", "__MACOSX")) for p in parts)


def _pages(name: str, file: Location, path_of: PathOf, findings: Findings) -> list[Page]:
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
