"""Renders PDF pages, decodes stored images and reads either again. `renderer` adds the cache."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, get_args

from PIL import Image

from vdrfreeze import digests, parallel
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.scenes import Degradation
from vdrfreeze.formats.task import Location, Page, Task, Word
from vdrfreeze.pages import columnar, containers, degrading, images, pixels, worker
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.home import Store

if TYPE_CHECKING:
    from vdrfreeze.pages.mupdf import Document

PAGES_PER_JOB = 12
MAX_SLOW_PAGES = 2  # of one PDF
ImageLoader = Callable[[], Image.Image]


class RenderRequest(NamedTuple):
    """A page, and the settings by which it becomes pixels."""

    location: Location
    settings: RenderSettings | ImageRules  # for a PDF page, or for a stored image
    degradation: Degradation | None = None
    uncorrected: tuple[str, ...] = ()  # the traits of an image that an earlier revision ignored

    @classmethod
    def of(cls, page: Page, task: Task) -> "RenderRequest":
        """Return the request for one of a task's pages, under the standard image rules."""
        if page.location is None:
            raise BadInput(
                f"{task.name}: the corpus has no image for page {page.id}",
                "Add an image column, or the files at its paths, or give vectors with "
                "--embeddings. For text alone, use --encoder bm25 or dense-minilm.",
            )
        if page.location.kind == "pdf":
            return cls(page.location, task.spec.render, task.degradation)
        return cls(page.location, ImageRules(), task.degradation, _uncorrected(task.revision))

    @property
    def is_pdf(self) -> bool:
        """Whether the page is rendered from a PDF, and not decoded from an image."""
        return self.location.kind == "pdf"

    @property
    def cache_inputs(self) -> tuple[str | int | None, ...]:
        """Everything that decides the pixels, except the libraries. It holds the class names."""
        degradation = [repr(self.degradation)] if self.degradation else []
        return *self._page, repr(self.settings), *degradation, *self.uncorrected

    def apply_degradation(self, image: Image.Image) -> Image.Image:
        """Simulate the capture that was asked for, if any. The page's identity seeds it."""
        if self.degradation is None:
            return image
        return degrading.degrade(image, self.degradation, " ".join(map(str, self._page)))

    @property
    def _page(self) -> tuple[str, str | None, int]:
        return self.location.file.sha256, self.location.inner, self.location.index


class RenderInfo(Record, frozen=True):
    """What the cache keeps about a rendered page."""

    pixels: str  # the pixel hash
    width: int
    height: int
    warnings: list[str] = []
    rules_matter: bool = False  # other image rules would give other pixels
    blob: str | None = None  # holds a PDF page's pixels
    traits: tuple[images.Trait, ...] = ()


class Rendered(NamedTuple):
    """A page as a worker returns it. A stored image is never stored twice, so it has no bytes."""

    info: RenderInfo
    compressed: bytes = b""


class RenderJob(Job[RenderRequest, Rendered | BadInput]):
    """Renders pages that are in reading order, and are either all from PDFs or all images."""

    def run(
        self, store: Store, machine: Machine, items: Sequence[RenderRequest]
    ) -> Iterator[Rendered | BadInput]:
        files = by_file(store, items)
        if items and items[0].is_pdf:
            batches = [
                (path, batch)
                for path, requests in files
                for batch in parallel.batches(requests, PAGES_PER_JOB)
            ]
            workers = parallel.processes_for(len(items), machine.threads)
            slow: list[Path] = []
            for outputs in parallel.in_threads(
                lambda batch: render_pdf_pages(*batch, slow), batches, workers
            ):
                yield from outputs
            worker.stop_idle(keep=1)
        else:
            encoded = (
                pair
                for path, requests in files
                for pair in zip(requests, image_bytes(path, requests), strict=True)
            )
            yield from parallel.in_threads(_hash_image, encoded, machine.threads)

    def blobs(self, items: Sequence[RenderRequest]) -> Iterable[str]:
        return (request.location.file.sha256 for request in items)

    def is_complete(
        self, items: Sequence[RenderRequest], outputs: Sequence[Rendered | BadInput]
    ) -> bool:
        intact = parallel.in_threads(_matches_its_hash, outputs, parallel.cores())
        return len(outputs) == len(items) and all(intact)

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[RenderRequest],
        outputs: Sequence[Rendered | BadInput],
    ) -> bool:
        (again,) = self.run(store, machine, items[:1])
        return pixel_hash(again) == pixel_hash(outputs[0])


def in_reading_order(requests: Iterable[RenderRequest]) -> list[RenderRequest]:
    """Sort requests so that each file is opened once, and read from its start to its end."""
    return sorted(requests, key=lambda request: (_file_key(request), request.location.index))


def keys_in_reading_order(requests: Mapping[bytes, RenderRequest]) -> list[bytes]:
    """Sort cache keys as `in_reading_order` sorts their requests."""
    return sorted(
        requests, key=lambda key: (_file_key(requests[key]), requests[key].location.index)
    )


def by_file(
    store: Store, requests: Sequence[RenderRequest]
) -> Iterator[tuple[Path, list[RenderRequest]]]:
    """Group requests that are in reading order by their file and settings."""
    for _, group in groupby(requests, _file_key):
        together = list(group)
        yield store.path_of(together[0].location.file), together


