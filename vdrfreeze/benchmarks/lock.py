"""Works out which files each task needs, fetches and reads them, and pins them in a lockfile."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import limits
from vdrfreeze.benchmarks import layouts, sensitive
from vdrfreeze.benchmarks.layouts import judgments, locate, pool
from vdrfreeze.benchmarks.resolve import DESCRIPTION, ResolvedTask, read_lockfile, write_lockfile
from vdrfreeze.benchmarks.tables import names
from vdrfreeze.catalog import defects
from vdrfreeze.catalog.identity import PinnedTask
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import READING, Benchmark, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.formats.revisions import Correction
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.workspace.sources.fetcher import Fetcher, WrongContent
from vdrfreeze.workspace.sources.listing import FINDINGS, Entry, FileRequest, Listing
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store

LOCKED_SETTINGS = ("layout", "where", "facets", "render", *READING)
UNCHANGED = "The lockfile is unchanged. If the difference is meant, fetch --update accepts it."
FETCH_ANEW = "The lockfile is unchanged. To pin anew, name the benchmark or its folder instead."
MAX_NAMED = 1000


class LockOptions(NamedTuple):
    """How a command treats lockfiles."""

    update: bool = False  # take what the source has now, whatever is pinned
    copy: Path | None = None  # a folder from which to take remote files
    pin_folders: bool = False  # write lockfiles for folders too


class TaskFiles(NamedTuple):
    """The files that one task needs."""

    task: ResolvedTask
    spec: TaskSpec  # with its revisions resolved
    files: dict[str, list[FileRequest]]  # by role
    pinned: LockedTask | None  # the lockfile entry that the files came from


class Fetched(NamedTuple):
    """The tasks that were read, in the order given, and the lockfiles of their benchmarks."""

    tasks: list[Task]
    lockfiles: list[Path]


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

    def plan(self, task: ResolvedTask, roles: Sequence[str] = ()) -> TaskFiles:
        """Return the task's files: those of the given `roles`, or all of them."""
        if pinned := self._pinned(task):
            pinned.spec.with_sources(self._use_copy)
            requests = {
                role: [FileRequest.pinned(pinned.spec.source_of(role), pin) for pin in pins]
                for role, pins in pinned.files.items()
                if role in roles or not roles
            }
            return TaskFiles(task, pinned.spec, requests, pinned)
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
        return TaskFiles(
            task, spec, {role: found for role, found in requests.items() if found}, None
        )

    def leftovers(self, plans: Sequence[TaskFiles]) -> list[list[Finding]]:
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
                    found += leftover_findings(listing, paths)
            by_plan.append(found)
        return by_plan

    def update_would_accept(self, plan: TaskFiles, wrong: WrongContent) -> bool:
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


