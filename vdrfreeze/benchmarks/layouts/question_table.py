"""Reads the table of questions of the `documents` layout, as rows that each cite one document."""

from collections.abc import Iterator
from typing import NamedTuple

from vdrfreeze import text
from vdrfreeze.benchmarks.layouts import column_names, nested
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.tables import cells, text_file, workbook
from vdrfreeze.benchmarks.tables.headers import Columns, Header, plain
from vdrfreeze.benchmarks.tables.reader import TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.ranking import MODEL

EVIDENCE = ("evidence", "evidences")  # a list of records, each with a document and a page
DOCUMENT = (
    *("document", "doc_id", "file_name", "file", "doc", "pdf", "document name", "document id"),
    *("doc name", "pdf name", "pdf file", "source file", "documents", "image_filename"),
    *("image", "path", "source", "doc_no", "pdf_path", "doc_path", "file_path", "image_path"),
)
QUOTES = (
    *("reference_contexts", "contexts", "context", "quotes", "quote", "quotation"),
    *("evidence_text", "supporting_text", *EVIDENCE),
)
SHEET_COLUMN = "picture"  # which only a sheet that we wrote for labelling has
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
GRADE = (
    *("relevance", "grade", "rel", "relevant", "judgment", "is relevant"),
    *("relevance score", "relevance grade", "relevance label", "score"),
)
# Who counts pages from 0, by the name of the column of pages, and of documents if that matters.
COUNTED_FROM_0 = {
    ("evidencepagenum", None): "FinanceBench",
    ("pageid", None): "MMDocIR",
    ("referencepage", "docpath"): "Double-Bench",
}


class Citation(NamedTuple):
    """One row, or one piece of a row's nested evidence."""

    number: int  # of its question, from 0
    row: TableRow
    first_page: int


def columns(spec: TaskSpec, review: bool) -> Columns:
    """Return the columns to read from a table of questions."""
    required = {"query": cells.QUERY_TEXT, "document": (*DOCUMENT, *EVIDENCE, *QUOTES)}
    optional = {
        **OPTIONAL,
        "pages": (*OPTIONAL["pages"], "evidence_page_num"),
        "grade": GRADE,
        "evidence": EVIDENCE,
        "quotes": QUOTES,
        "published-id": ("financebench_id",),
        "writer": ("query_by", "synthesizer_name"),  # LlamaIndex's and Ragas's
        "quoted-answer": ("reference",),
    }
    return Columns(
        required | cells.filter_columns(spec), optional | cells.side_columns(spec, review)
    )


def read(ledger: Ledger, review: bool) -> list[Citation]:
    """Return the rows that pass the task's filter, with what is nested in them flattened."""
    spec = ledger.spec
    usual = columns(spec, review)
    table = ledger.read("questions", usual, ["drafting_prompt"])
    spellings = column_names.spellings(column_names.apply(spec, "questions", usual))
    rows_by_file: dict[str, list[TableRow]] = {file: [] for file in table.headers}
    for row in table.rows:
        rows_by_file[row.file.path].append(row)
    for file, rows in rows_by_file.items():
        _drop_lookalike_columns(ledger, file, table.headers[file], rows)
        for row in (
            rows if text_file.extension(file) in ("csv", "tsv", *workbook.EXTENSIONS) else ()
        ):
            _unguard(ledger, row)

    def on_unused(row: TableRow, keys: list[str]) -> None:
        ledger.unused("questions", row.file.path, keys)

    questions = [
        question
        for row in table.rows
        for question in nested.flatten(row, "query", spellings, on_unused)
    ]
    ledger.require_facets(questions)
    citations = []
    conventions = {}
    for number, question in enumerate(questions):
        if not ledger.keeps(question):
            continue
        for row in _cited(question, nested.flatten(question, "evidence", spellings, on_unused)):
            convention = _convention(row, table.headers[row.file.path])
            if spec.first_page is None and convention:
                conventions[row.file.path] = convention
            default = 0 if convention else 1
            first_page = default if spec.first_page is None else spec.first_page
            citations.append(Citation(number, row, first_page))
    ledger.add("counted-from-0", *(f"{file}, as {who}" for file, who in conventions.items()))
    return citations


