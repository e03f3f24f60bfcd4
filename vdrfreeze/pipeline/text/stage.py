"""Gives the text of each page of a task, from the sources that --text chose.

    text = TextStage(store, executor, "auto").of(task)
    text[row].text, text.refs[row].digest, text.record

A page's text is made once for a store, and every system shares it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from tempfile import TemporaryFile
from typing import IO, TypeVar

from vdrfreeze import canonical, parallel, version
from vdrfreeze.benchmarks import provided_text
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.choices import TextMode
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.page_text import HEADER, NO_TEXT, PageText
from vdrfreeze.formats.ranking import TextRecord, TextSource
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.executor import Executor, Job
from vdrfreeze.pipeline.render.page_job import in_reading_order
from vdrfreeze.pipeline.render.renderer import PageRenderer
from vdrfreeze.pipeline.text import layer, ocr
from vdrfreeze.pipeline.text.stored import TaskText
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

Item = TypeVar("Item")
RowText = tuple[int, PageText]  # a page's row in its task, and its text
PAGES_PER_LOOKUP = 500
LACKS = {
    "provided": "the benchmark gives no text for its pages",
    "layer": "no page has a text layer",
    "ocr": "OCR found no text on any page",
    "auto": "no page has any text",
}


class TextStage:
    """Makes pages' text through the cache. A `mode` of None means auto."""

    def __init__(self, store: Store, executor: Executor, mode: TextMode | None) -> None:
        self._store = store
        self._executor = executor
        self.mode: TextMode = mode or "auto"

    def check(self, degrades: bool) -> None:
        """Raise BadInput if --degrade was given, and the text would not come from the pixels."""
        if degrades and self.mode != "ocr":
            problem = f"--degrade changes pixels, and --text {self.mode} may not read them"
            raise BadInput(problem, "Add --text ocr.")

    def of(self, task: ProtocolTask) -> TaskText:
        """Return the text of a task's pages. Raises BadInput if none of them has any."""
        record = self.cached(task)
        if record is None:
            with TemporaryFile(dir=self._store.root) as spool:
                record = self._make(task, _TextFile(spool, len(task.pages)))
            self._store.cache.put({self._task_key(task): record})
        if set(record.pages) == {"none"}:
            raise BadInput(
                f"{task.base.name}: {LACKS[self.mode]}",
                "--text auto takes a column such as text or markdown, a PDF's text layer, or OCR.",
            )
        return TaskText(self._store, record)

    def cached(self, task: ProtocolTask) -> TextRecord | None:
        """Return the record of a task's text, if that has been made and is still in the store."""
        key = self._task_key(task)
        record = self._store.cache.get([key], TextRecord).get(key)
        return record if record and self._store.blobs.holds(record.sha256) else None

    def without_ocr(self, task: ProtocolTask) -> Iterator[RowText]:
        """Yield, in any order, the text that pages have from the benchmark or from their layer."""
        lacking = set(range(len(task.pages)))
        for source, read in (("provided", self._provided), ("layer", self._layers)):
            if self.mode in (source, "auto"):
                for row, text in read(task, sorted(lacking)):
                    if text != NO_TEXT:
                        lacking.remove(row)
                        yield row, text

    def ocr_rows(self, task: ProtocolTask, lacking: Sequence[int]) -> list[int]:
        """Return those of the rows that `without_ocr` left out, which OCR is to read."""
        if self.mode not in ("ocr", "auto"):
            return []
        return [row for row in lacking if self.mode == "ocr" or task.pages[row].location]

    def by_ocr(self, task: ProtocolTask, rows: Sequence[int]) -> Iterator[RowText]:
        """Render the pages in these rows, and yield what OCR reads on each, in any order."""
        if not rows:
            return
        renderer = PageRenderer(self._store, self._executor)
        (requests,) = renderer.render_tasks([task._replace(pages=[task.pages[r] for r in rows])])
        libraries = version.installed(*ocr.LIBRARIES)
        cache_keys = CacheKeys("ocr", ocr.settings(), self._executor.provider, libraries)
        keys = {request: cache_keys.key(renderer.rendered[request].pixels) for request in requests}
        items = {keys[r]: (r, renderer.for_worker(r)) for r in in_reading_order(keys)}
        reload.obtain(self._store, ocr.model_files())
        job = ocr.ReadByOcr([pin for _, pin in ocr.model_files()])
        self._run("Reading by OCR", job, items, 1)
        yield from self._cached({row: keys[r] for row, r in zip(rows, requests, strict=True)})

    def _make(self, task: ProtocolTask, file: "_TextFile") -> TextRecord:
        for row, text in self.without_ocr(task):
            file.add(row, text)
        rows = self.ocr_rows(task, file.lacking())
        for row, text in self.by_ocr(task, rows):
            file.add(row, text)
        for row in file.lacking():
            file.add(row, NO_TEXT)
        digest = self._store.blobs.put(file.lines())
        counts = dict(sorted(file.sources.items()))
        return TextRecord(self.mode, digest, counts, ocr.settings() if rows else None)

    def _provided(self, task: ProtocolTask, rows: Sequence[int]) -> Iterator[RowText]:
        row_of: dict[Hashable, int] = {
            provided_text.key(task.base, task.pages[row]): row for row in rows
        }
        for key, text in provided_text.read(task.base, self._store.path_of):
            if key in row_of:
                yield row_of.pop(key), PageText(source="provided", text=text)

    def _layers(self, task: ProtocolTask, rows: Sequence[int]) -> Iterator[RowText]:
        requests = {
            row: layer.request_for(location, task.base.spec.render)
            for row in rows
            if (location := task.pages[row].location) and location.kind == "pdf"
        }
        cache_keys = CacheKeys("text layer", version.installed(*layer.LIBRARIES))
        keys = {request: cache_keys.key(*request.cache_inputs) for request in requests.values()}
        items = {keys[request]: request for request in in_reading_order(keys)}
        self._run("Reading text layers", layer.ReadLayers(), items, layer.PAGES_PER_JOB)
        return self._cached({row: keys[request] for row, request in requests.items()})

    def _run(
        self, title: str, job: Job[Item, PageText], items: Mapping[bytes, Item], per_write: int
    ) -> None:
        """Do a job for those of the items whose keys the cache lacks, and cache the outputs."""
        missing: list[bytes] = []
        for keys in parallel.batches(items, PAGES_PER_LOOKUP):
            known = self._store.cache.get(keys, PageText)
            missing += [key for key in keys if key not in known]
        if not missing:
            return
        with self._executor.stage(title, len(missing), "page") as advance:
            outputs = self._executor.map(job, self._store, [items[key] for key in missing])
            for batch in parallel.batches(zip(missing, outputs, strict=True), per_write):
                self._store.cache.put(dict(batch))
                advance(len(batch))

    def _cached(self, keys: Mapping[int, bytes]) -> Iterator[RowText]:
        for batch in parallel.batches(keys.items(), PAGES_PER_LOOKUP):
            known = self._store.cache.get((key for _, key in batch), PageText)
            yield from ((row, known[key]) for row, key in batch)

    def _task_key(self, task: ProtocolTask) -> bytes:
        """Return a key that covers all that a task's text follows from."""
        base = task.base
        libraries = version.installed(*layer.LIBRARIES, *ocr.LIBRARIES)
        pixels = base.spec.render, task.protocol.images, repr(base.degradation)
        cache_keys = CacheKeys(
            "task text", self.mode, ocr.settings(), self._executor.provider, libraries, pixels
        )
        data = data_id(base.spec, base.files), canonical.digest(base.spec)
        return cache_keys.key(*data, *(page.id for page in task.pages))


class _TextFile:
    """Takes pages' text in any order, and gives it in the pool's. It waits in the file `spool`."""

    def __init__(self, spool: IO[bytes], pages: int) -> None:
        self._spool = spool
        self._offsets: list[int | None] = [None] * pages
        self._size = 0
        self.sources: Counter[TextSource] = Counter()

    def add(self, row: int, text: PageText) -> None:
        """Take the text of the page in this row."""
        self._offsets[row] = self._size
        self._size += self._spool.write(text.line())
        self.sources[text.source] += 1

    def lacking(self) -> list[int]:
        """Return the rows whose text has not been added."""
        return [row for row, offset in enumerate(self._offsets) if offset is None]

    def lines(self) -> Iterator[bytes]:
        """Yield the lines of the file, once no row is lacking."""
        yield HEADER
        for offset in self._offsets:
            self._spool.seek(offset or 0)
            yield self._spool.readline()
