"""Reads the `paired` layout: rows of a page and, on some rows, a query that it answers.

Rows are not pages. The pool is every distinct file name, from all rows. A row without a query is
valid: it adds a candidate page.
"""

from collections.abc import Sequence

from vdrfreeze.benchmarks.layouts import page_text, row_images
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.tables import cells
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Location, Page, Query, Task

REQUIRED = {"query": ("query", "question"), "image": ("image", "page_image", "image_path")}
NAME = {"image_filename": ("image_filename", "file_name", "image_id", "id")}
FINDINGS = {
    "empty-rows": "rows with no query, whose pages stay in the pool",
    "repeated-pages": "rows that repeat a file name, which is one page",
    "none-as-text": 'queries that read "None", which only evie takes as empty',
    **row_images.FINDINGS,
}
DIGEST_CHARACTERS = 16  # of the id of a page that has no name


def columns(spec: TaskSpec, review: bool) -> Columns:
    """Return the columns to read from paired rows."""
    return Columns(REQUIRED | cells.filter_columns(spec), NAME | cells.side_columns(spec, review))


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    """Read a task in the paired layout. A query's id is its row's number across all files, from 0.

    Blank queries and repeated pages are kept apart in the task, since some protocols score them.
    """
    ledger = Ledger(spec, files, path_of, FINDINGS)
    all_rows = ledger.read("rows", columns(spec, review), page_text.names(spec)).rows
    ledger.require_facets(all_rows)
    rows = {number: row for number, row in enumerate(all_rows) if ledger.keeps(row)}
    pages: dict[str, Page] = {}
    repeated: list[Page] = []
    repeats: list[tuple[str, Location, Location]] = []
    queries: list[Query] = []
    blank: list[Query] = []
    for (number, row), page in zip(rows.items(), _pages(list(rows.values()), ledger), strict=True):
        if (first := pages.setdefault(page.id, page)) is not page:
            repeated.append(page)
            ledger.add("repeated-pages", f"{page.id} ({row.origin})")
            if first.location and page.location:
                repeats.append((f"{page.id} ({row.origin})", first.location, page.location))
        text = cells.text(row, "query")
        if text is None or not text.strip():
            ledger.add("empty-rows", row.origin)
        if text is None:
            continue
        if text.strip().lower() == "none":
            ledger.add("none-as-text", f"query {number} ({row.origin})")
        query = Query(str(number), text, number, {page.id: 1}, cells.facets(row), cells.review(row))
        if text.strip():
            queries.append(query)
        else:
            blank.append(query)
    ledger.add("conflicting-images", *row_images.conflicts(repeats, path_of))
    return Task(
        spec,
        files,
        list(pages.values()),
        queries,
        ledger.summarise(),
        blank_queries=blank,
        repeated_pages=repeated,
    )


def _pages(rows: Sequence[TableRow], ledger: Ledger) -> list[Page]:
    """Return each row's page. With no column of names, its id is its path or its bytes' hash."""
    images = row_images.RowImages(ledger)
    located = [(row, images.locate(row)) for row in rows]
    images.name_unused()
    unnamed = (where for row, where in located if where and "image_filename" not in row.cells)
    hashes = row_images.image_digests(unnamed, ledger.path_of)
    pages = []
    for row, location in located:
        if location is None:
            raise BadInput(
                f"{row.origin}: the image column does not hold images, and no file is at its path",
                "Put the files into the folder, or store their bytes in the column.",
                [f"the path is {row_images.path_in(row) or 'empty'}"[:200]],
            )
        if "image_filename" in row.cells:
            name = cells.identifier(row, "image_filename")
        elif location.kind == "row":
            name = hashes[location][:DIGEST_CHARACTERS]
        else:
            name = location.file.path
        pages.append(Page(name, location))
    return pages
