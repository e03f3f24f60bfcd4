"""Gives a model that writes its instructions, and the pages that it is to read."""

from collections.abc import Collection
from functools import cache, partial
from pathlib import Path

from PIL import Image

from vdrfreeze import canonical
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import read_toml
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.models.served.chat import Chat, Media
from vdrfreeze.workspace.workspace import Workspace

UNREAD_PAGE = "word " * 500  # stands for a page's text in a dry run


@cache
def instruction(name: str) -> str:
    """Return one of our prompts."""
    return str(read_toml(Path(__file__).with_name("prompts.toml"))[name])


def reads_pixels(ws: Workspace, chat: Chat, may_fall_back: bool) -> bool:
    """Say whether a model is to be given images. Raises BadInput if it must, and cannot be."""
    if chat.settings.reads == "text":
        return False
    problem = chat.cannot_take("image")
    if problem and (chat.settings.reads or not may_fall_back):
        advice = "Serve a model that sees, or add --set reads=text to give it the pages' text."
        raise BadInput(problem, advice)
    if problem:
        ws.reporter.note(f"{problem}. It is given the pages' text, and sees no charts.")
    return not problem


def of_pages(
    ws: Workspace, task: Task, ids: Collection[str], as_pixels: bool
) -> dict[str, str | Media]:
    """Return pages by id: as images if they have any and `as_pixels`, and otherwise as text."""
    pages = [page for page in task.pages if page.id in ids]
    pictured = [page for page in pages if as_pixels and page.location]
    found: dict[str, str | Media] = dict(
        texts(ws, task, [p for p in pages if not (as_pixels and p.location)])
    )
    renderer = PageRenderer(ws)
    requests = [RenderRequest.of(page, task) for page in pictured]
    if not ws.is_dry:
        renderer.render(requests)
        renderer.require_no_errors()
    for page, request in zip(pictured, requests, strict=True):
        found[page.id] = Media.image(
            canonical.digest(request.cache_inputs), partial(image, renderer, request)
        )
    return found


def image(renderer: PageRenderer, request: RenderRequest) -> Image.Image:
    """Return a rendered page."""
    return next(renderer.image_loaders([request]))()


def texts(ws: Workspace, task: Task, pages: list[Page]) -> dict[str, str]:
    """Return these pages' text by id, as --text auto gives it."""
    part = ProtocolTask(task, STANDARD, pages, task.queries)
    stage = TextStage(ws, None)
    found = {pages[row].id: one.text for row, one in stage.without_ocr(part)} if pages else {}
    if stage.ocr_rows(part, [row for row, page in enumerate(pages) if page.id not in found]):
        if not stage.is_quick(part) and ws.is_dry:
            return {page.id: found.get(page.id, UNREAD_PAGE + page.id) for page in pages}
        return {page.id: one.text for page, one in zip(pages, stage.of(part), strict=True)}
    return {page.id: found.get(page.id, "") for page in pages}
