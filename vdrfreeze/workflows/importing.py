"""Vectors from `--embeddings`. No page is drawn, and the result says that they were imported."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks import embeddings
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import counted
from vdrfreeze.retrieval import fixed
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows.supply import Supplied
from vdrfreeze.workflows.workspace import Workspace

FINDINGS = {"unused-vectors": "imported pages that are not in the pool, not ranked"}


class _Imported(NamedTuple):
    pin: Pin
    vectors: dict[str, VectorRef]  # by id


class ImportSupplier:
    def __init__(self, workspace: Workspace, folder: Path) -> None:
        if not folder.is_dir():
            raise Unavailable(f"there is no folder {folder}", embeddings.ADVICE)
        self._workspace = workspace
        self._folder = folder
        self._files: dict[Path, _Imported] = {}
        self.width: int | None = None
        self.trained_widths: Sequence[int] | None = None
        self.provider: str | None = None
        self.sees_pixels = False

    def needs(self) -> list[FileRequest]:
        return []

    def record(self) -> SystemRecord:
        pins = [file.pin for file in self._files.values()]
        return SystemRecord("imported-vectors", self._folder.resolve().name, files=pins)

    def supply(self, views: Sequence[ProtocolTask]) -> list[Supplied]:
        is_only_task = len({view.task.spec.name for view in views}) == 1
        supplied = []
        for view in views:
            queries = self._find("queries.parquet", view.task.spec.name, is_only_task)
            pages = self._find("pages.parquet", view.task.spec.name, is_only_task)
            self.width = self.width or embeddings.read_width(queries)
            of_queries = self._pick(queries, [query.id for query in view.queries], "query")
            of_pages = self._pick(pages, [page.id for page in view.pages], "page")
            unused = self._files[pages].vectors.keys() - {page.id for page in view.pages}
            findings = Findings(FINDINGS)
            findings.add("unused-vectors", *sorted(unused))
            supplied.append(Supplied(of_pages, of_queries, None, findings.summarise()))
        return supplied

    def _find(self, name: str, task: str, is_only_task: bool) -> Path:
        """A task's languages may share the file of their parent, such as vidore-v3/hr."""
        places = [task, task.partition("/")[2] or task]
        places += [task.rpartition("/")[0]] if task.count("/") > 1 else []
        places += [""] if is_only_task else []
        paths = [self._folder / place / name for place in dict.fromkeys(places)]
        for path in filter(Path.is_file, paths):
            return path
        evidence = [f"looked for {path}" for path in paths]
        raise Unavailable(f"there is no {name} for {task}", embeddings.ADVICE, evidence)

    def _pick(self, path: Path, ids: Sequence[str], noun: str) -> list[VectorRef]:
        if path not in self._files:
            self._files[path] = self._import(path)
        known = self._files[path].vectors
        if missing := [name for name in ids if name not in known]:
            raise BadInput(
                f"{path} has no vectors for {counted(len(missing), noun)}",
                f"Nothing is left out of a task silently. Its first id is {next(iter(known), '')}.",
                missing,
            )
        return [known[name] for name in ids]

    def _import(self, path: Path) -> _Imported:
        ids = embeddings.read_ids(path)
        if not (width := self.width):
            raise BadInput(f"{path} holds no vector", embeddings.ADVICE)
        pin = Pin.of(path.relative_to(self._folder).as_posix(), path)
        recipe = CacheKeys("import vectors", pin.sha256, width)
        keys = [recipe.key(row) for row in range(len(ids))]
        stored = self._workspace.shelf.find(keys)

        def new() -> Iterator[tuple[bytes, Embedding]]:
            for key, item in zip(keys, embeddings.read(path, width), strict=True):
                if key not in stored:
                    yield key, fixed.quantize(item)
                    advance(1)

        if len(stored) < len(keys):
            with self._workspace.stage("Importing", len(keys) - len(stored), "row") as advance:
                stored |= self._workspace.shelf.save(new())
        return _Imported(pin, {name: stored[key] for name, key in zip(ids, keys, strict=True)})
