"""`render`: renders a benchmark's pages into the store, and lists their pixel hashes."""

from collections.abc import Sequence

from vdrfreeze import version
from vdrfreeze.benchmarks import prepare, resolve, unlabelled
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench, RenderSettings
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.task import Task
from vdrfreeze.workspace.workspace import Workspace


class RenderedPage(Record, frozen=True):
    """One page as it was rendered or decoded."""

    id: str
    pixels: str  # the pixel hash
    width: int
    height: int
    warnings: list[str]


class RenderedTask(Record, frozen=True):
    """One task's pages, with the settings by which its PDFs were rendered."""

    name: str
    render: RenderSettings
    findings: list[Finding]
    pages: list[RenderedPage]


class RenderedTasks(Record, frozen=True):
    """Every task's pages, with the versions of the libraries that decide their pixels."""

    versions: dict[str, str]
    tasks: list[RenderedTask]


def render(ws: Workspace, benches: Sequence[Bench], dpi: int | None) -> RenderedTasks:
    """Render every page under the standard image rules. Raises BadInput if any cannot be."""
    from vdrfreeze.pages.pdf import mupdf_version

    resolved, _ = resolve.select(benches, (), ws.fetcher)
    resolve.require_retrieval(resolved)
    read = unlabelled.fetch_tasks(ws.fetcher, resolved)
    tasks = [prepare.at_dpi(task, dpi) for task in read]
    renderer = PageRenderer(ws)
    renderer.render(RenderRequest.of(page, task) for task in tasks for page in task.pages)
    renderer.require_no_errors()
    versions = version.installed(*version.RENDERERS) | {"mupdf": mupdf_version()}
    return RenderedTasks(versions, [_describe(task, renderer) for task in tasks])


def _describe(task: Task, renderer: PageRenderer) -> RenderedTask:
    infos = {page.id: renderer.rendered[RenderRequest.of(page, task)] for page in task.pages}
    pages = [
        RenderedPage(page_id, info.pixels, info.width, info.height, info.warnings)
        for page_id, info in infos.items()
    ]
    findings = task.findings + renderer.findings(task)
    return RenderedTask(task.name, task.spec.render, findings, pages)
