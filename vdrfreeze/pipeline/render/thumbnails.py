"""Makes small pictures of pages, for a report."""

import io
from collections.abc import Collection
from functools import partial

from vdrfreeze import parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.pipeline.render.page_content import ImageLoader
from vdrfreeze.pipeline.render.page_job import RenderRequest, in_reading_order
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.workspace.workspace import Workspace

QUALITY = 50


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