def fetch_tasks(
    fetcher: Fetcher,
    resolved: Sequence[ResolvedTask],
    options: LockOptions,
    other_files: Sequence[FileRequest] = (),
    review: bool = False,
) -> Fetched:
    """Fetch and read tasks. Those that are pinned must match their lockfile; the rest get one.

    A folder is held to its lockfile only with --locked or `options.pin_folders`, and gets
    one only with the latter. `other_files` are fetched with the rest, so that one message names
    all that is missing. With `review`, queries also carry their answers.
    """
    store = fetcher.store
    planner = Planner(fetcher, resolved, options)
    plans = [planner.plan(task) for task in resolved]
    pins = _fetch_files(fetcher, planner, plans, other_files)

    tasks = []
    if fetcher.locked:
        _require_pinned_folders(planner, resolved, fetcher.reporter)
    unpinned: dict[Path, list[tuple[ResolvedTask, LockedTask]]] = defaultdict(list)
    shown_total = len(plans) if len(plans) > 1 else 0
    with fetcher.reporter.stage("Reading", shown_total, "task") as advance:
        for (named, spec, files, pinned), unread in zip(
            plans, planner.leftovers(plans), strict=True
        ):
            by_role = {role: [pins[file] for file in listed] for role, listed in files.items()}
            try:
                task = layouts.read(spec, by_role, store.path_of, review)
            except BadInput as error:
                raise naming_leftovers(error, unread) from error
            _warn(task, fetcher.reporter)
            tasks.append(replace(task, findings=task.findings + unread))
            as_read = LockedTask(spec, by_role, task.counts, unread)
            if named.is_folder and (options.pin_folders or fetcher.locked):
                pinned = planner.locked_tasks(named).get(spec.name)
            if pinned:
                settings = LOCKED_SETTINGS if fetcher.locked else READING
                advice = FETCH_ANEW if named.pinned else UNCHANGED
                _require_same(pinned, as_read, settings, task.concerned, advice)
            elif options.pin_folders or not named.is_folder:
                unpinned[named.lockfile].append((named, as_read))
            advance(1)

    sensitive.remember(store, tasks)
    for task in tasks:
        remember_folder(store, task)
    for path, additions in unpinned.items() if fetcher.writes_pins else ():
        _add_to_lockfile(store, path, additions[0][0].benchmark, [task for _, task in additions])
        fetcher.reporter.note(f"pinned {counted(len(additions), 'task')} in {path}")
    for path in {task.pinned_in or task.lockfile for task in resolved if not task.is_folder}:
        store.keep(path)
    lockfiles = [
        task.lockfile
        for task in resolved
        if not task.pinned and (options.pin_folders or not task.is_folder)
    ]
    return Fetched(tasks, list(dict.fromkeys(lockfiles)))


def fetch_by_role(fetcher: Fetcher, files: Mapping[str, list[FileRequest]]) -> dict[str, list[Pin]]:
    """Fetch one task's files, and return their pins by role. No lockfile is read or written."""
    pins = fetcher.fetch([file for listed in files.values() for file in listed])
    return {role: [pins[file] for file in listed] for role, listed in files.items()}


def remember_folder(store: Store, task: Task) -> None:
    """Note where a task's folder is, since a result has only its name."""
    if task.spec.source.folder:
        seen = {*remembered_folders(store, task), Path(task.spec.source.folder).resolve()}
        store.cache.put({_folder_key(task): sorted(map(str, seen))})


def remembered_folders(store: Store, task: PinnedTask) -> list[Path]:
    """Return the folders in which this store has seen a task, and which are still there."""
    key = _folder_key(task)
    return [Path(one) for one in store.cache.get_one(key, list[str]) or [] if Path(one).is_dir()]


def _folder_key(task: PinnedTask) -> bytes:
    return CacheKeys("folder", "all").key(task.spec.name, *sorted(sensitive.page_files(task)))


def _fetch_files(
    fetcher: Fetcher,
    planner: Planner,
    plans: Sequence[TaskFiles],
    other_files: Sequence[FileRequest],
) -> dict[FileRequest, Pin]:
    """Fetch every file. For one with other content, advise --update only if that would take it."""
    requests = [file for plan in plans for role in plan.files.values() for file in role]
    try:
        return fetcher.fetch([*requests, *other_files])
    except WrongContent as wrong:
        if any(planner.update_would_accept(plan, wrong) for plan in plans):
            raise CheckFailed(wrong.problem, UNCHANGED, wrong.evidence) from wrong
        raise


def _warn(task: Task, reporter: Reporter) -> None:
    """Show at once, before any long work, the findings that may make every score wrong."""
    for finding in task.findings:
        if finding.kind in judgments.WARNINGS:
            reporter.warn(f"{task.name}: {finding.message}: {finding.count:,}")


def _require_pinned_folders(
    planner: Planner, resolved: Sequence[ResolvedTask], reporter: Reporter
) -> None:
    """For --locked: a folder must have just its lockfile's tasks, and is warned of without one."""
    for path, folder in {task.lockfile: task for task in resolved if task.is_folder}.items():
        pinned = planner.locked_tasks(folder).keys()
        described = {spec.name for spec in folder.benchmark.tasks}
        name = folder.benchmark.name
        if not pinned:
            reporter.warn(f"{name} was never pinned, so --locked cannot check it; `fetch` pins it")
        elif pinned != described:
            differences = [f"{task} is pinned, and gone" for task in sorted(pinned - described)]
            differences += [f"{task} is not pinned" for task in sorted(described - pinned)]
            raise CheckFailed(f"{name} differs from its lockfile {path}", UNCHANGED, differences)


