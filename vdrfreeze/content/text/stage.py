"""Gives the text of each page of a task, from the sources that --text chose.

    text = TextStage(store, ws, "auto").of(task)
    text[row].text, text.refs[row].digest, text.record

A page's text is made once for a store, and every system shares it. If it is cut into chunks, a
system ranks `text.rows_of(task)`, in which each chunk has a row, and a page scores as its best row.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, parallel, version
from vdrfreeze.benchmarks import provided_text, reload
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.catalog import lookup
from vdrfreeze.choices import TEXT_MODES, TextOrigin
from vdrfreeze.content.page_job import RenderRequest, in_reading_order
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text import language_files, layer, ocr, parsed, pp_ocr, task_languages
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import protocol, revisions
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.page_text import (
    HEADER,
    HEADER_WITH_CHUNKS,
    HEADER_WITH_JOINS,
    NO_TEXT,
    PageText,
)
from vdrfreeze.formats.ranking import Chunking, TextRecord, TextSource
from vdrfreeze.formats.revisions import Correction
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

Output = TypeVar("Output", PageText, ocr.Read)
RowText = tuple[int, PageText]  # a page's row in its task, and its text
PAGES_PER_LOOKUP = 500
LACKS = {
    "provided": "the benchmark gives no text for its pages",
    "layer": "no page has a text layer",
    "ocr": "OCR found no text on any page",
    "auto": "no page has any text",
}


class OcrNeeds(NamedTuple):
    """What OCR has to do for a task."""

    rows: list[int]
    language_files: list[str]  # the names of Tesseract's


def needs_of(ws: Workspace, task: Task) -> OcrNeeds:
    """Say what OCR has to do for all of a task's pages by default. Only text layers are read."""
    whole = ProtocolTask(task, protocol.STANDARD, task.pages, task.queries)
    return TextStage(ws, "auto").needs(whole)


