"""Reads a pool's text from the store, a page at a time."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import msgspec

from vdrfreeze import digests, parallel
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.page_text import HEADER, HEADER_WITH_JOINS, NO_TEXT, PageText
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.formats.task import Page
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.store.home import Store

FINDINGS = {"pages-without-text": "pages with no text, which no query can match"}
PAGES_PER_STEP = 256
DECODER = msgspec.json.Decoder(PageText)


class TextRef(NamedTuple):
    """Where one page's text lies in the store. A job carries this in place of the text."""

    digest: str  # of the page's text, with its source and positions
    blob: str
    offset: int

    @classmethod
    def put(cls, store: Store, text: PageText) -> "TextRef":
        """Store one page's text by itself."""
        return cls(text.digest, store.blobs.put([HEADER_WITH_JOINS, text.line()]), len(HEADER))

    def load(self, store: Store) -> PageText:
        """Read the page's text."""
        with store.blobs.path(self.blob).open("rb") as file:
            file.seek(self.offset)
            return _decode(file.readline())


class TaskText:
    """The text of a task's pages, in their order. Iterate over it, or index it by a page's row.

    Raises Unavailable if the store lacks the file that `record` names.
    """

    def __init__(self, store: Store, record: TextRecord) -> None:
        require_stored(store, record.sha256)
        self._store = store
        self.record = record  # for the score's `text`

    def __iter__(self) -> Iterator[PageText]:
        return map(_decode, self._lines())

    def __getitem__(self, row: int) -> PageText:
        return self.refs[row].load(self._store)

    @cached_property
    def refs(self) -> list[TextRef]:
        """Each page's digest, and where its text lies."""
        refs = []
        offset = len(HEADER)
        for line in self._lines():
            refs.append(TextRef(digests.of_bytes(line), self.record.sha256, offset))
            offset += len(line)
        return refs

    def searched(self, reporter: Reporter) -> Iterator[str]:
        """Yield each page's text as BM25 indexes it, and show the progress."""
        with reporter.stage("Indexing", sum(self.record.pages.values()), "page") as advance:
            for batch in parallel.batches((page.searched for page in self), PAGES_PER_STEP):
                yield from batch
                advance(len(batch))

    def sample(self, pages: int) -> Iterator[str]:
        """Yield the bare text of at most so many pages, evenly spread."""
        step = sum(self.record.pages.values()) // pages + 1
        return (_decode(line).text for line in islice(self._lines(), 0, None, step))

    def findings(self, pages: Iterable[Page]) -> list[Finding]:
        """Return the finding that names those of the task's pages that have no text."""
        findings = Findings(FINDINGS)
        if self.record.pages.get("none"):
            texts = zip(pages, self, strict=True)
            findings.add("pages-without-text", *(p.id for p, text in texts if text == NO_TEXT))
        return findings.summarise()

    def _lines(self) -> Iterator[bytes]:
        with self._store.blobs.path(self.record.sha256).open("rb") as file:
            if file.read(len(HEADER)) not in (HEADER, HEADER_WITH_JOINS):
                raise CheckFailed(f"sha256:{self.record.sha256} is not a file of pages' text")
            yield from file


def require_stored(store: Store, digest: str) -> None:
    """Raise Unavailable unless the store holds this file of pages' text."""
    if not store.blobs.holds(digest):
        raise Unavailable(
            f"the store lacks the pages' text (sha256:{digest})",
            "Unpack a bundle that was packed with its data, or run the same eval here.",
        )


def _decode(line: bytes) -> PageText:
    try:
        return DECODER.decode(line)
    except ValueError as error:
        raise CheckFailed(f"a page's stored text is not valid: {error}") from error
