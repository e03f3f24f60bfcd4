"""Reads a pool's text from the store, a page at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

import msgspec

from vdrfreeze import digests, parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.page_text import HEADER, HEADER_WITH_JOINS, HEADERS, NO_TEXT, PageText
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

    def __init__(self, store: Store, record: TextRecord, findings: Sequence[Finding] = ()) -> None:
        require_stored(store, record.sha256)
        self._store = store
        self._findings = findings  # on a parser's files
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

    def rows_of(self, task: ProtocolTask) -> ProtocolTask:
        """Return the task with a row for each line of this text."""
        if not self.record.has_chunks:
            return task
        pages = task.whole.pages
        numbers = list(accumulate(not text.more for text in self))
        if numbers[:1] != [1] or numbers[-1] != len(pages):
            raise CheckFailed(
                f"the stored text is not of the {len(pages):,} pages of {task.base.name}"
            )
        return task.with_rows(pages[number - 1].id for number in numbers)

    def of_pages(self, task: ProtocolTask, ids: Collection[str]) -> dict[str, PageText]:
        """Return some pages' text by id, with a page's chunks joined."""
        texts: dict[str, PageText] = {}
        for row, page in enumerate(self.rows_of(task).pages):
            if page.id in ids and page.id not in texts:
                texts[page.id] = self[row]
            elif page.id in ids and self.record.has_chunks:
                texts[page.id] = PageText(
                    source=self[row].source, text=f"{texts[page.id].text}\n{self[row].text}"
                )
        return texts

    @cached_property
    def documents(self) -> list[int] | None:
        """For each row, the number of its chunk among the distinct ones, if any spans pages."""
        if self.record.mode != "file":
            return None
        numbers: dict[int | str, int] = {}
        keys = (
            digests.of_bytes(one.text.encode()) if one.span else row for row, one in enumerate(self)
        )
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def searched(self, reporter: Reporter) -> Iterator[str]:
        """Yield each of the `documents` as BM25 indexes it, and show the progress."""
        numbers = iter(self.documents or itertools.count())
        following = 0
        with reporter.stage("Indexing", sum(self.record.pages.values()), "page") as advance:
            for batch in parallel.batches(self, PAGES_PER_STEP):
                for text in batch:
                    if next(numbers) == following:
                        following += 1
                        yield text.searched
                advance(sum(not text.more for text in batch))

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
        return [*findings.summarise(), *self._findings]

    def _lines(self) -> Iterator[bytes]:
        with self._store.blobs.path(self.record.sha256).open("rb") as file:
            if file.read(len(HEADER)) not in HEADERS:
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
