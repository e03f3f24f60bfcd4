"""Reads the text layers of PDF pages, with no cache. `stage` hands out this work."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vdrfreeze import parallel
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.page_text import NO_TEXT, PageText
from vdrfreeze.formats.task import Location
from vdrfreeze.languages import detect
from vdrfreeze.pages import worker
from vdrfreeze.pipeline.render import page_job
from vdrfreeze.pipeline.render.page_job import RenderRequest
from vdrfreeze.pipeline.text import judging, printed
from vdrfreeze.store.home import Store
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine

if TYPE_CHECKING:
    from vdrfreeze.pages.mupdf import Document

PAGES_PER_JOB = 100
LIBRARIES = ("pymupdf", *detect.LIBRARIES)


@dataclass(frozen=True)
class ReadLayers(Job[RenderRequest, PageText]):
    """Reads the text layers of PDF pages that are in reading order."""

    as_printed: bool  # False: the words are left as MuPDF gives them
    is_judged: bool  # a layer that is not the page's text counts as none

    def run(
        self, store: Store, machine: Machine, items: Sequence[RenderRequest]
    ) -> Iterator[PageText]:
        batches = [
            (path, batch)
            for path, requests in page_job.by_file(store, items)
            for batch in parallel.batches(requests, PAGES_PER_JOB)
        ]
        workers = min(machine.threads, len(items) // (2 * PAGES_PER_JOB) + 1)
        for texts in parallel.in_threads(self._read_pages, batches, workers):
            yield from texts
        worker.stop_idle(keep=1)

    def blobs(self, items: Sequence[RenderRequest]) -> Iterable[str]:
        return (request.location.file.sha256 for request in items)

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[RenderRequest],
        outputs: Sequence[PageText],
    ) -> bool:
        return list(self.run(store, machine, items[:1])) == [outputs[0]]

    def _read_pages(self, batch: tuple[Path, list[RenderRequest]]) -> list[PageText]:
        from vdrfreeze.pages.pdf import Pdf

        path, requests = batch
        with Pdf(path, requests[0].location) as pdf:
            return [pdf.on_page(one.location.index, partial(self._read, one)) for one in requests]

    def _read(self, request: RenderRequest, document: "Document") -> PageText:
        """Run in the PDF's worker."""
        index = request.location.index
        settings = request.settings
        assert isinstance(settings, RenderSettings)  # as `request_for` made them
        lines = document.lines(index, settings, self.as_printed)
        words = [word for line in lines for word in line]
        is_judged = self.is_judged and words
        if is_judged and (
            judging.is_garbled(words) or judging.hides_a_scan(document, index, settings, words)
        ):
            return NO_TEXT
        return (
            printed.of_lines("layer", lines)
            if self.as_printed
            else PageText.of_words("layer", words)
        )


def request_for(location: Location, render: RenderSettings) -> RenderRequest:
    """Return the request for a PDF page's layer. Of the render settings, only the box matters."""
    return RenderRequest(location, RenderSettings(box=render.box))
