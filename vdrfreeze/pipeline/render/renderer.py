"""Renders each page once, and gives it a pixel hash.

A PDF page's pixels are cached, because rendering is the costly part. A stored image is
decoded again when it is needed, and never stored twice.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from vdrfreeze import parallel, version
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.task import Task
from vdrfreeze.pages import images
from vdrfreeze.pipeline.render import page_content, page_job, two_forms
from vdrfreeze.pipeline.render.page_job import Rendered, RenderInfo, RenderJob, RenderRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

QUOTED = re.compile(r":? ['\"(].*", re.DOTALL)  # in a warning, it may be a piece of the page's text
FINDINGS = {
    "undecodable-pages": "pages that cannot be rendered or decoded",
    "identical-pages": "pages with an earlier one's pixels, kept in the pool",
    "pages-in-two-forms": "pages that look like one in a file of another type, kept in the pool",
    "stretched-pages": "images whose pixels are not square, stretched under the standard protocol",
    "unused-frames": "images with several frames, of which only the first is a page",
    "render-warnings": "pages rendered with a warning from MuPDF",
}


class PageRenderer:
    """Renders pages through the cache. Each request ends up in `rendered` or in `errors`."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        libraries = version.installed(*version.RENDERERS)
        self._pdf_keys = CacheKeys("draw", libraries)
        self._image_keys = CacheKeys("decode", libraries)
        self.rendered: dict[RenderRequest, RenderInfo] = {}
        self.errors: dict[RenderRequest, BadInput] = {}

    def render_tasks(self, tasks: Sequence[ProtocolTask]) -> list[list[RenderRequest]]:
        """Render each task's pages under its protocol's image rules, and return their requests.

        The rules differ only on transparent or turned images, so protocols share all other pages.
        Raises BadInput if any page cannot be rendered.
        """
        standard = [[RenderRequest.of(page, task.base) for page in task.pages] for task in tasks]
        self.render(request for requests in standard for request in requests)
        self.require_no_errors()
        by_protocol = [
            [
                request._replace(settings=task.protocol.images)
                if self.rendered[request].rules_matter
                else request
                for request in requests
            ]
            for task, requests in zip(tasks, standard, strict=True)
        ]
        self.render(request for requests in by_protocol for request in requests)
        self.require_no_errors()
        return by_protocol

    def render(self, requests: Iterable[RenderRequest]) -> None:
        """Render those of these pages that the cache does not know."""
        keys = self.look_up(requests)
        missing = page_job.in_reading_order(r for r in keys if r not in self.rendered)
        self._run_stage("Rendering", [request for request in missing if request.is_pdf], keys)
        self._run_stage("Decoding", [request for request in missing if not request.is_pdf], keys)

    def look_up(self, requests: Iterable[RenderRequest]) -> dict[RenderRequest, bytes]:
        """Add to `rendered` the pages that the cache knows. Returns the keys that it asked for."""
        keys = {
            r: (self._pdf_keys if r.is_pdf else self._image_keys).key(*r.cache_inputs)
            for r in requests
            if r not in self.rendered
        }
        cached = self._ws.store.cache.get(keys.values(), RenderInfo)
        self.rendered |= {request: cached[key] for request, key in keys.items() if key in cached}
        return keys

    def require_no_errors(self) -> None:
        """Raise one BadInput that names every page which could not be rendered."""
        if distinct := {error.problem: error for error in self.errors.values()}:
            raise BadInput.gather(list(distinct.values()), "pages cannot be read")

    def findings(self, task: Task) -> list[Finding]:
        """Return what rendering showed about a task's pages, which must have been requested."""
        findings = Findings(FINDINGS)
        first_with_pixels: dict[str, str] = {}
        distinct: dict[str, RenderRequest] = {}
        for page in task.pages:
            request = RenderRequest.of(page, task)
            if request in self.errors:
                findings.add("undecodable-pages", f"{page.id}: {self.errors[request].problem}")
                continue
            info = self.rendered[request]
            first = first_with_pixels.setdefault(info.pixels, page.id)
            if first != page.id:
                findings.add("identical-pages", f"{page.id} repeats {first}")
            else:
                distinct[page.id] = request
            if "stretched" in info.traits:
                findings.add("stretched-pages", page.id)
            # A TIFF among documents has a page for each frame, and its reader names the others.
            is_paged = task.spec.layout == "documents" and images.is_tiff(page.document or "")
            if "frames" in info.traits and not is_paged:
                findings.add("unused-frames", page.id)
            if info.warnings:
                findings.add("render-warnings", f"{page.id}: {QUOTED.sub('', info.warnings[0])}")
        for page_id, twin in two_forms.find(self._ws.store, distinct, self.rendered):
            findings.add("pages-in-two-forms", f"{page_id} looks like {twin}")
        return findings.summarise()

    def image_loaders(
        self, requests: Sequence[RenderRequest]
    ) -> Iterator[page_content.ImageLoader]:
        """Yield a call that gives each rendered page's pixels. Give the pages in reading order."""
        return page_content.image_loaders(self._ws.store, requests, self.rendered)

    def for_worker(self, request: RenderRequest) -> RenderInfo:
        """Describe a rendered page, without its blob if that is gone, so that the PDF is sent."""
        info = self.rendered[request]
        is_stored = info.blob and self._ws.store.blobs.path(info.blob).exists()
        return info if is_stored else replace(info, blob=None)

    def _run_stage(
        self, title: str, requests: Sequence[RenderRequest], keys: dict[RenderRequest, bytes]
    ) -> None:
        with self._ws.stage(title, len(requests), "page") as advance:
            outputs = map(self._store_pixels, self._ws.map(RenderJob(), requests))
            pairs = zip(requests, outputs, strict=True)
            for batch in parallel.batches(pairs, page_job.PAGES_PER_JOB):
                done = {r: output for r, output in batch if isinstance(output, RenderInfo)}
                self._ws.store.cache.put({keys[request]: info for request, info in done.items()})
                self.rendered |= done
                self.errors |= {r: output for r, output in batch if isinstance(output, BadInput)}
                advance(len(batch))

    def _store_pixels(self, output: Rendered | BadInput) -> RenderInfo | BadInput:
        if isinstance(output, BadInput):
            return output
        if not output.compressed:
            return output.info
        return replace(output.info, blob=self._ws.store.blobs.put([output.compressed]))
