"""Works out which files each task needs, from its lockfile or else from its source's listing."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import files, limits
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.sources.listing import Entry, FileRequest, Listing
from vdrfreeze.workflows.selection import Item, read_lockfile, with_sources
from vdrfreeze.workflows.workspace import Workspace


class Pinning(NamedTuple):
    update: bool = False  # take what the source has now, whatever is pinned
    locked: bool = False  # refuse to write a lockfile
    copy: Path | None = None  # a folder to adopt remote files from
    folders: bool = False  # write lockfiles for folders too


class Plan(NamedTuple):
    item: Item
    spec: TaskSpec  # with its revisions resolved
    wanted: dict[str, list[FileRequest]]  # by role
    pinned: LockedTask | None


class Planner:
    def __init__(self, workspace: Workspace, items: Sequence[Item], pinning: Pinning) -> None:
        if pinning.copy and not pinning.copy.is_dir():
            raise Unavailable(f"there is no folder {pinning.copy}", "Check the path after --from.")
        self._workspace = workspace
        self._pinning = pinning
        self._has_one_repository = len({item.spec.source.hub for item in items}) == 1
        self._locked = cache(self._read_locked)
        self._listing = cache(self._list)
        self._card = cache(self._read_card)

    def plan(self, item: Item, roles: Sequence[str] = ()) -> Plan:
        """With `roles`, the other files are left out."""
        pinned = item.pinned
        if pinned and self._pinning.update:
            raise BadInput("--update takes a name or a folder", "Name the benchmark itself.")
        if pinned is None and not item.is_folder:
            pinned = self.locked(item).get(item.spec.name)
            if pinned and pinned.spec.source.folder:
                problem = f"{item.lockfile} pins a folder, and not the catalog's {item.spec.name}"
                raise BadInput(problem, "Name that lockfile itself, or move it away.")
        if pinned:
            with_sources(pinned.spec, self._adopt)
            wanted = {
                role: [FileRequest.pinned(pinned.spec.source_of(role), pin) for pin in pins]
                for role, pins in pinned.files.items()
                if role in roles or not roles
            }
            return Plan(item, pinned.spec, wanted, pinned)
        if self._pinning.locked and not item.is_folder:
            problem = f"{item.lockfile} does not pin {item.spec.name}, and --locked forbids that"
            raise Unavailable(problem, f"Run `vdrfreeze fetch {item.spec.name}` first.")
        spec = with_sources(item.spec, lambda s: self._listing(self._as_pinned(s, item)).source)
        listings = {
            role: self._listing(self._as_pinned(item.spec.source_of(role), item))
            for role in roles or locate.ROLES[spec.layout]
        }
        wanted = {role: self._locate(role, spec, listing) for role, listing in listings.items()}
        return Plan(item, spec, {role: found for role, found in wanted.items() if found}, None)

    def locked(self, item: Item) -> dict[str, LockedTask]:
        """Return what the benchmark's lockfile binds this run to, by task."""
        return {} if self._pinning.update else self._locked(item.lockfile)

    def _read_locked(self, path: Path) -> dict[str, LockedTask]:
        return {task.spec.name: task for task in read_lockfile(path).tasks} if path.exists() else {}

    def _as_pinned(self, source: Source, item: Item) -> Source:
        """Tasks that share a repository share the revision that the first of them pinned."""
        if source.hub is None or source.revision or item.is_folder:
            return source
        earlier = [task.spec.source for task in self.locked(item).values()]
        return next((other for other in earlier if other.hub == source.hub), source)

    def _adopt(self, source: Source) -> Source:
        if self._pinning.copy is None:
            return source
        return self._workspace.fetcher.use_copy(
            source, self._pinning.copy, self._has_one_repository
        )

    def _list(self, source: Source) -> Listing:
        if source.url:
            return Listing(self._adopt(source), {})
        listing = self._workspace.fetcher.listing(self._adopt(source), self._pinning.update)
        found, note = listing.source.revision, self._workspace.reporter.note
        if found and source.revision is None:
            note(f"{source} has no known revision, so {found} is pinned")
        elif found != source.revision:
            note(f"{source}: revision {found} is pinned, in place of {source.revision}")
        elif source.hub and self._pinning.copy:
            note(f"{source} is pinned by the hashes of your copy, which the Hub has not confirmed")
        return listing

    def _locate(self, role: str, spec: TaskSpec, listing: Listing) -> list[FileRequest]:
        source, entries = listing.source, listing.entries
        if source.url:  # a web server has no listing, so the spec names each file
            entries = {path: Entry(path) for path in spec.files.get(role, [])}
            if not entries and role != "images":
                raise BadInput(f"{spec.name}: a url has no listing", f"List files.{role} in full.")
            paths = list(entries)
        else:
            card = partial(self._card, FileRequest(source, entries.get("README.md", Entry(""))))
            paths = locate.files_for(role, spec, list(entries), card)
        for path in (path for path in paths if not path.lower().endswith((".zip", ".parquet"))):
            limits.require_at_most(path, entries[path].size or 0, limits.DOCUMENT_BYTES, "bytes")
        return [
            FileRequest(
                source, replace(entries[path], sha256=spec.sha256.get(path, entries[path].sha256))
            )
            for path in paths
        ]

    def _read_card(self, card: FileRequest) -> str:
        path = self._workspace.store.path_of(self._workspace.fetcher.fetch([card])[card])
        return files.read(path, limits.SETTINGS_BYTES, str(card)).decode("utf-8-sig", "replace")
