"""Reads the `paired` layout: Parquet rows of a page and, on some rows, a query that it answers.

Rows are not pages. The pool is every distinct file name, from all rows. A row without a query is
valid: it adds a candidate page.
"""

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Location, Page, Query, Task
from vdrfreeze.tables import cells, reader
from vdrfreeze.tables.reader import Columns, Embedded, PathOf

REQUIRED = {
    "query": ("query", "question"),
    "image": ("image", "page_image"),
    "image_filename": ("image_filename", "file_name", "image_id", "id"),
}
FINDINGS = {
    "empty-rows": "rows with no query, whose pages stay in the pool",
    "repeated-pages": "rows that repeat a file name, which is one page",
    "none-as-text": 'queries that read "None", which only evie takes as empty',
}


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    """Read a task in the paired layout. A query's id is its row's number across all files, from 0.

    Blank queries and repeated pages are kept apart in the task, since some protocols score them.
    """
    findings = Findings(FINDINGS)
    columns = Columns({**REQUIRED, **cells.filter_columns(spec)}, cells.side_columns(spec, review))
    pages: dict[str, Page] = {}
    repeated: list[Page] = []
    queries: list[Query] = []
    blank: list[Query] = []
    for number, row in enumerate(reader.read(files["rows"], path_of, columns).rows):
        if not cells.passes_filter(row, spec):
            continue
        image = row.cells["image"]
        if not isinstance(image, Embedded):
            problem = f"{row.file.path}: the image column does not hold images"
            raise BadInput(problem, "Store their bytes in it, or use the documents layout.")
        location = Location("row", row.file, image.column, row.number)
        page = Page(cells.identifier(row, "image_filename"), location)
        if pages.setdefault(page.id, page) is not page:
            repeated.append(page)
            findings.add("repeated-pages", page.id)
        text = cells.text(row, "query")
        if text is None or not text.strip():
            findings.add("empty-rows", f"row {number}")
        if text is None:
            continue
        if text.strip().lower() == "none":
            findings.add("none-as-text", f"query {number}")
        query = Query(str(number), text, number, {page.id: 1}, cells.facets(row), cells.review(row))
        if text.strip():
            queries.append(query)
        else:
            blank.append(query)
    return Task(
        spec,
        files,
        list(pages.values()),
        queries,
        findings.summarise(),
        blank_queries=blank,
        repeated_pages=repeated,
    )
