"""`pack`: everything that some benchmarks or results need, as one deterministic bundle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, catalog, digests, files, limits
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import bundle, manifest, vectors
from vdrfreeze.formats.base import Record, Source, pretty_json
from vdrfreeze.formats.benchmark import Group
from vdrfreeze.formats.lockfile import LockedTask, Lockfile
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.task import Task
from vdrfreeze.store import archive
from vdrfreeze.store.vector_store import SHARD_BYTES, VectorRef
from vdrfreeze.workflows import (
    freezing,
    needs,
    packages,
    replay,
    selection,
    signed,
    stored_vectors,
    unpacking,
)
from vdrfreeze.workflows.drawing import Drawer, picture_of
from vdrfreeze.workflows.encoding import require_passed
from vdrfreeze.workflows.planning import Pinning
from vdrfreeze.workflows.workspace import Workspace


class Request(NamedTuple):
    names: Sequence[str]  # benchmarks and results
    encoders: Sequence[str] = ()
    protocols: Sequence[str] = ()
    pages: bool = False
    vectors: bool = False
    without: Sequence[Path] = ()
    part_size: int | None = None
    locked: bool = False


class Packed(Record, frozen=True):
    bundle_id: str
    parts: list[str]
    bytes: int
    blobs: int
    left_out: int
    encoders: list[str]


def pack(workspace: Workspace, request: Request, out: Path) -> Packed:
    results = [Path(name) for name in request.names if signed.is_signed(Path(name))]
    files.refuse_folder(out, "a bundle", "bundle.tar.zst")
    if request.vectors and not results:
        raise BadInput("--vectors packs a result's vectors", "Run eval, and name its result.")
    carried: set[str] = set()
    for earlier in map(unpacking.read_index, request.without):
        carried |= earlier.blobs.keys() | earlier.left_out.keys()

    load = _Load(workspace)
    if benches := [name for name in request.names if Path(name) not in results]:
        load.add_benchmarks(benches, request)
    for result in results:
        load.add_result(signed.read(result, None), request.vectors)
    for name in request.encoders:
        load.add_encoder(packages.named(workspace, name, locked=request.locked))
    index = load.index(request.pages, carried)
    encoded = canonical.encode(index)

    def members() -> Iterator[archive.Member]:
        yield bundle.INDEX_NAME, len(encoded), [encoded]
        for digest, size in sorted(index.blobs.items()):
            yield f"blobs/{digest}", size, files.chunks(load.blobs.path(digest))
            advance(size)

    with workspace.reporter.stage("Packing", sum(index.blobs.values()), "byte") as advance:
        parts = archive.write(out, archive.encode(members(), workspace.threads), request.part_size)
    return Packed(
        bundle_id=f"sha256:{digests.of_bytes(encoded)}",
        parts=[str(part) for part in parts],
        bytes=sum(part.stat().st_size for part in parts),
        blobs=len(index.blobs),
        left_out=len(index.left_out),
        encoders=[entry.name for entry in index.encoders],
    )


class _Load:
    """It is complete because every task was read, and every encoder run, from these blobs alone."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._scratch = workspace.scratch()
        self.blobs = self._scratch.store.blobs
        self._needed: set[str] = set()
        self._entries: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._tasks: list[Task] = []
        self._vectors: dict[str, VectorRef] = {}

    def add_benchmarks(self, benches: Sequence[str], request: Request) -> None:
        items, _ = selection.select(benches, request.protocols, self._workspace.reporter)
        tasks = freezing.freeze(self._workspace, items, Pinning(locked=request.locked)).tasks
        for name, benchmark in {item.benchmark.name: item.benchmark for item in items}.items():
            own = [
                task for item, task in zip(items, tasks, strict=True) if item.benchmark.name == name
            ]
            self._add_lockfile(
                name, [LockedTask(t.spec, t.files, t.counts) for t in own], benchmark.groups
            )
        self._tasks += tasks

    def add_result(self, result: signed.Signed, with_vectors: bool) -> None:
        sealed = files.read(result.folder / manifest.FILE_NAME, limits.MANIFEST_BYTES)
        self._add("results", result.folder.resolve().name, sealed)
        for subject in result.statement.subject:
            self._needed.add(self.blobs.put([result.read(subject.digest.sha256)]))
        pins = needs.pins_of(result)
        replay.obtain(self._scratch, pins)
        self._needed.update(pin.sha256 for _, pin in pins)
        if result.statement.predicate_type != manifest.PREDICATE_TYPE:
            return
        claims = result.retrieval()
        self._add_tasks_of(claims)
        if claims.system.kind == "package":
            self.add_encoder(packages.recorded(self._scratch, claims.system))
        scores = {
            (s.digests.pool, s.digests.query_vectors): s for t in claims.tasks for s in t.results
        }
        for score in scores.values() if with_vectors else ():
            found = stored_vectors.find(self._workspace, result, score)
            self._vectors |= {item.digest: item for item in (*found.pages, *found.queries)}

    def add_encoder(self, model: packages.PackageModel) -> None:
        try:
            require_passed(model.name, model.check())
        except BadInput as error:
            raise BadInput(
                f"encoder {model.name} is incomplete: {error.problem}", error.advice
            ) from error
        self._add("encoders", model.name, msgspec.toml.encode(model.pinned_spec()))
        self._needed.update(pin.sha256 for pin in model.pins)

    def index(self, with_pages: bool, carried: set[str]) -> bundle.Index:
        pages, shards = self._pages() if with_pages else {}, list(self._shards())
        needed = sorted({*self._needed, *pages.values(), *shards})
        if lost := [digest for digest in needed if not self.blobs.holds(digest)]:
            raise CheckFailed("blobs are missing or damaged", "Run `vdrfreeze store check`.", lost)
        sizes = {digest: self.blobs.path(digest).stat().st_size for digest in needed}
        return bundle.Index(
            blobs={digest: size for digest, size in sizes.items() if digest not in carried},
            left_out={digest: size for digest, size in sizes.items() if digest in carried},
            lockfiles=self._listed("lockfiles"),
            encoders=self._listed("encoders"),
            results=self._listed("results"),
            shards=shards,
            pages=pages,
        )

    def _add_tasks_of(self, claims: Manifest) -> None:
        by_family = defaultdict(list)
        for claimed in (task for task in claims.tasks if not task.variant):
            task = next(iter(replay.views_of(self._scratch, claimed).values())).task
            by_family[task.name.partition("/")[0]].append(
                LockedTask(task.spec, task.files, task.counts)
            )
            self._tasks.append(task)
        for name, tasks in by_family.items():
            known = catalog.choose(name) if not tasks[0].spec.source.folder else None
            whole = [
                Group(n, m.parts)
                for n, m in claims.summary.items()
                if m.tasks == m.expected and "+" not in n
            ]
            self._add_lockfile(name, tasks, known.benchmark.groups if known else whole)

    def _add_lockfile(self, name: str, tasks: Iterable[LockedTask], groups: list[Group]) -> None:
        def nameless(source: Source) -> Source:
            """Where a folder lay on this machine is no part of the bundle."""
            return (
                replace(source, folder=f"../{Path(source.folder).name}")
                if source.folder
                else source
            )

        moved = [replace(task, spec=selection.with_sources(task.spec, nameless)) for task in tasks]
        self._add("lockfiles", name, pretty_json(Lockfile(name=name, tasks=moved, groups=groups)))
        self._needed.update(
            p.sha256 for task in moved for pins in task.files.values() for p in pins
        )

    def _add(self, kind: str, name: str, data: bytes) -> None:
        self._needed.add(digest := self.blobs.put([data]))
        self._entries[kind].add((name, digest))

    def _listed(self, kind: str) -> list[bundle.Entry]:
        return [bundle.Entry(*entry) for entry in sorted(self._entries[kind])]

    def _pages(self) -> dict[str, str]:
        """Stored images travel in their own files, so these are the PDFs' pages."""
        drawer = Drawer(self._scratch)
        drawer.draw(
            picture_of(p, t)
            for t in self._tasks
            for p in t.pages
            if p.location and p.location.kind == "pdf"
        )
        drawer.require_no_faults()
        return {drawn.pixels: drawn.blob for drawn in drawer.drawn.values() if drawn.blob}

    def _shards(self) -> Iterator[str]:
        """The store's shards depend on timing, so the vectors are laid out anew, in order."""
        groups, size = defaultdict(list), 0
        for item in sorted(self._vectors.values(), key=lambda item: item.digest):
            groups[item.width, size // SHARD_BYTES].append(item)
            size += item.size
        for items in groups.values():
            yield self.blobs.put([vectors.encode_shard([*map(self._workspace.shelf.load, items)])])
