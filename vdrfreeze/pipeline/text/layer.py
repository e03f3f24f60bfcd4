"""Reads the text layers of PDF pages, with no cache. `stage` hands out this work."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vdrfreeze import parallel
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.task import Location
from vdrfreeze.pages import worker
from vdrfreeze.pipeline.executor import Job
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.render import page_job
from vdrfreeze.pipeline.render.page_job import RenderRequest
from vdrfreeze.store.home import Store

PAGES_PER_JOB = 100
LIBRARIES = ("pymupdf",)


class ReadLayers(Job[RenderRequest, PageText]):
    """Reads the text layers of PDF pages that are in reading order."""

    def run(
        self, store: Store, machine: Machine, items: Sequence[RenderRequest]
    ) -> Iterator[PageText]:
        batches = [
            (path, batch)
            for path, requests in page_job.by_file(store, items)
            for batch in parallel.batches(requests, PAGES_PER_JOB)
        ]
        workers = min(machine.threads, len(items) // (2 * PAGES_PER_JOB) + 1)
        for texts in parallel.in_threads(_read_pages, batches, workers):
            yield from texts
        worker.stop_idle(keep=1)

    def blobs(self, items: Sequence[RenderRequest]) -> Iterable[str]:
        return (request.location.file.sha256 for request in items)

    def is_complete(self, items: Sequence[RenderRequest], outputs: Sequence[PageText]) -> bool:
        return len(outputs) == len(items)

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[RenderRequest],
        outputs: Sequence[PageText],
    ) -> bool:
        return list(self.run(store, machine, items[:1])) == [outputs[0]]


def request_for(location: Location, render: RenderSettings) -> RenderRequest:
    """Return the request for a PDF page's layer. Of the render settings, only the box matters."""
    return RenderRequest(location, RenderSettings(box=render.box))


def _read_pages(batch: tuple[Path, list[RenderRequest]]) -> list[PageText]:
    from vdrfreeze.pages.pdf import Pdf

    path, requests = batch
    settings = requests[0].settings
    assert isinstance(settings, RenderSettings)  # as `request_for` made them
    with Pdf(path, requests[0].location) as pdf:
        pages = (pdf.words(request.location.index, settings) for request in requests)
        return [PageText.of_words("layer", words) for words in pages]
