"""`fetch`: puts a benchmark in the store and pins it, or lists the files that this would take."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.formats.base import Record
from vdrfreeze.pipeline.data import lock, resolve
from vdrfreeze.pipeline.data.plan import LockOptions, Planner
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.workflows.inspect import TaskFacts


class FetchOptions(NamedTuple):
    """What to fetch, and from where. The fields mirror the flags."""

    benches: Sequence[str]
    protocols: Sequence[str] = ()
    copy: Path | None = None
    update: bool = False
    locked: bool = False

    @property
    def lock_options(self) -> LockOptions:
        """How lockfiles are treated. Unlike other commands, `fetch` pins folders too."""
        return LockOptions(self.update, self.locked, self.copy, pin_folders=not self.locked)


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
    tasks, lockfiles = lock.fetch_tasks(fetcher, resolved, options.lock_options)
    return Pinned([str(path) for path in lockfiles], [TaskFacts.of(task) for task in tasks])


def needed_files(fetcher: Fetcher, options: FetchOptions) -> list[NeededFile]:
    """List the files that `fetch` would take, once each. Only listings and cards are read."""
    resolved = _select(fetcher, options)
    planner = Planner(fetcher, resolved, options.lock_options)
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
        options.benches, options.protocols, fetcher.reporter, fetcher, options.update, options.copy
    ).tasks