def _require_same(
    pinned: LockedTask,
    as_read: LockedTask,
    settings: Sequence[str],
    concerned: Sequence[Correction],
    advice: str,
) -> None:
    """Raise CheckFailed if a task differs in its files, its counts or one of these settings."""
    before, now = _hashes(pinned), _hashes(as_read)
    differences = [
        f"{path}: pinned {before.get(path, 'nothing')}, found {now.get(path, 'nothing')}"
        for path in sorted(before | now)
        if before.get(path) != now.get(path)
    ]
    if pinned.counts != as_read.counts:
        if concerned and not differences:
            fixes = "; ".join(map(revisions.lacked_by(1).__getitem__, concerned))
            differences.append(f"the files are as pinned, but the reader was corrected: it {fixes}")
        differences += [f"pinned {pinned.counts}", f"read   {as_read.counts}"]
    for setting in settings:
        if getattr(pinned.spec, setting) != getattr(as_read.spec, setting):
            differences.append(f"its setting `{setting}` has changed")
    if differences:
        raise CheckFailed(f"{as_read.spec.name} differs from its lockfile", advice, differences)


def _hashes(task: LockedTask) -> dict[str, str]:
    return {pin.path: f"sha256:{pin.sha256}" for pins in task.files.values() for pin in pins}


def _add_to_lockfile(
    store: Store, path: Path, benchmark: Benchmark, additions: Sequence[LockedTask]
) -> None:
    """Merge tasks into a lockfile, in the benchmark's order. Other processes may be adding too."""
    with store.lock_for(path):
        earlier = read_lockfile(path).tasks if path.exists() else []
        tasks = {task.spec.name: task for task in (*earlier, *additions)}
        order = {spec.name: number for number, spec in enumerate(benchmark.tasks)}
        ordered = sorted(tasks.values(), key=lambda task: order.get(task.spec.name, len(order)))
        write_lockfile(path, Lockfile(name=benchmark.name, tasks=ordered, groups=benchmark.groups))
    store.keep(path)


def leftover_findings(listing: Listing, used: Collection[str]) -> list[Finding]:
    """Return the findings for a folder, given the paths of the files that its tasks read.

    They come from listing the folder, so they cannot be worked out from the pinned files.
    """
    unused = [path for path in listing.entries if path not in used and path != DESCRIPTION]
    # What looks like a document comes first, since the terminal shows only a few.
    unused.sort(key=_is_document, reverse=True)
    hidden = [path for path in listing.hidden if path not in used]
    cases = {"unused-files": unused, "hidden-files": hidden, "own-outputs": listing.outputs}
    return [
        Finding(kind, len(paths), FINDINGS[kind], paths[:MAX_NAMED])
        for kind, paths in cases.items()
        if paths
    ]


def naming_leftovers(error: BadInput, found: Iterable[Finding]) -> BadInput:
    """Add to an error that a file which it misses is in the folder, and is not read."""
    cited = {names.stem(line.partition(" (")[0]) for line in error.evidence}
    unused = (path for one in found if one.kind == "unused-files" for path in one.examples)
    paths = [path for path in unused if _is_document(path) and names.stem(path) in cited]
    if not paths:
        return error
    advice = (
        "Only the folder documents/ is read, or the patterns in benchmark.toml. Move the files "
        'there, or set files = { documents = ["**.pdf"] } in benchmark.toml.'
    )
    outside = [f"{path} is in the folder, and outside the pool" for path in paths]
    return BadInput(error.problem, advice, [*error.evidence, *outside])


def _is_document(path: str) -> bool:
    return path.lower().endswith(pool.SUFFIXES)
