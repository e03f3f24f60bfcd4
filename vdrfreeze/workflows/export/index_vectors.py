"""Exports the very index that a result measured, and its queries, as Parquet for a search engine.

`eval --embeddings` reads the files too. Their metadata names the result and the index.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vdrfreeze import limits, parallel
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import TaskResult
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.outputs.folder import OutputFolder, Write
from vdrfreeze.report import exports
from vdrfreeze.results import result_vectors
from vdrfreeze.results.result import Result
from vdrfreeze.retrieval import indexing, serving
from vdrfreeze.workspace.store.refs import VectorRef
from vdrfreeze.workspace.workspace import Workspace

METADATA = {"format": "vdrfreeze-index", "version": "1"}
NAMES = ("pages.parquet", "queries.parquet")
FULL = IndexSpec("full")
NUMBERS_PER_GROUP = 4 * limits.MIB  # of a Parquet row group, which bounds the memory

Row = dict[str, Any]


class IndexExport:
    """Exports one index, under each task's first protocol and without variants.

    The default index is the result's first. With several tasks, each has a folder.
    """

    def __init__(
        self,
        ws: Workspace,
        result: Result,
        name: str | None,
        copies: Sequence[Path],
    ) -> None:
        self._ws = ws
        self._result = result
        self._name = result.index(name)
        self._copies = copies

    def files(self, out: OutputFolder) -> Iterator[tuple[str, Write]]:
        """Yield each file's path within `out`, with the function that writes it."""
        by_folder = exports.task_folders(self._result.manifest)
        out.require_free((folder + name for folder, _ in by_folder for name in NAMES), _is_export)
        for folder, task in by_folder:
            yield from zip((folder + name for name in NAMES), self._writers(task), strict=True)

    def _writers(self, signed: TaskResult) -> tuple[Write, Write]:
        """Build a task's index, and raise CheckFailed unless it has the signed digest."""
        scored = next(self._result.scores(signed.name, self._name))
        score = scored.score
        stored = scored.vectors(self._ws.store)
        (spec,) = index.parse(self._name)
        task = scored.rows_of(scored.read(self._ws.store, self._copies))
        built = indexing.build(self._ws, stored.pages, [spec])
        entries = built[spec].of(stored.pages)
        is_whole = (len(entries), len(stored.queries)) == (len(task.pages), len(task.queries))
        if not is_whole or result_vectors.listing_digest(entries) != score.digests.index_vectors:
            problem = f"{signed.name}: the stored vectors do not give the signed index {spec}"
            raise CheckFailed(problem, "`vdrfreeze verify --depth scores` says more.")

        metadata = METADATA | {
            "result_id": self._result.manifest.result_id,
            "task": signed.name,
            "index": self._name,
            "index_vectors": str(score.digests.index_vectors),
        }
        width = stored.pages[0].width
        columns = [("vectors", _matrices(spec.width(width), pa.float32()))]
        if spec.rescore:
            columns.append(("full_vectors", _matrices(width, pa.float32())))
        of_pages = [("id", pa.string()), ("document", pa.string()), ("page", pa.int32()), *columns]
        if any(entry.has_positions for entry in entries):
            of_pages.append(("positions", _matrices(2, pa.float64())))
        of_queries = [("id", pa.string()), ("text", pa.string()), *columns]

        pages: dict[object, tuple[Page, VectorRef, VectorRef]] = {}
        for row, parts in enumerate(zip(task.pages, entries, stored.pages, strict=True)):
            # Each chunk has a row. Otherwise, of rows with one id, the first counts.
            pages.setdefault(row if task.unchunked else parts[0].id, parts)
        page_rows = (self._page_row(task.base, spec, *parts) for parts in pages.values())
        query_rows = (
            {"id": query.id, "text": query.text, **self._query_vectors(spec, ref)}
            for query, ref in zip(task.queries, stored.queries, strict=True)
        )
        largest = max(ref.tokens * ref.width for ref in (*entries, *stored.pages, *stored.queries))
        write = partial(self._write, max(1, NUMBERS_PER_GROUP // max(1, largest)))
        return (
            partial(write, pa.schema(of_pages, metadata), page_rows, len(pages)),
            partial(write, pa.schema(of_queries, metadata), query_rows, len(task.queries)),
        )

    def _page_row(
        self, task: Task, spec: IndexSpec, page: Page, entry: VectorRef, full: VectorRef
    ) -> Row:
        location = page.location
        is_numbered = location and (location.kind == "pdf" or task.spec.layout == "documents")
        item = self._ws.store.vectors.load(entry)
        row = {
            "id": page.id,
            "document": page.document,
            "page": location.index + 1 if location and is_numbered else None,
            "vectors": serving.page_floats(item, spec),
            "positions": item.positions,
        }
        if spec.rescore:
            row["full_vectors"] = serving.page_floats(self._ws.store.vectors.load(full), FULL)
        return row

    def _query_vectors(self, spec: IndexSpec, ref: VectorRef) -> Row:
        query = self._ws.store.vectors.load(ref)
        return {
            "vectors": serving.query_floats(query, spec),
            "full_vectors": serving.query_floats(query, FULL),
        }

    def _write(
        self, rows_per_group: int, schema: Any, rows: Iterable[Row], count: int, path: Path
    ) -> None:
        """Write Parquet. Its dictionary encoding keeps a number close to its measured bits."""
        with (
            self._ws.reporter.stage("Writing", count, "row") as advance,
            pq.ParquetWriter(path, schema, compression="zstd") as writer,
        ):
            for group in parallel.batches(rows, rows_per_group):
                columns = [_column([row[f.name] for row in group], f.type) for f in schema]
                writer.write_table(pa.table(columns, schema=schema))
                advance(len(group))


def _matrices(width: int, number: Any) -> Any:
    return pa.list_(pa.list_(number, width))


def _column(cells: Sequence[Any], kind: Any) -> Any:
    """Make an Arrow column. Its cells are plain values, or matrices, of which any may be None."""
    if not pa.types.is_list(kind):
        return pa.array(cells, kind)
    width = kind.value_type.list_size
    empty = np.empty((0, width), np.float32)
    matrices: list[NDArray[Any]] = [empty if cell is None else cell for cell in cells]
    numbers = pa.array(np.concatenate(matrices).ravel(), kind.value_type.value_type)
    return pa.ListArray.from_arrays(
        pa.array(np.cumsum([0, *map(len, matrices)]), pa.int32()),
        pa.FixedSizeListArray.from_arrays(numbers, width),
        mask=pa.array([cell is None for cell in cells]),
    )


def _is_export(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError):
        metadata = pq.read_schema(path).metadata or {}
        return bool(metadata.get(b"format") == METADATA["format"].encode())
    return False
