"""Exports some pages as PNG files, which are named by their pixel hashes."""

import io
from collections.abc import Iterator

from vdrfreeze import parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.outputs import marks
from vdrfreeze.pipeline.render.page_content import ImageLoader
from vdrfreeze.pipeline.render.page_job import RenderRequest, in_reading_order
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.report.exports import File
from vdrfreeze.workspace.workspace import Workspace


class PageImages:
    """Collects the pages that an export names, and then gives their files."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._renderer = PageRenderer(ws)
        self._images: dict[str, RenderRequest] = {}  # by path

    def add(self, task: ProtocolTask, page_ids: set[str]) -> dict[str, str]:
        """Render those of the pages that have an image, and return the images' paths by page id."""
        pool = {page.id: page for page in task.pages}
        pages = [pool[page_id] for page_id in sorted(page_ids) if pool[page_id].location]
        (requests,) = self._renderer.render_tasks([task._replace(pages=pages)])
        paths = {}
        for page, request in zip(pages, requests, strict=True):
            path = f"pages/{self._renderer.rendered[request].pixels[:20]}.png"
            paths[page.id] = path
            self._images[path] = request
        return paths

    def files(self) -> Iterator[File]:
        """Yield the images, after a .gitignore that keeps test data out of git."""
        yield "pages/.gitignore", b"*\n"
        paths = {request: path for path, request in self._images.items()}
        requests = in_reading_order(paths)
        loaders = self._renderer.image_loaders(requests)
        pngs = parallel.in_threads(as_png, loaders, self._ws.machine.threads)
        with self._ws.stage("Writing", len(requests), "page") as advance:
            for request, png in zip(requests, pngs, strict=True):
                yield paths[request], png
                advance(1)


def as_png(load_image: ImageLoader) -> bytes:
    """Return a page's picture, with the mark that keeps it out of any pool."""
    out = io.BytesIO()
    load_image().save(out, "PNG", compress_level=1)
    return marks.add(out.getvalue(), "page", "png")
