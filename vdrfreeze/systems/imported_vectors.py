"""Imports the vectors of `--embeddings`. No page is rendered, and the result says "imported"."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import compress, count, filterfalse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import files
from vdrfreeze.benchmarks import embeddings
from vdrfreeze.benchmarks.foreign_ids import ForeignIds
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import index
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.models.source import TaskEmbeddings, empty_findings, require_pixels
from vdrfreeze.parallel import batches
from vdrfreeze.progress import counted
from vdrfreeze.retrieval import fixed
from vdrfreeze.systems import import_checks
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.refs import REFS_AT_ONCE, RefTable, VectorRef
from vdrfreeze.workspace.workspace import Workspace

FINDINGS = {
    "unused-vectors": "imported pages that are not in the pool, not ranked",
    "unused-query-vectors": "imported queries that the task lacks, ignored",
    "unnamed-rows": "files of vectors with no ids, whose rows are taken in the task's order",
    "not-coordinates": "files of vectors whose numbers can hardly be coordinates",
}


class _ImportedFile(NamedTuple):
    name: str  # within the folder
    ids: list[str] | None  # None: nothing names the rows
    vectors: RefTable
    oddity: str | None  # what its numbers seem to be, if not coordinates


class _Named(NamedTuple):
    """A file's vectors, and the id of each row."""

    ids: list[str]
    vectors: RefTable

    def other_ids(self, used: Iterable[str]) -> list[str]:
        """Return the ids that are not among these, in order."""
        return sorted(set(filterfalse(set(used).__contains__, self.ids)))


