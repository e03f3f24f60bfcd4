"""Renders each page once, and gives it a pixel hash.

A PDF page's pixels are cached, because rendering is the costly part. A stored image is
decoded again when it is needed, and never stored twice.
"""

import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations

from msgspec.structs import replace

from vdrfreeze import parallel, version
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content import page_job
from vdrfreeze.content.page_job import (
    ImageLoader,
    Rendered,
    RenderInfo,
    RenderJob,
    RenderRequest,
    in_reading_order,
)
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.task import Task
from vdrfreeze.pages import images, likeness
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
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
QUALITY = 50


class PageRenderer:
    """Renders pages through the cache. Each request ends up in `rendered` or in `errors`."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws.for_pages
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
        for page_id, twin in _in_two_forms(self._ws.store, distinct, self.rendered):
            findings.add("pages-in-two-forms", f"{page_id} looks like {twin}")
        return findings.summarise()

    def image_loaders(self, requests: Sequence[RenderRequest]) -> Iterator[page_job.ImageLoader]:
        """Yield a call that gives each rendered page's pixels. Give the pages in reading order."""
        return page_job.image_loaders(self._ws.store, requests, self.rendered)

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


def _in_two_forms(
    store: Store, pages: Mapping[str, RenderRequest], rendered: Mapping[RenderRequest, RenderInfo]
) -> Iterator[tuple[str, str]]:
    """Yield the ids of each two rendered pages that look alike, in files of different types.

    Judgments name one of them, so a system that ranks the other first is marked wrong.
    """
    by_form: dict[str, list[str]] = defaultdict(list)
    for page_id, request in pages.items():
        if request.location.kind != "row":
            name = request.location.inner or request.location.file.path
            by_form[name.rpartition(".")[2].lower()].append(page_id)
    if len(by_form) < 2:
        return
    thumbnails = _thumbnails(store, pages, rendered)

    def are_alike(*ids: str) -> bool:
        requests = [pages[page_id] for page_id in ids]
        one, other = (next(page_job.image_loaders(store, [r], rendered))() for r in requests)
        return likeness.are_alike(one, other)

    for fewer, more in combinations(sorted(by_form.values(), key=len), 2):
        wanted, others = ([thumbnails[page_id] for page_id in ids] for ids in (fewer, more))
        for page_id, nearest in zip(fewer, likeness.candidates(wanted, others), strict=True):
            if twin := next((more[n] for n in nearest if are_alike(page_id, more[n])), None):
                yield page_id, twin


def _thumbnails(
    store: Store, pages: Mapping[str, RenderRequest], rendered: Mapping[RenderRequest, RenderInfo]
) -> dict[str, bytes]:
    """Return each page's thumbnail by its id, through the cache."""
    cache_keys = CacheKeys("page thumbnail", version.installed("pillow"))
    keys = {request: cache_keys.key(rendered[request].pixels) for request in pages.values()}
    known = store.cache.get(keys.values(), bytes)
    missing = page_job.in_reading_order(r for r, key in keys.items() if key not in known)
    loaders = zip(missing, page_job.image_loaders(store, missing, rendered), strict=True)
    made = {keys[request]: likeness.thumbnail(load()) for request, load in loaders}
    store.cache.put(made)
    known |= made
    return {page_id: known[keys[request]] for page_id, request in pages.items()}


def thumbnails(
    ws: Workspace, task: ProtocolTask, page_ids: Collection[str], side: int
) -> dict[str, bytes]:
    """Return WebP images of at most `side` pixels a side, by id, for the pages that render."""
    pages = [page for page in task.pages if page.id in page_ids and page.location]
    requests = {page.id: RenderRequest.of(page, task.base) for page in pages}
    renderer = PageRenderer(ws)
    renderer.render(requests.values())
    rendered = in_reading_order(renderer.rendered)
    loaders = renderer.image_loaders(rendered)
    encoded = parallel.in_threads(partial(_shrink, side), loaders, ws.machine.threads)
    images = {}
    with ws.stage("Shrinking", len(rendered), "page") as advance:
        for request, image in zip(rendered, encoded, strict=True):
            images[request] = image
            advance(1)
    return {page: images[request] for page, request in requests.items() if request in images}


def _shrink(side: int, load_image: ImageLoader) -> bytes:
    image = load_image()
    image.thumbnail((side, side), reducing_gap=1.0)
    out = io.BytesIO()
    image.save(out, "WEBP", quality=QUALITY, method=2)
    return out.getvalue()