class TextStage:
    """Makes pages' text through the cache. `given` is as --text takes it, and None means auto."""

    def __init__(self, ws: Workspace, given: str | None, chunking: Chunking | None = None) -> None:
        self._ws = ws = ws.for_pages
        self._chunking = chunking
        self._signed: TextRecord | None = None
        self._files: list[Pin] = []  # a parser's
        self.mode: TextOrigin = next(
            (one for one in TEXT_MODES if one == (given or "auto")), "file"
        )
        if given and self.mode == "file":
            self._files = parsed.pin_files(ws.store, Path(given).expanduser())

    @classmethod
    def as_recorded(
        cls, ws: Workspace, record: TextRecord | None, copies: Sequence[Path] = ()
    ) -> "TextStage":
        """Return the stage with a result's settings and any parser's files, and today's OCR."""
        stage = cls(ws, None, (record and record.chunking) or None)
        if record:
            stage.mode = record.mode
            stage._files = record.files or []
            if copies:
                reload.obtain(ws.store, ((None, pin) for pin in stage._files), copies)
        return stage

    @classmethod
    def as_signed(
        cls, ws: Workspace, record: TextRecord, copies: Sequence[Path] = ()
    ) -> "TextStage":
        """Return the stage that made a result's text: OCR has the files that it had then."""
        stage = cls.as_recorded(ws, record, copies)
        stage._signed = record
        return stage

    @property
    def settings(self) -> list[object]:
        """All that decides its text, beside the task."""
        return [self.mode, self._files, self._chunking]

    @property
    def has_chunks(self) -> bool:
        """Whether a page may get several texts."""
        return self.mode == "file" or self._chunking is not None

    def check(self, degrades: bool) -> None:
        """Raise BadInput if --degrade was given, and the text would not come from the pixels."""
        if degrades and self.mode != "ocr":
            problem = f"--degrade changes pixels, and --text {self.mode} may not read them"
            raise BadInput(problem, "Add --text ocr.")

    def of(self, task: ProtocolTask) -> TaskText:
        """Return the text of a task's pages or chunks. Raises BadInput if none of them has any."""
        task = task.whole
        if self.mode == "file":
            reload.obtain(self._ws.store, ((None, pin) for pin in self._files))
            texts, findings = parsed.read(self._ws.store, self._files, task.base)
            return self._in_chunks(
                (texts.get(page.id, [NO_TEXT]) for page in task.pages), None, findings
            )
        record = self.cached(task)
        if record is None:
            with TemporaryFile(dir=self._ws.store.root) as spool:
                record = self._make(task, _TextFile(spool, len(task.pages)))
            self._ws.store.cache.put({self._task_key(task): record})
        if set(record.pages) == {"none"}:
            raise BadInput(
                f"{task.base.name}: {LACKS[self.mode]}",
                "--text auto takes a column such as text or markdown, a PDF's text layer, or OCR.",
            )
        whole = TaskText(self._ws.store, record)
        return (
            self._in_chunks(([page] for page in whole), record.ocr, []) if self._chunking else whole
        )

    def is_quick(self, task: ProtocolTask) -> bool:
        """Say whether `of` has no page to read by OCR."""
        task = task.whole
        return (
            self.mode == "file"
            or bool(self.cached(task))
            or (self._ws.is_dry and not self.needs(task).rows)
        )

    def cached(self, task: ProtocolTask) -> TextRecord | None:
        """Return the record of a task's text, if that has been made and is still in the store."""
        key = self._task_key(task.whole)
        record = self._ws.store.cache.get_one(key, TextRecord)
        if not record or not self._ws.store.blobs.holds(record.sha256):
            return None
        pins = ocr.language_files(record)
        return record if self._signed or all(map(language_files.is_pinned, pins)) else None

    def without_ocr(self, task: ProtocolTask) -> Iterator[RowText]:
        """Yield, in any order, the text that pages have from the benchmark or from their layer."""
        lacking = set(range(len(task.pages)))
        for source, read in (("provided", self._provided), ("layer", self._layers)):
            if self.mode in (source, "auto"):
                for row, text in read(task, sorted(lacking)):
                    if text != NO_TEXT:
                        lacking.remove(row)
                        yield row, text

    def at_hand(self, task: ProtocolTask) -> Iterator[RowText]:
        """Yield what `without_ocr` does, and then whatever OCR has already read of the rest."""
        lacking = set(range(len(task.pages)))
        for row, text in self.without_ocr(task):
            lacking.remove(row)
            yield row, text
        rows = self.ocr_rows(task, sorted(lacking))
        keys = {row: _last_read_key(task, row) for row in rows}
        known = self._ws.store.cache.get(keys.values(), bytes)
        read = self._ws.store.cache.get(known.values(), ocr.Read)
        yield from ((row, read[known[k]].text) for row, k in keys.items() if known.get(k) in read)

    def ocr_rows(self, task: ProtocolTask, lacking: Sequence[int]) -> list[int]:
        """Return those of the rows that `without_ocr` left out, which OCR is to read."""
        if self.mode not in ("ocr", "auto"):
            return []
        return [row for row in lacking if self.mode == "ocr" or task.pages[row].location]

    def by_ocr(self, task: ProtocolTask, rows: Sequence[int]) -> Iterator[RowText]:
        """Render the pages in these rows, and yield what OCR reads on each, in any order."""
        if rows:
            pins = ocr.language_files(self._signed) if self._signed else []
            yield from ((row, read.text) for row, read in self._read(task, rows, pins))

    def needs(
        self, task: ProtocolTask, take: Callable[[int, PageText], None] = lambda row, text: None
    ) -> OcrNeeds:
        """Give `take` the text that needs no OCR, and say what is left for OCR to do."""
        lacking = set(range(len(task.pages)))
        step = len(lacking) // task_languages.SAMPLE + 1
        sample = {}
        for row, text in self.without_ocr(task):
            take(row, text)
            lacking.remove(row)
            if row % step == 0:
                sample[row] = text.text
        rows = self.ocr_rows(task, sorted(lacking))
        if not rows or _lacks(task, "printed-text"):
            return OcrNeeds(rows, [])
        languages = task_languages.for_ocr(task.base, (sample[row] for row in sorted(sample)))
        return OcrNeeds(rows, language_files.needed_for(languages))

    def _in_chunks(
        self,
        pages: Iterable[list[PageText]],
        of_ocr: dict[str, Any] | None,
        findings: list[Finding],
    ) -> TaskText:
        """Store a line for each chunk, given each page's texts."""
        sources: Counter[TextSource] = Counter()
        cutting = self._chunking

        def lines() -> Iterator[bytes]:
            yield HEADER_WITH_CHUNKS
            for texts in pages:
                sources[texts[0].source] += 1
                if cutting:
                    texts = [
                        part for one in texts for part in one.chunks(cutting.chunk, cutting.overlap)
                    ]
                yield texts[0].line()
                yield from (replace(one, more=True).line() for one in texts[1:])

        digest = self._ws.store.blobs.put(lines())
        files, chunking = self._files or msgspec.UNSET, cutting or msgspec.UNSET
        record = TextRecord(
            self.mode, digest, dict(sorted(sources.items())), of_ocr, files, chunking
        )
        return TaskText(self._ws.store, record, findings)

    def _make(self, task: ProtocolTask, file: "_TextFile") -> TextRecord:
        rows, names = self.needs(task, file.add)
        if self._signed:
            pins = ocr.language_files(self._signed)
        else:
            found = language_files.snapshots(self._ws.fetcher, names)
            pins = [pin for snapshot in found for pin in snapshot.pins]
        unread = []
        for row, read in self._read(task, rows, pins) if rows else ():
            file.add(row, read.text)
            if read.is_unread:
                unread.append(task.pages[row].id)
        if unread and not self._signed:
            _refuse_or_warn(task.base, unread, len(task.pages), names, self._ws.reporter)
        for row in file.lacking():
            file.add(row, NO_TEXT)
        digest = self._ws.store.blobs.put(file.lines())
        counts = dict(sorted(file.sources.items()))
        return TextRecord(self.mode, digest, counts, ocr_settings(task, pins) if rows else None)

    def _read(
        self, task: ProtocolTask, rows: Sequence[int], pins: Sequence[Pin]
    ) -> Iterator[tuple[int, ocr.Read]]:
        reload.obtain(self._ws.store, pp_ocr.model_files())
        language_files.obtain(self._ws.store, pins)
        renderer = PageRenderer(self._ws)
        (requests,) = renderer.render_tasks([task._replace(pages=[task.pages[r] for r in rows])])
        job = ocr.ReadByOcr(
            pins, not _lacks(task, "printed-text"), not _lacks(task, "narrowed-lines")
        )
        libraries = version.installed(*ocr.LIBRARIES)
        cache_keys = CacheKeys(
            "ocr", ocr_settings(task, pins), job.as_printed, self._ws.provider, libraries
        )
        keys = {request: cache_keys.key(renderer.rendered[request].pixels) for request in requests}
        items = {keys[r]: (r, renderer.for_worker(r)) for r in in_reading_order(keys)}
        self._ws.fill_cache("Reading by OCR", "page", partial(self._ws.map, job), items, ocr.Read)
        by_row = {row: keys[request] for row, request in zip(rows, requests, strict=True)}
        self._ws.store.cache.put({_last_read_key(task, row): key for row, key in by_row.items()})
        return self._cached(by_row, ocr.Read)

    def _provided(self, task: ProtocolTask, rows: Sequence[int]) -> Iterator[RowText]:
        row_of: dict[Hashable, int] = {
            provided_text.key(task.base, task.pages[row]): row for row in rows
        }
        for key, text in provided_text.read(task.base, self._ws.store.path_of):
            if key in row_of:
                yield row_of.pop(key), PageText(source="provided", text=text)

    def _layers(self, task: ProtocolTask, rows: Sequence[int]) -> Iterator[RowText]:
        requests = {
            row: layer.request_for(location, task.base.spec.render)
            for row in rows
            if (location := task.pages[row].location) and location.kind == "pdf"
        }
        job = layer.ReadLayers(
            as_printed=not _lacks(task, "printed-text"),
            is_judged=self.mode == "auto" and not _lacks(task, "judged-layers"),
        )
        libraries = version.installed(*layer.LIBRARIES)
        cache_keys = CacheKeys("text layer", job.as_printed, job.is_judged, libraries)
        keys = {request: cache_keys.key(*request.cache_inputs) for request in requests.values()}
        items = {keys[request]: request for request in in_reading_order(keys)}
        read = partial(self._ws.map, job)
        self._ws.fill_cache(
            "Reading text layers", "page", read, items, PageText, layer.PAGES_PER_JOB
        )
        return self._cached({row: keys[request] for row, request in requests.items()}, PageText)

    def _cached(
        self, keys: Mapping[int, bytes], kind: type[Output]
    ) -> Iterator[tuple[int, Output]]:
        for batch in parallel.batches(keys.items(), PAGES_PER_LOOKUP):
            known = self._ws.store.cache.get((key for _, key in batch), kind)
            yield from ((row, known[key]) for row, key in batch)

    def _task_key(self, task: ProtocolTask) -> bytes:
        """Return a key that covers all that a task's text follows from."""
        base = task.base
        libraries = version.installed(*layer.LIBRARIES, *ocr.LIBRARIES)
        pixels = base.spec.render, task.protocol.images, repr(base.degradation)
        settings = ocr_settings(task, ()), base.revision, self._signed
        cache_keys = CacheKeys(
            "task text", self.mode, settings, self._ws.provider, libraries, pixels
        )
        data = data_id(base.spec, base.files), canonical.digest(base.spec)
        return cache_keys.key(*data, *(page.id for page in task.pages))