def image_bytes(path: Path, requests: Sequence[RenderRequest]) -> Iterator[bytes]:
    """Yield the encoded bytes of images that lie in one file."""
    locations = [request.location for request in requests]
    if locations[0].kind == "row":
        return columnar.read_images(path, locations)
    return (containers.read_file(path, location) for location in locations)


def decode_image(request: RenderRequest, data: bytes) -> images.Decoded:
    """Decode a stored image by the request's rules, and apply its degradation."""
    location = request.location
    frame = location.index if location.kind == "image" else 0
    rules = request.settings if isinstance(request.settings, ImageRules) else ImageRules()
    decoded = images.decode(data, frame, rules, containers.describe(location), request.uncorrected)
    return decoded._replace(image=request.apply_degradation(decoded.image))


def render_pdf_pages(
    path: Path, requests: Sequence[RenderRequest], slow: list[Path]
) -> list[Rendered | BadInput]:
    """Render some pages of one PDF. A page that cannot be rendered gives its error.

    `slow` gains the path for each page that is too slow. After a few, the PDF is given up.
    """
    from vdrfreeze.pages import pdf

    location = requests[0].location
    outputs: list[Rendered | BadInput] = []
    with pdf.Pdf(path, location) as document:
        for request in requests:
            if slow.count(path) >= MAX_SLOW_PAGES:
                problem = f"{containers.describe(location)} has further pages, which were not tried"
                outputs.append(pdf.TooSlow(problem, pdf.SLOW_ADVICE))
                continue
            try:
                work = partial(_render_page, request)
                outputs.append(document.on_page(request.location.index, work))
            except BadInput as error:
                outputs.append(error)
                if isinstance(error, pdf.TooSlow):
                    slow.append(path)
    return outputs


def pixel_hash(output: Rendered | BadInput) -> str | None:
    """Return a rendered page's pixel hash, or None if it could not be rendered."""
    return None if isinstance(output, BadInput) else output.info.pixels


@cache
def _uncorrected(revision: int) -> tuple[str, ...]:
    return tuple(name for name in revisions.lacked_by(revision) if name in get_args(images.Trait))


def _file_key(request: RenderRequest) -> tuple[str, ...]:
    file = request.location.file
    settings = repr((request.settings, request.degradation))
    return file.path, file.sha256, request.location.inner or "", settings


def _render_page(request: RenderRequest, document: "Document") -> Rendered:
    index = request.location.index
    settings = request.settings
    image, warnings = document.render(
        index, settings if isinstance(settings, RenderSettings) else RenderSettings()
    )
    image = request.apply_degradation(image)
    return Rendered(RenderInfo(pixels.digest(image), *image.size, warnings), pixels.compress(image))


def _hash_image(encoded: tuple[RenderRequest, bytes]) -> Rendered | BadInput:
    try:
        image, rules_matter, traits = decode_image(*encoded)
    except BadInput as error:
        return error
    info = RenderInfo(pixels.digest(image), *image.size, rules_matter=rules_matter, traits=traits)
    return Rendered(info)


def _matches_its_hash(output: Rendered | BadInput) -> bool:
    if isinstance(output, BadInput) or not output.compressed:
        return True
    try:
        return pixels.digest(pixels.decompress(output.compressed)) == output.info.pixels
    except ValueError:
        return False


def image_loaders(
    store: Store, requests: Sequence[RenderRequest], rendered: Mapping[RenderRequest, RenderInfo]
) -> Iterator[ImageLoader]:
    """Yield, for each page that was rendered, a call that any thread may run to get its pixels."""
    for path, together in by_file(store, requests):
        if together[0].is_pdf:
            for request in together:
                compressed = _compressed_pixels(store, path, request, rendered[request])
                yield partial(pixels.decompress, compressed)
        else:
            for request, data in zip(together, image_bytes(path, together), strict=True):
                yield partial(_decode, request, data)


def text_layers(store: Store, requests: Sequence[RenderRequest]) -> Iterator[list[Word]]:
    """Yield the words in each page's text layer. An image has none."""
    from vdrfreeze.pages.pdf import Pdf

    for path, together in by_file(store, requests):
        settings = together[0].settings
        if isinstance(settings, RenderSettings):
            with Pdf(path, together[0].location) as pdf:
                yield from (pdf.words(request.location.index, settings) for request in together)
        else:
            yield from ([] for _ in together)


def origins(store: Store, requests: Sequence[RenderRequest]) -> Iterator[str]:
    """Yield "DIGEST#N" for each page: the digest of its own file, and its number there from 0."""
    for path, together in by_file(store, requests):
        if together[0].location.kind == "row":
            for data in image_bytes(path, together):
                yield f"{digests.of_bytes(data)}#0"
        else:
            digest = digests.of_bytes(containers.read_file(path, together[0].location))
            yield from (f"{digest}#{request.location.index}" for request in together)


def _decode(request: RenderRequest, data: bytes) -> Image.Image:
    return decode_image(request, data).image


def _compressed_pixels(store: Store, pdf: Path, request: RenderRequest, info: RenderInfo) -> bytes:
    """Return a PDF page's pixels from the store, or render them again if they are gone."""
    if info.blob and store.blobs.holds(info.blob):
        return store.blobs.path(info.blob).read_bytes()
    (again,) = render_pdf_pages(pdf, [request], [])
    if isinstance(again, BadInput):
        raise again
    if again.info.pixels != info.pixels:
        raise CheckFailed(
            f"{containers.describe(request.location)} no longer renders as it did",
            f"Delete {store.cache.path}, which is only a cache.",
        )
    return again.compressed
