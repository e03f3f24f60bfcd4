"""Reads the text that a benchmark gives for its pages.

It is read apart from the task, and only for a system that asks for text, so that a visual encoder
never sees it.
"""

from collections.abc import Hashable, Iterator

from vdrfreeze.benchmarks.layouts import beir
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.pages.images import SUFFIXES
from vdrfreeze.tables import cells, reader
from vdrfreeze.tables.reader import Columns, PathOf, Row

# The names that files give to these columns, best first. The first that a row fills is its text.
BODY = ("text", "markdown", "text_description", "page_text", "contents", "content", "body")
COLUMNS = {name: [name] for name in ("title", *BODY)}


def read(task: Task, path_of: PathOf) -> Iterator[tuple[Hashable, str]]:
    """Yield the text of each row that has any, with the `key` of its page."""
    if task.spec.layout == "beir":
        tables = [pin for pin in task.files["corpus"] if not pin.path.lower().endswith(SUFFIXES)]
        for row in reader.read(tables, path_of, Columns({"id": beir.PAGE_ID}, COLUMNS)).rows:
            if text := _text(row):
                yield cells.identifier(row, "id"), text
    elif task.spec.layout == "paired":
        for row in reader.read(task.files["rows"], path_of, Columns({}, COLUMNS)).rows:
            if text := _text(row):
                yield (row.file.sha256, row.number), text


def key(task: Task, page: Page) -> Hashable:
    """Return what `read` knows a page by. Paired rows that share an id each have their own text."""
    if task.spec.layout == "paired" and page.location:
        return page.location.file.sha256, page.location.index
    return page.id


def _text(row: Row) -> str:
    """Return a row's title and body, each on a line of its own, as MTEB joins them."""
    bodies = (_stripped(row, name) for name in BODY)
    return "\n".join(filter(None, [_stripped(row, "title"), next(filter(None, bodies), "")]))


def _stripped(row: Row, name: str) -> str:
    return (cells.text(row, name) or "").strip()