def ocr_settings(task: ProtocolTask, files: Sequence[Pin]) -> dict[str, Any]:
    """Return the settings of OCR under a task's revision of the rules."""
    return ocr.settings(files, narrows=not _lacks(task, "narrowed-lines"))


def _last_read_key(task: ProtocolTask, row: int) -> bytes:
    """Return the key of a page's latest reading by OCR, under whatever settings."""
    return CacheKeys("ocr", "latest").key(
        *RenderRequest.of(task.pages[row], task.base).cache_inputs
    )


def _lacks(task: ProtocolTask, correction: Correction) -> bool:
    return correction in revisions.lacked_by(task.base.revision)


class _TextFile:
    """Takes pages' text in any order, and gives it in the pool's. It waits in the file `spool`."""

    def __init__(self, spool: IO[bytes], pages: int) -> None:
        self._spool = spool
        self._offsets: list[int | None] = [None] * pages
        self._size = 0
        self._has_joins = False
        self.sources: Counter[TextSource] = Counter()

    def add(self, row: int, text: PageText) -> None:
        """Take the text of the page in this row."""
        self._offsets[row] = self._size
        self._size += self._spool.write(text.line())
        self.sources[text.source] += 1
        self._has_joins |= bool(text.joins)

    def lacking(self) -> list[int]:
        """Return the rows whose text has not been added."""
        return [row for row, offset in enumerate(self._offsets) if offset is None]

    def lines(self) -> Iterator[bytes]:
        """Yield the lines of the file, once no row is lacking."""
        yield HEADER_WITH_JOINS if self._has_joins else HEADER
        for offset in self._offsets:
            self._spool.seek(offset or 0)
            yield self._spool.readline()


def _refuse_or_warn(
    task: Task, unread: Sequence[str], pages: int, files: Sequence[str], reporter: Reporter
) -> None:
    """Raise BadInput, unless the pages are illegible and not merely in another script.

    That is so if they were damaged on purpose, or if their languages are known: from the catalog,
    or from the user, if at least half of the task's `pages` have their text.
    """
    problem = f"{task.name}: OCR could not read {counted(len(unread), 'page')} of {pages:,}"
    is_public = task.spec.name.partition("/")[0].partition("@")[0] in lookup.families()
    is_stated = bool(task.spec.languages) and 2 * len(unread) <= pages
    if task.degradation or is_public or is_stated:
        reporter.warn(f"{problem}, such as {unread[0]}. Only their legible words count.")
        return
    tried = ["Latin letters", "Chinese", "Japanese", *(f"Tesseract's {name}" for name in files)]
    raise BadInput(
        f"{problem}. It tried {', '.join(tried)}",
        "Nothing was signed. Name all the pages' languages, as in --language russian --language "
        "english. If most are illegible in any language, give their text, or use --text layer.",
        list(unread),
    )
