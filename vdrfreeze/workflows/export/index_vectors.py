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
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats import index
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.outputs.folder import OutputFolder, Write
from vdrfreeze.report import exports
from vdrfreeze.report.columns import size
from vdrfreeze.results import result_vectors
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.retrieval import indexing, serving
from vdrfreeze.systems import kinds
from vdrfreeze.systems.base import IndexColumns, IndexEncoder
from vdrfreeze.workflows.export import parts
from vdrfreeze.workspace.store.refs import VectorRef
from vdrfreeze.workspace.workspace import Workspace

METADATA = {"format": "vdrfreeze-index", "version": "1"}
NAMES = ("pages.parquet", "queries.parquet")
SYSTEM_FILE = "system.json"
TEXT_FILE = "text.parquet"
OF_PAGES = [("id", pa.string()), ("document", pa.string()), ("page", pa.int32())]
OF_QUERIES = [("id", pa.string()), ("text", pa.string())]
QDRANT_NUMBERS = 2**20
SPARSE_ROWS_PER_GROUP = 4096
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

    def files(self, out: OutputFolder) -> Iterator[tuple[str, bytes | Write]]:
        """Yield each file's path within `out`, with its content or what writes it."""
        by_folder = exports.task_folders(self._result.manifest)
        if not self._result.manifest.parents:
            out.require_free(
                (folder + name for folder, _ in by_folder for name in NAMES), _is_export
            )
        for folder, task in by_folder:
            scored = next(self._result.scores(task.name, self._name))
            for name, content in self._files(scored):
                yield folder + name, content

    def _files(self, scored: Scored) -> Iterator[tuple[str, bytes | Write]]:
        """Yield an index. A fusion or a reranking has a folder for each of its parts instead."""
        if not scored.sources():
            writers = self._writers(scored)
            if writers is None:
                raise Unavailable(
                    f"{scored.result.name} has only rankings, and no index",
                    "Export those with --format trec.",
                )
            yield from zip(NAMES, writers, strict=True)
            return
        folders = {}
        for name, part in parts.first_stages(scored).items():
            if writers := self._writers(part):
                folders[part.result.manifest.result_id] = name
                yield from zip((f"{name}/{file}" for file in NAMES), writers, strict=True)
        if reader := next(
            (one for one in parts.all_of(scored) if one.sources() and one.score.text), None
        ):
            yield TEXT_FILE, partial(self._write_text, reader)
        yield (
            SYSTEM_FILE,
            pretty_json(
                {"format": "vdrfreeze-system", "version": 1, **parts.described(scored, folders)}
            ),
        )

    def _write_text(self, scored: Scored, path: Path) -> None:
        """Write the text that a reranker read: a row for each page or chunk."""
        task = scored.read(self._ws.store, self._copies)
        pages = scored.rows_of(task).pages
        texts = zip(pages, scored.text(self._ws, task) or (), strict=True)
        rows = (page_row(task.base, page, {"text": text.text}) for page, text in texts)
        schema = pa.schema([*OF_PAGES, ("text", pa.string())], self._metadata(scored))
        self._write(SPARSE_ROWS_PER_GROUP, schema, rows, len(pages), path)

    def _writers(self, scored: Scored) -> tuple[Write, Write] | None:
        if scored.score.has_vectors:
            return self._vector_writers(scored)
        if not scored.score.text:
            return None
        task = scored.read(self._ws.store, self._copies)
        encoder = kinds.from_result(self._ws, scored.result, self._copies).encoder(scored, task)
        return encoder and self._sparse_writers(scored, task, encoder)

    def _vector_writers(self, scored: Scored) -> tuple[Write, Write]:
        """Build a task's index, and raise CheckFailed unless it has the signed digest."""
        _, signed, score = scored
        stored = scored.vectors(self._ws.store)
        (spec,) = index.parse(score.index)
        task = scored.rows_of(scored.read(self._ws.store, self._copies))
        built = indexing.build(self._ws, stored.pages, [spec])
        entries = built[spec].of(stored.pages)
        is_whole = (len(entries), len(stored.queries)) == (len(task.pages), len(task.queries))
        if not is_whole or result_vectors.listing_digest(entries) != score.digests.index_vectors:
            problem = f"{signed.name}: the stored vectors do not give the signed index {spec}"
            raise CheckFailed(problem, "`vdrfreeze verify --depth scores` says more.")

        metadata = self._metadata(scored) | {"index_vectors": str(score.digests.index_vectors)}
        width = stored.pages[0].width
        numbers = entries.total("tokens") * spec.width(width) + bool(spec.rescore) * sum(
            ref.tokens * width for ref in stored.pages
        )
        self._ws.reporter.note(
            f"{scored.result.name}, {spec}: as float16 in Qdrant or LanceDB, a page takes "
            f"{size(2 * numbers / score.counts.pages)}"
        )
        widest = max(entry.tokens for entry in entries) * spec.width(width)
        if (
            max(widest, bool(spec.rescore) * width * max(r.tokens for r in stored.pages))
            >= QDRANT_NUMBERS
        ):
            self._ws.reporter.warn(
                f"Qdrant takes no page of {QDRANT_NUMBERS:,} numbers, as some have"
            )
        columns = [("vectors", _matrices(spec.width(width), pa.float32()))]
        if spec.rescore:
            columns.append(("full_vectors", _matrices(width, pa.float32())))
        of_pages = [*OF_PAGES, *columns]
        if any(entry.has_positions for entry in entries):
            of_pages.append(("positions", _matrices(2, pa.float64())))
        of_queries = [*OF_QUERIES, *columns]

        pages: dict[object, tuple[Page, VectorRef, VectorRef]] = {}
        for row, own in enumerate(zip(task.pages, entries, stored.pages, strict=True)):
            # Each chunk has a row. Otherwise, of rows with one id, the first counts.
            pages.setdefault(row if task.unchunked else own[0].id, own)
        load = self._ws.store.vectors.load
        page_rows = (
            page_row(task.base, page, serving.page_arrays(spec, load(entry), load(full)))
            for page, entry, full in pages.values()
        )
        query_rows = (
            {"id": query.id, "text": query.text, **serving.query_arrays(spec, load(ref))}
            for query, ref in zip(task.queries, stored.queries, strict=True)
        )
        largest = max(ref.tokens * ref.width for ref in (*entries, *stored.pages, *stored.queries))
        write = partial(self._write, max(1, NUMBERS_PER_GROUP // max(1, largest)))
        return (
            partial(write, pa.schema(of_pages, metadata), page_rows, len(pages)),
            partial(write, pa.schema(of_queries, metadata), query_rows, len(task.queries)),
        )

    def _sparse_writers(
        self, scored: Scored, task: ProtocolTask, encoder: IndexEncoder
    ) -> tuple[Write, Write]:
        columns = [("indices", pa.list_(pa.uint32())), ("values", pa.list_(pa.float32()))]
        pages = (page_row(task.base, *one) for one in encoder.pages(task))
        texts = [query.text for query in task.queries]
        queries = (
            {"id": query.id, "text": query.text, **arrays}
            for query, arrays in zip(task.queries, encoder.queries(texts), strict=True)
        )
        write = partial(self._write, SPARSE_ROWS_PER_GROUP)
        metadata = self._metadata(scored)
        return (
            partial(
                write,
                pa.schema([*OF_PAGES, *columns], metadata),
                pages,
                len(scored.rows_of(task).pages),
            ),
            partial(write, pa.schema([*OF_QUERIES, *columns], metadata), queries, len(texts)),
        )

    def _metadata(self, scored: Scored) -> dict[str, str]:
        about = {"result_id": scored.result.manifest.result_id, "task": scored.task.name}
        return METADATA | about | {"index": scored.score.index}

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


def page_row(task: Task, page: Page, arrays: IndexColumns) -> Row:
    """Return a page's row in an exported index."""
    location = page.location
    is_numbered = location and (location.kind == "pdf" or task.spec.layout == "documents")
    number = location.index + 1 if location and is_numbered else None
    return {"id": page.id, "document": page.document, "page": number, **arrays}


def _matrices(width: int, number: Any) -> Any:
    return pa.list_(pa.list_(number, width))


def _column(cells: Sequence[Any], kind: Any) -> Any:
    """Make an Arrow column. Its cells are plain values, or matrices, of which any may be None."""
    if not (pa.types.is_list(kind) and pa.types.is_fixed_size_list(kind.value_type)):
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