def _cited(question: TableRow, rows: Iterator[TableRow]) -> Iterator[TableRow]:
    """Yield a question's rows. A list of evidence that stood for its document is not one."""
    for row in rows:
        if row.cells.get("document") is question.cells.get("evidence"):
            row.cells.pop("document", None)
        if "evidence" in question.cells:
            row.cells.setdefault("pages", None)
        if "published-id" in row.cells:
            row.cells["id"] = row.cells["published-id"]
        if "quoted-answer" in row.cells:
            row.cells["answer"] = row.cells["quoted-answer"]
        if model := _model(row.cells.get("writer")):
            row.cells["facet:drafted_by"] = MODEL + model
        yield row


def _model(writer: object) -> str | None:
    """Return the model that wrote a question, as a tool that generates them records it."""
    if isinstance(writer, dict):
        return str(writer.get("model_name") or "unnamed") if writer.get("type") == "ai" else None
    return "ragas" if writer else None


def _drop_lookalike_columns(
    ledger: Ledger, file: str, header: Header, rows: list[TableRow]
) -> None:
    """Take out of a file's rows, and name as unused, columns that only have the name of ours."""
    found = header.found
    has_evidence = "pages" not in found and any(
        nested.is_nested(row.cells.get("evidence")) for row in rows
    )
    has_document = plain(found["document"]) not in map(plain, QUOTES)
    has_quotes = (
        found.keys() & {"quotes", "pages"} == {"quotes"}
        and not has_evidence
        and (ledger.spec.judge_by == "page" or not has_document)
        and ledger.corrects("quoted-evidence")
    )
    if not (has_document or has_evidence or has_quotes):
        advice = "Add one, or name it with --column document=NAME."
        raise BadInput(f"{file} has no column for: document", advice)
    is_chosen = bool(ledger.spec.columns.get("grade")) or SHEET_COLUMN in header.others
    is_used = {
        "document": has_document or has_evidence,
        "quotes": has_quotes,
        "evidence": has_evidence,
        "writer": has_quotes,
        "quoted-answer": has_quotes and "answer" not in found,
        "published-id": has_evidence and "id" not in found,
        "grade": is_chosen or _holds_grades(found.get("grade", ""), rows),
    }
    for key in found.keys() & is_used.keys():
        if not is_used[key]:
            for row in rows:
                del row.cells[key]
    used = {name for key, name in found.items() if is_used.get(key, True)}
    ledger.unused("questions", file, (name for name in found.values() if name not in used))


def _unguard(ledger: Ledger, row: TableRow) -> None:
    """Take off the apostrophes that keep a sheet's cells from being formulas."""
    for key in ("id", "query", "document"):
        cell = row.cells.get(key)
        if (
            isinstance(cell, str)
            and text.unguarded(cell) != cell
            and ledger.corrects("guarded-cells")
        ):
            row.cells[key] = text.unguarded(cell)


def _holds_grades(column: str, rows: list[TableRow]) -> bool:
    """Say whether a column of grades is filled. One named score may be any other score."""
    filled = [row for row in rows if row.cells.get("grade") is not None]
    if plain(column) != "score":
        return bool(filled)
    try:
        return len([cells.grade(row) for row in filled]) == len(rows)
    except BadInput:
        return False


def _convention(row: TableRow, header: Header) -> str | None:
    """Return the benchmark whose columns a row has, if that counts pages from 0."""
    pages = plain(row.cells.get(nested.PAGES_COLUMN) or header.found.get("pages", ""))
    if pages == "pageid" and nested.PAGES_COLUMN not in row.cells:
        return None  # only where it is nested is it MMDocIR's
    document = plain(header.found["document"])
    return COUNTED_FROM_0.get((pages, None)) or COUNTED_FROM_0.get((pages, document))
