"""Imports the vectors of `--embeddings`. No page is rendered, and the result says "imported"."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import files
from vdrfreeze.benchmarks import embeddings
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline.embed.source import TaskEmbeddings, empty_findings
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.progress import counted
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store
from vdrfreeze.store.vector_store import VectorRef

FINDINGS = {"unused-vectors": "imported pages that are not in the pool, not ranked"}


class _ImportedFile(NamedTuple):
    pin: Pin
    vectors: dict[str, VectorRef]  # by id


class PrecomputedSource:
    """An `EmbeddingSource` that reads pages.parquet and queries.parquet from a folder."""

    def __init__(self, store: Store, executor: Executor, folder: Path) -> None:
        if not folder.is_dir():
            raise Unavailable(f"there is no folder {folder}", embeddings.ADVICE)
        self._store = store
        self._executor = executor
        self._folder = folder
        self._files: dict[Path, _ImportedFile] = {}
        self.width: int | None = None
        self.trained_widths: Sequence[int] | None = None
        self.provider: str | None = None
        self.reads_pixels = False

    def required_files(self) -> list[FileRequest]:
        return []

    def record(self) -> SystemRecord:
        pins = [file.pin for file in self._files.values()]
        return SystemRecord("imported-vectors", self._folder.resolve().name, files=pins)

    def embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        is_only_task = len({task.base.spec.name for task in tasks}) == 1
        embedded = []
        for task in tasks:
            query_file = self._find("queries.parquet", task.base.spec.name, is_only_task)
            page_file = self._find("pages.parquet", task.base.spec.name, is_only_task)
            self.width = self.width or embeddings.read_width(query_file)
            page_ids = [page.id for page in task.pages]
            queries = self._pick(query_file, [query.id for query in task.queries], "query")
            found = TaskEmbeddings(self._pick(page_file, page_ids, "page"), queries)
            unused = Findings(FINDINGS)
            unused.add("unused-vectors", *sorted(self._files[page_file].vectors.keys() - page_ids))
            embedded.append(
                found._replace(findings=unused.summarise() + empty_findings(task, found))
            )
        return embedded

    def _find(self, file_name: str, task: str, is_only_task: bool) -> Path:
        """Find a task's file. Its languages may share their parent's, such as vidore-v3/hr."""
        folders = [task, task.partition("/")[2] or task]
        if task.count("/") > 1:
            folders.append(task.rpartition("/")[0])
        if is_only_task:
            folders.append("")
        paths = [self._folder / folder / file_name for folder in dict.fromkeys(folders)]
        for path in paths:
            if path.is_file():
                return path
        evidence = [f"looked for {path}" for path in paths]
        raise Unavailable(f"there is no {file_name} for {task}", embeddings.ADVICE, evidence)

    def _pick(self, path: Path, ids: Sequence[str], noun: str) -> list[VectorRef]:
        if path not in self._files:
            self._files[path] = self._import(path)
        known = self._files[path].vectors
        if missing := [name for name in ids if name not in known]:
            first = next(iter(known), "")
            raise BadInput(
                f"{path} has no vectors for {counted(len(missing), noun)}",
                f"Add them, or check that the ids are the task's. The file's first id is {first}.",
                missing,
            )
        return [known[name] for name in ids]

    def _import(self, path: Path) -> _ImportedFile:
        """Store a file's rows, and cache them under its hash once it proves not to have changed.

        Until then they are cached under the file's stamp too. An interrupted import resumes from
        those, and a file that was written meanwhile has another stamp, so they are never used.
        """
        with files.unchanged(path) as stamp:
            pin = Pin.of(path.relative_to(self._folder).as_posix(), path)
            ids = embeddings.read_ids(path)
            if not self.width:
                raise BadInput(f"{path} holds no vector", embeddings.ADVICE)
            cache_keys = CacheKeys("import vectors", pin.sha256, self.width)
            keys = [cache_keys.key(row) for row in range(len(ids))]
            stored = self._store.vectors.find(keys)
            provisional = {
                row: cache_keys.key(row, stamp) for row, key in enumerate(keys) if key not in stored
            }
            new = self._store_rows(path, self.width, provisional)
        confirmed = {keys[row]: new[key] for row, key in provisional.items()}
        self._store.cache.put(confirmed)
        stored |= confirmed
        return _ImportedFile(pin, {name: stored[key] for name, key in zip(ids, keys, strict=True)})

    def _store_rows(self, path: Path, width: int, keys: dict[int, bytes]) -> dict[bytes, VectorRef]:
        """Store these rows of a file under their keys, unless an earlier run did."""
        stored = self._store.vectors.find(keys.values())

        def quantized() -> Iterator[tuple[bytes, Embedding]]:
            for row, item in enumerate(embeddings.read(path, width)):
                if row in keys and keys[row] not in stored:
                    yield keys[row], fixed.quantize(item)
                    advance(1)

        if len(stored) < len(keys):
            with self._executor.stage("Importing", len(keys) - len(stored), "row") as advance:
                stored |= self._store.vectors.save(quantized())
        return stored