class PrecomputedSource:
    """An `EmbeddingSource` that reads a file of pages and a file of queries from a folder."""

    def __init__(self, ws: Workspace, folder: Path) -> None:
        if not folder.is_dir():
            raise Unavailable(f"there is no folder {folder}", embeddings.ADVICE)
        self._ws = ws
        self._folder = folder
        self._pins: dict[Path, list[Pin]] = {}  # of each file, and of any list of its ids
        self._files: dict[Path, _ImportedFile] = {}  # only while `embed` runs
        self._orders: dict[tuple[Path, str], list[str]] = {}  # by file and task
        self.width: int | None = None
        self.trained_widths: Sequence[int] | None = None
        self.provider: str | None = None
        self.default_indexes: Sequence[str] = index.DEFAULTS

    def check(self, degrades: bool) -> None:
        require_pixels(False, degrades)

    def required_files(self) -> list[FileRequest]:
        return []

    def costs(self, task: ProtocolTask) -> Costs:
        return Costs()

    def record(self) -> SystemRecord:
        pins = [pin for of_file in self._pins.values() for pin in of_file]
        return SystemRecord("imported-vectors", self._folder.resolve().name, files=pins)

    def forecast(self, workload: Workload, specs: Sequence[IndexSpec]) -> Forecast:
        return Forecast()  # which files a task uses, and what they hold, is known only on reading

    def rows_of(self, task: ProtocolTask) -> ProtocolTask:
        return task

    def embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        is_only_task = len({task.base.spec.name for task in tasks}) == 1
        embedded = [self._embed_task(task, is_only_task) for task in tasks]
        self._files.clear()
        self._orders.clear()
        return embedded

    def _embed_task(self, task: ProtocolTask, is_only_task: bool) -> TaskEmbeddings:
        base = task.base
        query_file = self._find("queries", base.spec.name, is_only_task)
        page_file = self._find("pages", base.spec.name, is_only_task)
        self.width = self.width or embeddings.read_width(query_file)
        findings = Findings(FINDINGS)
        page_ids = [page.id for page in task.pages]
        query_ids = [query.id for query in task.queries]
        in_order = sorted(base.queries + base.unjudged_queries, key=lambda query: query.row)
        all_queries = [query.id for query in in_order]
        of_queries = self._named(query_file, base, all_queries, findings)
        queries = list(_pick(query_file, of_queries, query_ids, "query"))
        of_pages = self._named(page_file, base, [page.id for page in base.pages], findings)
        found = TaskEmbeddings(_pick(page_file, of_pages, page_ids, "page"), queries)
        foreign = cache(partial(ForeignIds.of, base))  # which only a file with other ids needs
        findings.add("unused-vectors", *(foreign().name(n) for n in of_pages.other_ids(page_ids)))
        if is_only_task:  # several tasks may share a file
            unused = of_queries.other_ids([*all_queries, *query_ids])
            findings.add(
                "unused-query-vectors", *(f"query {foreign().name(name)}" for name in unused)
            )
        collapsed = import_checks.vector_findings(
            self._ws.store.vectors, task, found.pages, queries
        )
        all_findings = findings.summarise() + collapsed + empty_findings(task, found)
        return found._replace(findings=all_findings)

    def _find(self, stem: str, task: str, is_only_task: bool) -> Path:
        """Find a task's file. Its languages may share their parent's, such as vidore-v3/hr.

        Parquet wins over arrays beside it, from which it was most likely made.
        """
        folders = [task, task.partition("/")[2] or task]
        if task.count("/") > 1:
            folders.append(task.rpartition("/")[0])
        if is_only_task:
            folders.append("")
        paths = [self._folder / folder / f"{stem}.parquet" for folder in dict.fromkeys(folders)]
        for suffixes in (embeddings.SUFFIXES[:1], embeddings.SUFFIXES[1:]):
            for path in paths:
                found = [file for file in map(path.with_suffix, suffixes) if file.is_file()]
                if len(found) > 1:
                    problem = f"the {stem} of {task} could be in any of several files"
                    raise BadInput(problem, "Keep one of them.", list(map(str, found)))
                if found:
                    return found[0]
        evidence = [f"looked for {path}, or {', '.join(embeddings.SUFFIXES[1:])}" for path in paths]
        raise Unavailable(f"there is no {stem}.parquet for {task}", embeddings.ADVICE, evidence)

    def _named(self, path: Path, task: Task, in_order: list[str], findings: Findings) -> _Named:
        """Return a file's vectors and ids. Rows that nothing names take the ids `in_order`."""
        if path not in self._files:
            self._files[path] = self._import(path)
        file = self._files[path]
        if file.oddity:
            findings.add("not-coordinates", f"{file.name}: {file.oddity}")
        if file.ids is not None:
            return _Named(file.ids, file.vectors)
        findings.add("unnamed-rows", file.name)
        # A variant has the rows of its original, which comes first, but may leave some out.
        in_order = self._orders.setdefault((path, task.spec.name), in_order)
        if len(in_order) != len(file.vectors):
            raise BadInput(
                f"{path} has {len(file.vectors):,} rows and no ids, and {task.name} has "
                f"{len(in_order):,} {path.stem}",
                f"Write each row's id on a line of {embeddings.ids_file(path)}.",
            )
        return _Named(in_order, file.vectors)

    def _import(self, path: Path) -> _ImportedFile:
        """Store a file's rows, and cache them under its hash once it proves not to have changed.

        Until then they are cached under the file's stamp too. An interrupted import resumes from
        those, and a file that was written meanwhile has another stamp, so they are never used.
        """
        with files.unchanged(path) as stamp:
            pin = self._pin(path)
            listing = embeddings.ids_file(path)
            has_listing = path.suffix != ".parquet" and listing.is_file()
            self._pins[path] = [pin, self._pin(listing)] if has_listing else [pin]
            ids = embeddings.read_ids(path)
            if not self.width:
                raise BadInput(f"{path} holds no vector", embeddings.ADVICE)
            cache_keys = CacheKeys("import vectors", pin.sha256, self.width)
            rows = range(ids if isinstance(ids, int) else len(ids))
            is_new = np.zeros(len(rows), np.bool_)

            def stored() -> Iterator[VectorRef]:
                for row, ref in enumerate(
                    self._ws.store.vectors.find_each(map(cache_keys.key, rows))
                ):
                    is_new[row] = ref is None
                    if ref:
                        yield ref

            vectors = RefTable.of(stored())
            self._store_rows(path, self.width, is_new, lambda row: cache_keys.key(row, stamp))
            first_rows = embeddings.sample(path, self.width, import_checks.SAMPLE)
        if is_new.any():
            for batch in batches(compress(rows, is_new), REFS_AT_ONCE):
                new = self._ws.store.vectors.table(cache_keys.key(row, stamp) for row in batch)
                self._ws.store.cache.put(dict(zip(map(cache_keys.key, batch), new, strict=True)))
            vectors = self._ws.store.vectors.table(map(cache_keys.key, rows))
        oddity = import_checks.not_coordinates(first_rows)
        return _ImportedFile(pin.path, None if isinstance(ids, int) else ids, vectors, oddity)

    def _pin(self, path: Path) -> Pin:
        return Pin.of(path.relative_to(self._folder).as_posix(), path)

    def _store_rows(
        self, path: Path, width: int, is_new: NDArray[np.bool_], key_of: Callable[[int], bytes]
    ) -> None:
        """Store the new rows of a file under their keys, unless an earlier run did."""
        earlier = self._ws.store.vectors.find_each(map(key_of, compress(count(), is_new)))
        is_missing = is_new.copy()
        is_missing[is_new] = [ref is None for ref in earlier]

        def quantized() -> Iterator[tuple[bytes, Embedding, int]]:
            for row, item in enumerate(embeddings.read(path, width)):
                if row < len(is_missing) and is_missing[row]:
                    yield key_of(row), fixed.quantize(item), 0
                    advance(1)

        if total := int(is_missing.sum()):
            with self._ws.stage("Importing", total, "row") as advance:
                self._ws.store.vectors.save_groups(quantized())


def _pick(path: Path, named: _Named, ids: list[str], noun: str) -> RefTable:
    """Return the vectors of these ids. Raises BadInput if the file at `path` lacks any."""
    if ids == named.ids:
        return named.vectors
    known = {name: row for row, name in enumerate(named.ids)}
    if missing := [name for name in ids if name not in known]:
        first = next(iter(known), "")
        advice = f"Add them, or check that the ids are the task's. The file's first id is {first}."
        if import_checks.is_off_by_one(ids, known):
            advice = f"Its ids look shifted by one: it starts at {first}, and the task at {ids[0]}."
        raise BadInput(f"{path} has no vectors for {counted(len(missing), noun)}", advice, missing)
    return named.vectors.take([known[name] for name in ids])
