"""Reads the pixels, the text layer or the origin of pages. All take pages in reading order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from vdrfreeze import digests
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.task import Word
from vdrfreeze.pages import containers, pixels
from vdrfreeze.pipeline.render import page_job
from vdrfreeze.pipeline.render.page_job import RenderInfo, RenderRequest
from vdrfreeze.store.home import Store

ImageLoader = Callable[[], Image.Image]


def image_loaders(
    store: Store, requests: Sequence[RenderRequest], rendered: Mapping[RenderRequest, RenderInfo]
) -> Iterator[ImageLoader]:
    """Yield, for each page that was rendered, a call that any thread may run to get its pixels."""
    for path, together in page_job.by_file(store, requests):
        if together[0].is_pdf:
            for request in together:
                compressed = _compressed_pixels(store, path, request, rendered[request])
                yield partial(pixels.decompress, compressed)
        else:
            for request, data in zip(together, page_job.image_bytes(path, together), strict=True):
                yield partial(_decode, request, data)


def text_layers(store: Store, requests: Sequence[RenderRequest]) -> Iterator[list[Word]]:
    """Yield the words in each page's text layer. An image has none."""
    from vdrfreeze.pages.pdf import Pdf

    for path, together in page_job.by_file(store, requests):
        settings = together[0].settings
        if isinstance(settings, RenderSettings):
            with Pdf(path, together[0].location) as pdf:
                yield from (pdf.words(request.location.index, settings) for request in together)
        else:
            yield from ([] for _ in together)


def origins(store: Store, requests: Sequence[RenderRequest]) -> Iterator[str]:
    """Yield "DIGEST#N" for each page: the digest of its own file, and its number there from 0."""
    for path, together in page_job.by_file(store, requests):
        if together[0].location.kind == "row":
            for data in page_job.image_bytes(path, together):
                yield f"{digests.of_bytes(data)}#0"
        else:
            digest = digests.of_bytes(containers.read_file(path, together[0].location))
            yield from (f"{digest}#{request.location.index}" for request in together)


def _decode(request: RenderRequest, data: bytes) -> Image.Image:
    return page_job.decode_image(request, data).image


def _compressed_pixels(store: Store, pdf: Path, request: RenderRequest, info: RenderInfo) -> bytes:
    """Return a PDF page's pixels from the store, or render them again if they are gone."""
    if info.blob and store.blobs.holds(info.blob):
        return store.blobs.path(info.blob).read_bytes()
    (again,) = page_job.render_pdf_pages(pdf, [request], [])
    if isinstance(again, BadInput):
        raise again
    if again.info.pixels != info.pixels:
        raise CheckFailed(
            f"{containers.describe(request.location)} no longer renders as it did",
            f"Delete {store.cache.path}, which is only a cache.",
        )
    return again.compressed
