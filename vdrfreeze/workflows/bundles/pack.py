"""`pack`: writes everything that some benchmarks or results need as one deterministic bundle."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import canonical, files, limits
from vdrfreeze.benchmarks import lock, reload, resolve, sensitive
from vdrfreeze.benchmarks.lock import LockOptions
from vdrfreeze.catalog.identity import PinnedTask
from vdrfreeze.choices import TEXT_MODES
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text import language_files, stored
from vdrfreeze.content.text.stage import needs_of
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import bundle, vectors
from vdrfreeze.formats.base import Pin, Record
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.formats.manifest import FILE_NAME, SUPERSEDED, Manifest
from vdrfreeze.formats.task import Task
from vdrfreeze.models import finding
from vdrfreeze.models.base import ModelFiles, require_passed
from vdrfreeze.outputs import file
from vdrfreeze.progress import Advance, Reporter
from vdrfreeze.results import result_files, result_vectors
from vdrfreeze.systems.kinds import class_named
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.verifier import kinds, signed_result
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows import experiment_file
from vdrfreeze.workflows.bundles import descriptions
from vdrfreeze.workspace.store import archive
from vdrfreeze.workspace.store.blobs import Blobs
from vdrfreeze.workspace.store.refs import VectorRef
from vdrfreeze.workspace.store.vector_store import SHARD_BYTES
from vdrfreeze.workspace.workspace import Workspace

KINDS = ("documents", "questions", "other_data", "models")

# What a file of each role holds. Any other role, such as qrels or predictions, is other data.
KINDS_BY_ROLE = {
    "documents": ("documents",),
    "corpus": ("documents",),
    "images": ("documents",),
    "questions": ("questions",),
    "queries": ("questions",),
    "answers": ("questions",),
    "rows": ("documents", "questions"),  # each row has a page and a question
}


class CarriedFiles(Record, frozen=True):
    """The files of one kind in a bundle. Files with the same content count once."""

    count: int
    bytes: int
    files: list[Pin]


class Inventory:
    """Sorts the pinned files of a bundle into KINDS."""

    def __init__(self) -> None:
        self._pins: dict[str, dict[str, Pin]] = {kind: {} for kind in KINDS}

    def add(self, kind: str, pins: Iterable[Pin]) -> None:
        """Add files of one kind."""
        for pin in pins:
            self._pins[kind].setdefault(pin.sha256, pin)

    def add_by_role(self, files: Mapping[str, list[Pin]]) -> None:
        """Add a task's files. One that holds both pages and questions is listed under both."""
        for role, pins in files.items():
            for kind in KINDS_BY_ROLE.get(role, ("other_data",)):
                self.add(kind, pins)

    def digests(self) -> set[str]:
        """Return the digests of all files so far."""
        return {digest for pins in self._pins.values() for digest in pins}

    def carried(self, blobs: Collection[str]) -> dict[str, CarriedFiles]:
        """Return, by kind, the files that are among a bundle's `blobs`."""
        by_kind = {}
        for kind, pins in self._pins.items():
            files = [pin for digest, pin in pins.items() if digest in blobs]
            by_kind[kind] = CarriedFiles(len(files), sum(pin.size for pin in files), files)
        return by_kind


class PackOptions(NamedTuple):
    """What to pack. The fields mirror the flags."""

    benches: Sequence[Bench]  # and results, and experiments
    encoders: Sequence[str] = ()
    protocols: Sequence[str] = ()
    pages: bool = False
    vectors: bool = False
    no_data: bool = False
    without: Sequence[Path] = ()
    part_size: int | None = None
    force: bool = False
    sensitive: bool = False


class Packed(Record, frozen=True):
    """A bundle that was just written, as --json prints it."""

    bundle_id: str
    parts: list[str]
    bytes: int
    blobs: int
    left_out: int  # the blobs that an earlier bundle carried
    encoders: list[str]
    contents: dict[str, CarriedFiles]  # documents, questions, other_data and models
    page_bytes: int  # like those of `contents`, before the bundle is compressed
    vector_bytes: int


