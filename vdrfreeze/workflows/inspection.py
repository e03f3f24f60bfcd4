"""`list`, `inspect` and `render`: looking at a benchmark without scoring it."""

from collections.abc import Sequence

from vdrfreeze import catalog, version
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Counts, Group, RenderSettings
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import TaskCounts
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import Reporter
from vdrfreeze.workflows import freezing, selection, trials
from vdrfreeze.workflows.drawing import Drawer, picture_of
from vdrfreeze.workflows.planning import Pinning
from vdrfreeze.workflows.results import counts_of
from vdrfreeze.workflows.workspace import Workspace


class CatalogEntry(Record, frozen=True):
    name: str
    title: str
    pools: int


class TaskFacts(Record, frozen=True):
    name: str
    layout: str
    license: str | None
    counts: TaskCounts
    findings: list[Finding] = []


class Facts(Record, frozen=True):
    tasks: list[TaskFacts]
    totals: list[TaskFacts]  # where the makers count several tasks together


class RenderedPage(Record, frozen=True):
    id: str
    pixels: str
    width: int
    height: int
    warnings: list[str]


class RenderedTask(Record, frozen=True):
    name: str
    render: RenderSettings
    findings: list[Finding]
    pages: list[RenderedPage]


class Rendered(Record, frozen=True):
    versions: dict[str, str]
    tasks: list[RenderedTask]


def catalog_entries() -> list[CatalogEntry]:
    benchmarks = [b for family in catalog.families() for b in catalog.entries(family).values()]
    entries = [CatalogEntry(b.name, b.title, len(b.tasks)) for b in benchmarks]
    for name, suite in catalog.suites().items():
        pools = sum(len(choice.tasks) for choice in catalog.members(name)[0])
        entries.append(CatalogEntry(name, suite.title, pools))
    return entries


def describe(benches: Sequence[str], reporter: Reporter) -> Facts:
    """Tell what the catalog and any lockfile know. Nothing is fetched or read."""
    items, groups = selection.select(benches, (), reporter)
    paths = {item.lockfile for item in items if not item.is_folder and item.lockfile.exists()}
    locked = {t.spec.name: t for path in paths for t in selection.read_lockfile(path).tasks}
    tasks = []
    for item in items:
        spec = item.spec
        frozen = item.pinned or locked.get(spec.name)
        counts = TaskCounts(frozen.counts if frozen else None, spec.official, spec.reported)
        tasks.append(TaskFacts(spec.name, spec.layout, spec.license, counts))
    return Facts(tasks, _totals(groups, tasks))


def inspect(workspace: Workspace, scope: trials.Scope) -> Facts:
    """Read every task and decode every page. A page that cannot be decoded is a finding here."""
    items, groups = selection.select(scope.benches, (), workspace.reporter)
    tasks = freezing.freeze(workspace, items, Pinning(locked=scope.locked)).tasks
    drawable = {task.name: task for task in tasks if all(page.location for page in task.pages)}
    drawer = _draw(workspace, list(drawable.values()))
    facts = [
        facts_of(task, drawer.findings(task).summarise() if task.name in drawable else [])
        for task in tasks
    ]
    return Facts(facts, _totals(groups, facts))


def render(workspace: Workspace, scope: trials.Scope) -> Rendered:
    from vdrfreeze.pages.pdf import MUPDF_VERSION

    items, _ = selection.select(scope.benches, (), workspace.reporter)
    selection.require_retrieval(items)
    as_read = freezing.freeze(workspace, items, Pinning(locked=scope.locked)).tasks
    tasks = [trials.at_dpi(task, scope.dpi) for task in as_read]
    drawer = _draw(workspace, tasks)
    drawer.require_no_faults()
    rendered = []
    for task in tasks:
        drawn = {page.id: drawer.drawn[picture_of(page, task)] for page in task.pages}
        pages = [RenderedPage(i, d.pixels, d.width, d.height, d.warnings) for i, d in drawn.items()]
        findings = drawer.findings(task).summarise()
        rendered.append(RenderedTask(task.name, task.spec.render, findings, pages))
    return Rendered(version.installed("pymupdf", "pillow") | {"mupdf": MUPDF_VERSION}, rendered)


def facts_of(task: Task, more: Sequence[Finding] = ()) -> TaskFacts:
    findings = [*task.findings, *more]
    return TaskFacts(task.name, task.spec.layout, task.spec.license, counts_of(task), findings)


def _draw(workspace: Workspace, tasks: Sequence[Task]) -> Drawer:
    drawer = Drawer(workspace)
    drawer.draw(picture_of(page, task) for task in tasks for page in task.pages)
    return drawer


def _totals(groups: Sequence[Group], tasks: Sequence[TaskFacts]) -> list[TaskFacts]:
    by_name = {task.name: task for task in tasks}
    totals = []
    for group in groups:
        if group.official is None or not by_name.keys() >= set(group.tasks):
            continue
        first = by_name[group.tasks[0]]
        known = [local for name in group.tasks if (local := by_name[name].counts.local)]
        total = Counts(
            *(sum(getattr(c, field) for c in known) for field in Counts.__struct_fields__)
        )
        counts = TaskCounts(total if len(known) == len(group.tasks) else None, group.official)
        totals.append(TaskFacts(group.name, first.layout, first.license, counts))
    return totals
