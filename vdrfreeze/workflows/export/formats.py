"""Holds the table of export formats, and writes the files that one of them yields."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from vdrfreeze import limits
from vdrfreeze.benchmarks import reload, sensitive
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.catalog import identity
from vdrfreeze.choices import ExportFormat, TextMode
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.formats import manifest
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.outputs.folder import OutputFolder, Write
from vdrfreeze.report import exports
from vdrfreeze.report.exports import File
from vdrfreeze.report.published import mteb_files
from vdrfreeze.report.submissions import mteb, vidore
from vdrfreeze.results.result import Result
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows.export.index_vectors import IndexExport
from vdrfreeze.workflows.export.top_pages import TopPagesExport
from vdrfreeze.workspace.workspace import Workspace

CORPUS_FILES = ("corpus.jsonl", "queries.jsonl", "qrels/test.tsv")


class ExportOptions(NamedTuple):
    """What to export, and where to. Not every format uses the fields after `out`."""

    ws: Workspace  # whose store a format that needs no pages leaves unopened
    result: Path
    out: Path
    top: int = 5
    index_spec: str | None = None
    copies: Sequence[Path] = ()
    text: TextMode | None = None
    force: bool = False
    sensitive: bool = False


def _load(options: ExportOptions) -> Result:
    """Open a retrieval result, and warn of a borrowed name or of a model's labels."""
    result = Result.load(options.result)
    for task in result.manifest.tasks:
        if identity.borrows_name(task) and not task.variant:
            options.ws.reporter.warn(
                f"{task.name} is {identity.BORROWED} task, and only has its name"
            )
        if task.model_judges:
            options.ws.reporter.warn(f"{task.name} is model-labelled, by {task.model_judges[0]}")
    return result


def _load_content(options: ExportOptions) -> Result:
    """Open a result whose pages or queries are to be handed on, without its sensitive tasks."""
    result = _load(options)
    if not options.sensitive:
        allowed = sensitive.without(options.ws.store, result.manifest.tasks)
        return result.with_tasks(allowed)
    return result


def _envelope(options: ExportOptions) -> bytes:
    """Return the envelope of a result of any kind, once its files are seen to be intact."""
    folder = signed_result.read(options.result).folder
    return limits.read_file(folder / manifest.FILE_NAME, limits.MANIFEST_BYTES)


def _top_pages(options: ExportOptions) -> TopPagesExport:
    return TopPagesExport(
        options.ws,
        _load_content(options),
        options.index_spec,
        options.top,
        options.copies,
    )


def _corpus(options: ExportOptions, folder: OutputFolder) -> Iterable[exports.File]:
    result = _load_content(options).manifest
    return corpus_files(options.ws, result, options.text, options.copies, folder)


def _vectors(options: ExportOptions, folder: OutputFolder) -> Iterable[tuple[str, bytes | Write]]:
    result = _load_content(options)
    export = IndexExport(options.ws, result, options.index_spec, options.copies)
    return export.files(folder)


def _mteb(options: ExportOptions, folder: OutputFolder) -> Iterable[exports.File]:
    return mteb.results_folder(_load(options).manifest, folder)


def _vidore(options: ExportOptions, _: OutputFolder) -> Iterable[exports.File]:
    result = _load(options).with_metrics(vidore.METRICS.values())
    scored = result.scores(None, result.index(options.index_spec))
    return vidore.submission(result.manifest, scored, options.ws.reporter)


def _eval_results(options: ExportOptions, _: OutputFolder) -> Iterable[exports.File]:
    result = _load(options)
    return mteb.eval_results(result.manifest, result.index(options.index_spec))


METADATA_FILES = (mteb_files.MODEL_FILE, mteb.SETTINGS_FILE)  # which lie beside MTEB's scores
# Each yields its files' relative paths, with the content or else a function that writes it. One
# with long work to do first asks the folder whether its names are free.
Exporter = Callable[[ExportOptions, OutputFolder], Iterable[tuple[str, bytes | Write]]]
FORMATS: dict[ExportFormat, Exporter] = {
    "trec": lambda options, _: exports.trec(_load(options).scores()),
    "mteb": _mteb,
    "csv": lambda options, _: exports.as_csv(_load(options).scores()),
    "parquet": lambda options, _: exports.parquet(_load(options).scores()),
    "sigstore": lambda options, _: exports.sigstore(_envelope(options)),
    "corpus": _corpus,
    "vectors": _vectors,
    "contexts": lambda options, folder: _top_pages(options).contexts(folder),
    "unjudged": lambda options, folder: _top_pages(options).unjudged(folder),
    "vidore": _vidore,
    "eval-results": _eval_results,
}


def export(name: ExportFormat, options: ExportOptions) -> list[str]:
    """Write a result in the named format, and return the paths of the files."""
    folder = OutputFolder(options.out, f"{name} export", options.force)
    return list(map(str, folder.write(FORMATS[name](options, folder))))


def corpus_files(
    ws: Workspace,
    result: Manifest,
    mode: TextMode | None,
    copies: Sequence[Path],
    out: OutputFolder,
) -> Iterator[File]:
    """Yield each task's files, under its first protocol and without variants.

    With several tasks, each has a folder. Without a `mode`, the text is that which the result, or
    a parent of it, was made from, if the store has it.
    """
    by_folder = exports.task_folders(result)
    out.require_free(folder + name for folder, _ in by_folder for name in CORPUS_FILES)
    for folder, signed in by_folder:
        protocol = signed.results[0].protocol
        task = reload.protocol_tasks(ws.store, signed, copies, result.run.revision)[protocol]
        record = None if mode else _signed_text(result, signed.name, protocol)
        if record and ws.store.blobs.holds(record.sha256):
            text = TaskText(ws.store, record)
        else:
            stage = TextStage.as_signed(ws, record) if record else None
            text = (stage or TextStage(ws, mode)).of(task)
        yield from zip((folder + name for name in CORPUS_FILES), _contents(task, text), strict=True)


def _signed_text(result: Manifest, task_name: str, protocol: str) -> TextRecord | None:
    tasks = (task for one in result.lineage for task in one.tasks)
    scores = (score for task in tasks if task.name == task_name for score in task.results)
    return next((s.text for s in scores if s.text and s.protocol == protocol), None)


def _contents(task: ProtocolTask, text: TaskText) -> Iterator[bytes]:
    """Yield the corpus, the queries and the qrels. Of rows that share an id, the first counts."""
    pages = text.of_pages(task, {page.id for page in task.pages})
    yield msgspec.json.Encoder().encode_lines(
        [
            {"_id": page, "title": "", "text": one.text, "text_source": one.source}
            for page, one in pages.items()
        ]
    )

    queries = [{"_id": query.id, "text": query.text} for query in task.queries]
    yield msgspec.json.Encoder().encode_lines(queries)

    qrels = io.StringIO()
    writer = csv.writer(qrels, delimiter="\t", lineterminator="\n")
    writer.writerow(["query-id", "corpus-id", "score"])
    writer.writerows(
        (query.id, *graded) for query in task.queries for graded in query.grades.items()
    )
    yield qrels.getvalue().encode()
