"""Collects the blobs that a bundle needs, and makes its index."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from vdrfreeze import limits
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import bundle, vectors
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.formats.manifest import FILE_NAME, Manifest
from vdrfreeze.formats.task import Task
from vdrfreeze.models import finding
from vdrfreeze.models.base import ModelFiles, require_passed
from vdrfreeze.pipeline import result_files
from vdrfreeze.pipeline.data import lock, reload, resolve, sensitive
from vdrfreeze.pipeline.data.plan import LockOptions
from vdrfreeze.pipeline.embed import result_vectors
from vdrfreeze.pipeline.render.page_job import RenderRequest
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.pipeline.text import language_files, stored
from vdrfreeze.pipeline.text.stage import needs_of
from vdrfreeze.store.refs import VectorRef
from vdrfreeze.store.vector_store import SHARD_BYTES
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows.bundles import descriptions
from vdrfreeze.workflows.bundles.inventory import Inventory
from vdrfreeze.workspace.workspace import Workspace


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
            manifest = result.retrieval()
            own = [] if manifest.system.reads_text else result_vectors.distinct_scores(manifest)
            for score in result_files.of(result).with_vectors or ([] if result.parents() else own):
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

    def index(self, carried: Collection[str]) -> bundle.Index:
        """Return the bundle's index, which leaves out the blobs that earlier bundles `carried`."""
        shards = list(self._write_shards())
        needed = sorted({*self._digests, *self.inventory.digests(), *self._pages.values(), *shards})
        if lost := [digest for digest in needed if not self.blobs.holds(digest)]:
            raise CheckFailed("blobs are missing or damaged", "Run `vdrfreeze store check`.", lost)
        sizes = {digest: self.blobs.path(digest).stat().st_size for digest in needed}
        return bundle.Index(
            version=1 if self._with_data else bundle.NO_DATA_VERSION,
            blobs={digest: size for digest, size in sizes.items() if digest not in carried},
            left_out={digest: size for digest, size in sizes.items() if digest in carried},
            lockfiles=_in_order(self._lockfiles),
            encoders=_in_order(self._encoders),
            results=_in_order(self._results),
            shards=shards,
            pages=self._pages,
        )

    def _require_allowed(self, tasks: Sequence[sensitive.PinnedTask]) -> None:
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
            for files in language_files.snapshots(self._ws.fetcher, needs.language_files):
                self.add_model(ModelFiles.of(files))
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
            stored.require(self._scratch.store, digest)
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


def _in_order(entries: Iterable[tuple[str, str]]) -> list[bundle.Entry]:
    return [bundle.Entry(name, blob) for name, blob in sorted(entries)]
