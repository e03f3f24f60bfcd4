"""Finds the page that another program cites by its document and its number."""

import re
from collections import defaultdict
from functools import cache
from urllib.parse import unquote, urlsplit

from vdrfreeze.benchmarks.layouts.cited_paths import CitedPaths
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Task

DOCUMENT_COLUMNS = ("document", "file", "file-name", "filename", "source", "path", "doc")
PAGE_COLUMNS = ("pages", "page", "page-number", "page-numbers", "page-no")


class CitedPages:
    """Knows a task's pages by their ids, and by their documents' paths."""

    def __init__(self, task: Task) -> None:
        self._ids = {page.id for page in task.pages}
        self._by_document: dict[str, dict[int, str]] = defaultdict(dict)
        for page in task.pages:
            document, mark, number = page.id.rpartition("#page=")
            if mark and number.isdecimal():
                self._by_document[document][int(number)] = page.id
            else:
                self._by_document[page.id][1] = page.id
        self._paths = CitedPaths({name: name for name in self._by_document})
        self.document = cache(self._document)

    def pages_of(self, document: str) -> dict[int, str]:
        """Return the ids of a document's pages, by their numbers from 1."""
        return self._by_document[document]

    def find(self, cited: str, number: int | None, origin: str) -> str:
        """Return a page's id. One that the pool lacks gets an id in the same form."""
        if number is None and cited in self._ids:
            return cited
        path, mark, anchor = cited.rpartition("#page=")
        if number is None and mark and anchor.isdecimal():
            return self.find(path, int(anchor), origin)
        document = self.document(cited)
        pages = self._by_document[document] if document else {}
        if number is None and len(pages) > 1:
            problem = f"{origin}: {document} has {len(pages):,} pages, and no page is named"
            raise BadInput(problem, "Give each hit's page too.")
        name = document or re.split(r"[/\\]", cited)[-1]
        return pages.get(1 if number is None else number) or (
            name if number is None else f"{name}#page={number}"
        )

    def _document(self, cited: str) -> str | None:
        """Return the document that a path or an address means, if any."""
        if cited in self._by_document:
            return cited
        path = unquote(urlsplit(cited).path) if re.match(r"\w{2,}://[^\[\]]*$", cited) else cited
        return self._paths.find(path)
