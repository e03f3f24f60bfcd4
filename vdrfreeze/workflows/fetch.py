"""`fetch`: puts a benchmark in the store and pins it, or lists the files that this would take."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks import lock, resolve
from vdrfreeze.benchmarks.lock import LockOptions, Planner
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.workflows.inspect import TaskFacts
from vdrfreeze.workspace.sources.fetcher import Fetcher


class FetchOptions(NamedTuple):
    """What to fetch, and from where. The fields mirror the flags."""

    benches: Sequence[Bench]
    protocols: Sequence[str] = ()
    copy: Path | None = None
    update: bool = False

    def locking(self, fetcher: Fetcher) -> LockOptions:
        """Say how lockfiles are treated. Unlike other commands, `fetch` pins folders too."""
        return LockOptions(self.update, self.copy, pin_folders=not fetcher.locked)


class Pinned(Record, frozen=True):
    """The tasks that were fetched, and the lockfiles that pin them."""

    lockfiles: list[str]
    tasks: list[TaskFacts]


class NeededFile(Record, frozen=True):
    """One file that a benchmark needs."""

    source: str
    revision: str | None
    path: str
    size: int | None  # None: the source does not tell
    license: str | None
    stored: bool  # the store has it already


def fetch(fetcher: Fetcher, options: FetchOptions) -> Pinned:
    """Fetch and read the tasks, and pin those that no lockfile has yet."""
    resolved = _select(fetcher, options)
    tasks, lockfiles = lock.fetch_tasks(fetcher, resolved, options.locking(fetcher))
    return Pinned([str(path) for path in lockfiles], [TaskFacts.of(task) for task in tasks])


def needed_files(fetcher: Fetcher, options: FetchOptions) -> list[NeededFile]:
    """List the files that `fetch` would take, once each. Only listings and cards are read."""
    resolved = _select(fetcher, options)
    planner = Planner(fetcher, resolved, options.locking(fetcher))
    licenses = {
        request: plan.spec.license
        for plan in map(planner.plan, resolved)
        for requests in plan.files.values()
        for request in requests
    }
    return [
        NeededFile(
            source=str(request.source),
            revision=request.source.revision,
            path=request.entry.path,
            size=request.entry.size,
            license=license,
            stored=fetcher.stored(request) is not None,
        )
        for request, license in licenses.items()
    ]


def _select(fetcher: Fetcher, options: FetchOptions) -> list[resolve.ResolvedTask]:
    return resolve.select(
        options.benches, options.protocols, fetcher, options.update, options.copy
    ).tasks
