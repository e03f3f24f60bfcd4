"""--dry-run: says what a run would download, encode and store, and changes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from vdrfreeze import paths
from vdrfreeze.formats.base import Record
from vdrfreeze.pipeline import forecast, manifest_size
from vdrfreeze.pipeline.data import resolve, unlabelled_folder
from vdrfreeze.pipeline.data.plan import LockOptions, Planner
from vdrfreeze.pipeline.data.prepare import EvalOptions, prepare_tasks
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.progress import Reporter
from vdrfreeze.sources.dry_fetcher import DryFetcher, NotDownloaded
from vdrfreeze.store.home import open_for_reading
from vdrfreeze.systems.base import System
from vdrfreeze.workflows import survey
from vdrfreeze.workflows.evaluate import Entry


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


def fetcher(reporter: Reporter, offline: bool) -> DryFetcher:
    """Return a fetcher that reads the user's store, and leaves it as it is."""
    return DryFetcher(open_for_reading(paths.store_folder(), reporter), reporter, offline)


def foresee(fetcher: DryFetcher, entries: Sequence[Entry], options: EvalOptions) -> DryRun:
    """Add up the work of these systems, which must have been made with this fetcher."""
    for entry in entries:
        entry.check(options)
    workload, uncounted = _workload(fetcher, options)
    for entry in entries:
        manifest_size.require_verifiable(workload.tasks, entry.indexes)
    work = [Work(entry.label, _forecast(fetcher, entry.system, workload)) for entry in entries]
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
    if unjudged := unlabelled_folder.with_queries(fetcher, options.benches, options.locked):
        return Workload([survey.as_ranked(unjudged, options)]), []
    with suppress(NotDownloaded):
        return Workload(prepare_tasks(fetcher, options).tasks), []
    resolved, _ = resolve.select(options.benches, options.protocols, Reporter(), fetcher)
    planner = Planner(fetcher, resolved, LockOptions(locked=options.locked))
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


def _forecast(fetcher: DryFetcher, system: System, workload: Workload) -> Forecast | None:
    try:
        fetcher.fetch(system.required_files())
    except NotDownloaded:
        workload = workload.as_unread()
    with suppress(NotDownloaded):
        return system.forecast(workload)
    return None