class Contents:
    """Collects the blobs of benchmarks, results and encoders. They can be read through `blobs`.

    Every task is read, and every encoder is run, from the collected blobs alone, which proves that
    none is missing. Blobs that are made for the bundle go into a scratch store. Without
    `with_data`, pinned files are not collected, and a result's need not be in the store.
    """

    def __init__(self, ws: Workspace, with_data: bool, with_sensitive: bool) -> None:
        self._with_sensitive = with_sensitive
        self._with_data = with_data
        self._ws = ws
        self._scratch = ws.scratch()
        self.blobs = self._scratch.store.blobs
        self.inventory = Inventory()  # the pinned files
        self._digests: set[str] = set()  # of the results' own files, and of the entries
        self._lockfiles: set[tuple[str, str]] = set()  # each entry's name and blob
        self._encoders: set[tuple[str, str]] = set()
        self._results: set[tuple[str, str]] = set()
        self._tasks: list[Task] = []
        self._vectors: dict[str, VectorRef] = {}
        self._pages: dict[str, str] = {}

    def add_benchmarks(self, benches: Sequence[Bench], protocols: Sequence[str]) -> None:
        """Add the files of these benchmarks, fetching them if need be, and a lockfile for each."""
        resolved, _ = resolve.select(benches, protocols, self._ws.fetcher)
        tasks = lock.fetch_tasks(self._ws.fetcher, resolved, LockOptions()).tasks
        if self._with_data:
            self._require_allowed(tasks)
        by_benchmark = defaultdict(list)
        groups = {}
        for named, task in zip(resolved, tasks, strict=True):
            name = named.benchmark.name
            by_benchmark[name].append(LockedTask(task.spec, task.files, task.counts))
            groups[name] = named.benchmark.groups
            if self._with_data:
                self.inventory.add_by_role(task.files)
        for name, locked_tasks in by_benchmark.items():
            encoded = descriptions.encode_lockfile(name, locked_tasks, groups[name])
            self._lockfiles.add((name, self._add_bytes(encoded)))
        self._tasks += tasks
        for task in tasks if self._with_data else ():
            self._add_language_files(task)

    def add_result(self, result: SignedResult) -> None:
        """Add a result of any kind, with the data and the encoder from which it was made."""
        sealed = limits.read_file(result.folder / FILE_NAME, limits.MANIFEST_BYTES)
        self._results.add((result.folder.resolve().name, self._add_bytes(sealed)))
        for digest in result.files:
            self._add_bytes(result.read(digest))
        if kinds.of(result) is kinds.RETRIEVAL:
            for name, encoded in descriptions.result_lockfiles(result.retrieval()).items():
                self._lockfiles.add((name, self._add_bytes(encoded)))
        if self._with_data:
            self._add_data(result)

    def add_vectors(self, result: SignedResult) -> None:
        """Add a retrieval result's vectors. Raises Unavailable if the store lacks any."""
        if kinds.of(result) is kinds.RETRIEVAL:
            for score in result_files.of(result).with_vectors:
                found = result_vectors.find(self._ws.store, result, score)
                self._vectors |= {ref.digest: ref for ref in (*found.pages, *found.queries)}

    def add_model(self, files: ModelFiles | None) -> None:
        """Add a model's files, if it has any. A package must first pass its checks from them."""
        if files is None:
            return
        try:
            if files.loader:
                require_passed(
                    files.name, files.loader.check(self._scratch.store, self._ws.machine)
                )
        except BadInput as error:
            problem = f"encoder {files.name} is incomplete: {error.problem}"
            raise BadInput(problem, error.advice) from error
        self._encoders.add((files.name, self._add_bytes(files.description)))
        self.inventory.add("models", files.pins)

    def add_pages(self) -> None:
        """Render and add the PDF pages of all tasks so far. Images travel in their own files."""
        renderer = PageRenderer(self._scratch)
        renderer.render(
            RenderRequest.of(page, task)
            for task in self._tasks
            for page in task.pages
            if page.location and page.location.kind == "pdf"
        )
        renderer.require_no_errors()
        self._pages = {info.pixels: info.blob for info in renderer.rendered.values() if info.blob}

    def index(self, carried: Collection[str]) -> bundle.BundleIndex:
        """Return the bundle's index, which leaves out the blobs that earlier bundles `carried`."""
        shards = list(self._write_shards())
        needed = sorted({*self._digests, *self.inventory.digests(), *self._pages.values(), *shards})
        if lost := [digest for digest in needed if not self.blobs.holds(digest)]:
            raise CheckFailed("blobs are missing or damaged", "Run `vdrfreeze store check`.", lost)
        sizes = {digest: self.blobs.path(digest).stat().st_size for digest in needed}
        return bundle.BundleIndex(
            version=1 if self._with_data else bundle.NO_DATA_VERSION,
            blobs={digest: size for digest, size in sizes.items() if digest not in carried},
            left_out={digest: size for digest, size in sizes.items() if digest in carried},
            lockfiles=_in_order(self._lockfiles),
            encoders=_in_order(self._encoders),
            results=_in_order(self._results),
            shards=shards,
            pages=self._pages,
        )

    def _require_allowed(self, tasks: Sequence[PinnedTask]) -> None:
        if not self._with_sensitive:
            advice = f"{sensitive.ADVICE} --no-data leaves them out."
            sensitive.require_none(self._ws.store, tasks, advice)

    def _add_bytes(self, data: bytes) -> str:
        digest = self.blobs.put([data])
        self._digests.add(digest)
        return digest

    def _add_language_files(self, task: Task) -> None:
        """Add the files that OCR needs for a task's scans, or say that the bundle lacks them."""
        try:
            needs = needs_of(self._scratch, task)
            for snapshot in language_files.snapshots(self._ws.fetcher, needs.language_files):
                self.add_model(ModelFiles.of(snapshot))
        except (BadInput, Unavailable) as error:  # a visual model does without
            self._ws.reporter.warn(f"text systems cannot read {task.name}: {error.problem}")

    def _add_data(self, result: SignedResult) -> None:
        """Add the files that a result pins, and read its tasks and run its encoder from them."""
        sources = result_files.of(result)
        reload.obtain(self._scratch.store, [*sources.data, *sources.encoder])
        manifest = kinds.of(result).manifest(result)
        if not isinstance(manifest, Audit):
            self._require_allowed(manifest.tasks)
            for task in manifest.tasks:
                self.inventory.add_by_role(task.files)
        listed = self.inventory.digests()
        self.inventory.add("other_data", (p for _, p in sources.data if p.sha256 not in listed))
        self._add_text(sources)
        if isinstance(manifest, Manifest):
            for signed in manifest.tasks:
                if not signed.variant:
                    by_protocol = reload.protocol_tasks(
                        self._scratch.store, signed, (), manifest.run.revision
                    )
                    self._tasks.append(next(iter(by_protocol.values())).base)
            for one in manifest.lineage:
                self.add_model(finding.files_recorded(self._scratch.store, one.system))

    def _add_text(self, sources: result_files.ResultFiles) -> None:
        """Add the pages' text that a result names, and the files with which OCR read it."""
        for digest in sources.text:
            stored.require_stored(self._scratch.store, digest)
            size = self.blobs.path(digest).stat().st_size
            self.inventory.add("documents", [Pin(f"text-{digest[:16]}.jsonl", digest, size)])
        language_files.obtain(self._scratch.store, sources.ocr)
        for pin in dict.fromkeys(sources.ocr):
            self.add_model(ModelFiles.of(language_files.snapshot_of(self._scratch.fetcher, pin)))

    def _write_shards(self) -> Iterator[str]:
        """Write the vectors to new shards in order of digest: the store's own depend on timing."""
        shards = defaultdict(list)
        size = 0
        for _, ref in sorted(self._vectors.items()):
            shards[ref.width, size // SHARD_BYTES].append(ref)
            size += ref.size
        for refs in shards.values():
            items = [self._ws.store.vectors.load(ref) for ref in refs]
            yield self.blobs.put([vectors.encode_shard(items)])


def pack(ws: Workspace, options: PackOptions, out: Path) -> Packed:
    """Write a bundle to `out`, or to its numbered parts, in place of any earlier one."""
    options = _with_experiments(options, ws.reporter)
    named = [b._replace(name=name) for b in options.benches for name in _results_in(b.name)]
    results = [Path(name) for name, _ in named if signed_result.is_signed(Path(name))]
    options = options._replace(benches=[one for one in named if Path(one.name) not in results])
    if out.is_dir() or not options.part_size:
        file.require_free(out, "bundle", lambda path: archive.starts_bundle([path]), options.force)
    if options.vectors and not results:
        raise BadInput("--vectors packs a result's vectors", "Run eval, and name its result.")
    if options.no_data and (options.pages or options.encoders):
        flag = "--pages" if options.pages else "--encoder"
        problem = f"{flag} adds what --no-data leaves out: documents, questions and models"
        raise BadInput(problem, "Use one of them.")
    archive.check_destination(out, options.part_size)
    carried: set[str] = set()
    for path in options.without:
        earlier = bundle.decode(archive.index_bytes(archive.parts_of(path)), path)
        carried.update(earlier.blobs, earlier.left_out)

    contents = _collect(ws, options, results)
    index = contents.index(carried)
    encoded = canonical.encode(index)
    with ws.reporter.stage("Packing", sum(index.blobs.values()), "byte") as advance:
        members = _members(encoded, index, contents.blobs, advance)
        chunks = archive.encode(members, ws.machine.threads)
        parts = archive.write(out, chunks, options.part_size)
    return Packed(
        bundle_id=bundle.bundle_id(encoded),
        parts=[str(part) for part in parts],
        bytes=sum(part.stat().st_size for part in parts),
        blobs=len(index.blobs),
        left_out=len(index.left_out),
        encoders=[entry.name for entry in index.encoders],
        contents=contents.inventory.carried(index.blobs),
        page_bytes=sum(index.blobs.get(digest, 0) for digest in set(index.pages.values())),
        vector_bytes=sum(index.blobs.get(digest, 0) for digest in index.shards),
    )


def _results_in(name: str) -> list[str]:
    """Return the results in a folder that holds nothing else, and any other name as it is."""
    inside = sorted(Path(name).glob("[!.]*")) if Path(name).is_dir() else []
    results = list(filter(signed_result.is_signed, inside))
    others = [path for path in inside if path not in results and not (path / SUPERSEDED).is_dir()]
    is_parent = results and not others and not signed_result.is_signed(Path(name))
    return list(map(str, results)) if is_parent else [name]


def _collect(ws: Workspace, options: PackOptions, results: Sequence[Path]) -> Contents:
    """Collect all that `options` asks for."""
    contents = Contents(ws, not options.no_data, options.sensitive)
    if options.benches:
        contents.add_benchmarks(options.benches, options.protocols)
    for path in results:
        result = signed_result.read(path)
        contents.add_result(result)
        if options.vectors:
            contents.add_vectors(result)
    for name in options.encoders:
        spec = SystemSpec(encoder=name)
        if class_named(spec).model_of(spec) is not None:
            contents.add_model(finding.class_named(name).files_named(ws, name))
    if options.pages:
        contents.add_pages()
    return contents


def _members(
    encoded_index: bytes, index: bundle.BundleIndex, blobs: Blobs, advance: Advance
) -> Iterator[archive.Member]:
    """Yield the tar's members: the index, and then the blobs in order of digest."""
    yield bundle.INDEX_NAME, len(encoded_index), [encoded_index]
    for digest, size in sorted(index.blobs.items()):
        yield f"blobs/{digest}", size, files.chunks(blobs.path(digest))
        advance(size)


def _with_experiments(options: PackOptions, reporter: Reporter) -> PackOptions:
    """Put the benchmarks, protocols and encoders of each experiment in the place of its file."""
    benches = []
    for bench in options.benches:
        if not experiment_file.is_experiment(Path(bench.name)):
            benches.append(bench)
            continue
        plan = experiment_file.read(Path(bench.name), reporter)
        benches += plan.tasks.benches
        specs = [member.spec for member in plan.systems.values()]
        encoders = filter(None, (spec.encoder or spec.model for spec in specs))
        options = options._replace(
            encoders=list(dict.fromkeys([*options.encoders, *encoders])),
            protocols=[*options.protocols, *plan.tasks.protocols],
        )
        tasks = plan.tasks
        own = [bench.name, plan.policy, tasks.corrections, tasks.verdicts, tasks.leakage]
        own += dict.fromkeys(one.text for one in specs if one.text not in TEXT_MODES)
        listed = ", ".join(
            map(
                str, filter(None, own + [one.embeddings or one.run or one.service for one in specs])
            )
        )
        reporter.note(f"the bundle has what {bench.name} fetches or pins; carry {listed} beside it")
    return options._replace(benches=benches)


def _in_order(entries: Iterable[tuple[str, str]]) -> list[bundle.BundleEntry]:
    return [bundle.BundleEntry(name, blob) for name, blob in sorted(entries)]
