"""Reads the text that a benchmark gives for its pages.

It is read apart from the task, and only for a system that asks for text, so that a visual encoder
never sees it.
"""

from collections.abc import Hashable, Iterator

from vdrfreeze.benchmarks.layouts import beir, column_names, page_text, paired
from vdrfreeze.benchmarks.layouts.ledger import encoding_of
from vdrfreeze.benchmarks.tables import cells, reader
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.pages.images import SUFFIXES


def read(task: Task, path_of: PathOf) -> Iterator[tuple[Hashable, str]]:
    """Yield the text of each row that has any, with the `key` of its page."""
    spec = task.spec
    body = page_text.body(spec)
    texts = {f"text:{name}": [name] for name in page_text.names(spec)}
    if spec.layout == "beir":
        tables = [pin for pin in task.files["corpus"] if not pin.path.lower().endswith(SUFFIXES)]
        columns = beir.columns("corpus", spec, review=False)._replace(optional=texts)
        columns = column_names.apply(spec, "corpus", columns)
        for row in reader.stream(tables, path_of, columns, encoding_of(spec, task.revision)):
            if text := _text(row, body):
                yield cells.identifier(row, "id"), text
    elif spec.layout == "paired":
        columns = column_names.apply(spec, "rows", Columns({}, paired.NAME | texts))
        for row in reader.stream(
            task.files["rows"], path_of, columns, encoding_of(spec, task.revision)
        ):
            if text := _text(row, body):
                yield (row.file.sha256, row.number), text
                if "images" in task.files:
                    yield cells.text(row, "image_filename"), text


def key(task: Task, page: Page) -> Hashable:
    """Return what `read` knows a page by. Paired rows that share an id each have their own text."""
    if task.spec.layout == "paired" and page.location and page.location.kind == "row":
        return page.location.file.sha256, page.location.index
    return page.id


def _text(row: TableRow, body: tuple[str, ...]) -> str:
    """Return a row's title and body, each on a line of its own, as MTEB joins them."""
    bodies = (_stripped(row, name) for name in body)
    return "\n".join(filter(None, [_stripped(row, "title"), next(filter(None, bodies), "")]))


def _stripped(row: TableRow, name: str) -> str:
    return (cells.text(row, f"text:{name}") or "").strip()
