"""--dry-run: says what a run would download, encode and store, and changes nothing."""

from collections import defaultdict
from contextlib import suppress

from vdrfreeze import paths
from vdrfreeze.benchmarks import resolve, unlabelled
from vdrfreeze.benchmarks.lock import LockOptions, Planner
from vdrfreeze.benchmarks.prepare import EvalOptions, prepare_tasks
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.models import forecast
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.results import publish
from vdrfreeze.workflows import steps, survey
from vdrfreeze.workflows.plan import Plan
from vdrfreeze.workflows.steps import Step
from vdrfreeze.workspace.sources.dry_fetcher import DryFetcher, NotDownloaded
from vdrfreeze.workspace.workspace import Workspace


class Download(Record, frozen=True):
    """The files that would come from one source."""

    source: str
    files: int
    bytes: int


class Work(Record, frozen=True):
    """What one system would compute."""

    name: str
    forecast: Forecast | None  # None: only its model's files can tell, and they are not here


class DryRun(Record, frozen=True):
    """What a run would do, as --json prints it."""

    downloads: list[Download]
    systems: list[Work]
    uncounted_tasks: list[str]  # whose size is not known before their files are here
    disk_bytes: int
    free_bytes: int
    fits: bool


def foresee(ws: Workspace, plan: Plan) -> DryRun:
    """Add up the work of a plan's systems. The workspace must be a dry one."""
    fetcher = ws.fetcher
    assert isinstance(fetcher, DryFetcher)
    planned = steps.of_plan(ws, plan)
    workload, uncounted = _workload(fetcher, plan.tasks)
    work = [Work(label, _forecast(step, workload)) for label, step in planned.items()]
    sizes = defaultdict(list)
    for request in fetcher.downloads:
        sizes[str(request.source)].append(request.entry.size or 0)
    downloads = [Download(source, len(each), sum(each)) for source, each in sizes.items()]
    needed = forecast.total_bytes([one.forecast for one in work if one.forecast])
    needed += fetcher.copied_bytes + sum(download.bytes for download in downloads)
    free = forecast.free_bytes(paths.store_folder())
    return DryRun(downloads, work, uncounted, needed, free, needed <= free)


def _workload(fetcher: DryFetcher, options: EvalOptions) -> tuple[Workload, list[str]]:
    """Read the tasks if all their files are here, and else take their pinned or official counts."""
    if unjudged := unlabelled.with_queries(fetcher, options.benches):
        return Workload([survey.as_ranked(unjudged, options)]), []
    with suppress(NotDownloaded):
        return Workload(prepare_tasks(fetcher, options).tasks), []
    resolved, _ = resolve.select(options.benches, options.protocols, fetcher)
    planner = Planner(fetcher, resolved, LockOptions())
    pages = {}  # by the files of the pool, which a task's languages share
    queries = 0
    uncounted = []
    for task in resolved:
        plan = planner.plan(task)
        counts = plan.pinned.counts if plan.pinned else task.spec.official
        if counts is None or counts.pages is None or counts.queries is None:
            uncounted.append(task.spec.name)
            continue
        pool = plan.files.get("corpus") or [file for role in plan.files.values() for file in role]
        pages[frozenset(pool)] = counts.pages
        queries += counts.queries
    return Workload([], sum(pages.values()), queries), uncounted


def _forecast(step: Step | VdrfreezeError, workload: Workload) -> Forecast | None:
    with suppress(NotDownloaded):
        if isinstance(step, VdrfreezeError):
            raise step
        publish.require_verifiable(workload.tasks, len(step.system.indexes))
        try:
            step.ws.fetch(step.system.required_files())
        except NotDownloaded:
            workload = workload.as_unread()
        return step.system.forecast(workload)
    return None
