"""Works out which files each task needs, from its lockfile or else from its source's listing."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import limits
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.catalog import defects
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.pipeline.data import leftovers
from vdrfreeze.pipeline.data.resolve import ResolvedTask, read_lockfile
from vdrfreeze.sources.fetcher import Fetcher, WrongContent
from vdrfreeze.sources.listing import Entry, FileRequest, Listing


class LockOptions(NamedTuple):
    """How a command treats lockfiles."""

    update: bool = False  # take what the source has now, whatever is pinned
    copy: Path | None = None  # a folder from which to take remote files
    pin_folders: bool = False  # write lockfiles for folders too


class Plan(NamedTuple):
    """The files that one task needs."""

    task: ResolvedTask
    spec: TaskSpec  # with its revisions resolved
    files: dict[str, list[FileRequest]]  # by role
    pinned: LockedTask | None  # the lockfile entry that the files came from


class Planner:
    """Plans the tasks of one command, and reads each lockfile, listing and card only once."""

    def __init__(
        self, fetcher: Fetcher, tasks: Sequence[ResolvedTask], options: LockOptions
    ) -> None:
        if options.copy and not options.copy.is_dir():
            raise Unavailable(f"there is no folder {options.copy}", "Check the path after --from.")
        self._fetcher = fetcher
        self._options = options
        self._has_one_repository = len({task.spec.source.hub for task in tasks}) == 1
        self._lockfile = cache(self._read_lockfile)
        self._listing = cache(self._read_listing)
        self._card = cache(partial(fetcher.text, max_bytes=limits.SETTINGS_BYTES))

    def plan(self, task: ResolvedTask, roles: Sequence[str] = ()) -> Plan:
        """Return the task's files: those of the given `roles`, or all of them."""
        if pinned := self._pinned(task):
            pinned.spec.with_sources(self._use_copy)
            requests = {
                role: [FileRequest.pinned(pinned.spec.source_of(role), pin) for pin in pins]
                for role, pins in pinned.files.items()
                if role in roles or not roles
            }
            return Plan(task, pinned.spec, requests, pinned)
        if self._fetcher.locked and not task.is_folder:
            problem = f"{task.lockfile} does not pin {task.spec.name}, and --locked forbids that"
            raise Unavailable(problem, f"Run `vdrfreeze fetch {task.spec.name}` first.")

        def listing(source: Source) -> Listing:
            return self._listing(self._at_pinned_revision(source, task))

        locate.require_known_names(task.spec)
        spec = task.spec.with_sources(lambda source: listing(source).source)
        requests = {
            role: self._locate(role, spec, listing(task.spec.source_of(role)))
            for role in roles or locate.ROLES[spec.layout]
        }
        return Plan(task, spec, {role: found for role, found in requests.items() if found}, None)

    def leftovers(self, plans: Sequence[Plan]) -> list[list[Finding]]:
        """Return each plan's findings on files that no plan reads. A folder's first task has them.

        A pinned task has those that its folder had when it was pinned.
        """
        used = {
            Path(file.source.folder, file.entry.path)
            for plan in plans
            for file in chain.from_iterable(plan.files.values())
            if file.source.folder
        }
        seen: set[Path] = set()
        by_plan = []
        for plan in plans:
            found = list(plan.pinned.leftovers) if plan.pinned else []
            for source in () if plan.pinned else map(plan.task.spec.source_of, plan.files):
                root = Path(source.folder or "")
                if source.folder and seen.isdisjoint([root, *root.parents]):
                    seen.add(root)
                    listing = self._listing(source)
                    paths = {path for path in listing.entries if root / path in used}
                    found += leftovers.findings(listing, paths)
            by_plan.append(found)
        return by_plan

    def update_would_accept(self, plan: Plan, wrong: WrongContent) -> bool:
        """Say whether `fetch --update` would take a file that came with other content.

        It replaces only a lockfile's hash, and not one that the catalog or the source gives.
        """
        roles = [role for role, requests in plan.files.items() if wrong.request in requests]
        if not roles or plan.pinned is None or plan.task.pinned:
            return False
        path = wrong.request.entry.path
        source = plan.task.spec.source_of(roles[0])
        if path in plan.task.spec.sha256 or source.url:
            return plan.task.spec.sha256.get(path, wrong.digest) == wrong.digest
        try:
            listed = self._fetcher.listing(self._use_copy(source), refresh=True).entries.get(path)
        except Unavailable:
            return False
        if listed is None or listed.sha256 is None:
            return True
        return wrong.digest in (listed.sha256, defects.of(source).served.get(path))

    def locked_tasks(self, task: ResolvedTask) -> dict[str, LockedTask]:
        """Return the entries of the benchmark's lockfile by name, or none under --update."""
        return {} if self._options.update else self._lockfile(task.lockfile)

    def _pinned(self, task: ResolvedTask) -> LockedTask | None:
        """Return the lockfile entry that decides the task's files. A folder is read as it is."""
        if task.pinned and self._options.update:
            raise BadInput("--update takes a name or a folder", "Name the benchmark itself.")
        if task.pinned or task.is_folder:
            return task.pinned
        pinned = self.locked_tasks(task).get(task.spec.name)
        if pinned and pinned.spec.source.folder:
            problem = f"{task.lockfile} pins a folder, and not the catalog's {task.spec.name}"
            raise BadInput(problem, "Name that lockfile itself, or move it away.")
        return pinned

    def _read_lockfile(self, path: Path) -> dict[str, LockedTask]:
        return {task.spec.name: task for task in read_lockfile(path).tasks} if path.exists() else {}

    def _at_pinned_revision(self, source: Source, task: ResolvedTask) -> Source:
        """Give a Hub source the revision that another task of the same repository has pinned."""
        if source.hub is None or source.revision or task.is_folder:
            return source
        earlier = [other.spec.source for other in self.locked_tasks(task).values()]
        return next((other for other in earlier if other.hub == source.hub), source)

    def _use_copy(self, source: Source) -> Source:
        if self._options.copy is None:
            return source
        return self._fetcher.use_copy(source, self._options.copy, self._has_one_repository)

    def _read_listing(self, source: Source) -> Listing:
        if source.url:
            return Listing(self._use_copy(source), {})
        listing = self._fetcher.listing(self._use_copy(source), self._options.update)
        revision = listing.source.revision
        note = self._fetcher.reporter.note
        if revision and source.revision is None:
            note(f"{source} has no known revision, so {revision} is pinned")
        elif revision != source.revision:
            note(f"{source}: revision {revision} is pinned, in place of {source.revision}")
        elif source.hub and self._options.copy:
            note(f"{source} is pinned by the hashes of your copy, which the Hub has not confirmed")
        return listing

    def _locate(self, role: str, spec: TaskSpec, listing: Listing) -> list[FileRequest]:
        """Pick one role's files from a listing, with the hashes that the spec knows beforehand."""
        entries = listing.entries
        if listing.source.url:  # a web server has no listing, so the spec names each file
            entries = {path: Entry(path) for path in spec.files.get(role, [])}
            if not entries and role not in locate.OPTIONAL_ROLES:
                raise BadInput(f"{spec.name}: a url has no listing", f"List files.{role} in full.")
            paths = list(entries)
        else:
            card = FileRequest(listing.source, entries.get("README.md", Entry("")))
            paths = locate.files_for(role, spec, list(entries), partial(self._card, card))
        requests = []
        for path in paths:
            entry = entries[path]
            if not path.lower().endswith((".zip", ".parquet", ".arrow")):
                limits.require_at_most(path, entry.size or 0, limits.DOCUMENT_BYTES, "bytes")
            sha256 = spec.sha256.get(path, entry.sha256)
            served = defects.of(listing.source).served.get(path) if entry.sha256 else None
            expected = replace(entry, sha256=sha256, served_sha256=served)
            requests.append(FileRequest(listing.source, expected))
        return requests
