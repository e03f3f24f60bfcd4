"""Holds the table of export formats, and writes the files that one of them yields."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import files, limits
from vdrfreeze.catalog import identity
from vdrfreeze.choices import ExportFormat, TextMode
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import manifest
from vdrfreeze.pipeline import load_result, seal
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.progress import Reporter
from vdrfreeze.report import exports
from vdrfreeze.report.published import mteb_files
from vdrfreeze.report.submissions import mteb, vidore
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows.export import corpus
from vdrfreeze.workflows.export.index_vectors import IndexExport, Write
from vdrfreeze.workflows.export.top_pages import TopPagesExport


class ExportOptions(NamedTuple):
    """What to export, and where to. Not every format uses the fields after `out`."""

    result: Path
    out: Path
    reporter: Reporter
    open_store: Callable[[], Store]  # not called for a format that needs no pages
    open_executor: Callable[[], Executor]
    top: int = 5
    index_spec: str | None = None
    copies: Sequence[Path] = ()
    text: TextMode | None = None


def _load(options: ExportOptions) -> load_result.LoadedResult:
    """Open a retrieval result, and warn of each task that is exported under a borrowed name."""
    result = load_result.load(options.result)
    for task in result.manifest.tasks:
        if identity.borrows_name(task) and not task.variant:
            options.reporter.warn(f"{task.name} is {identity.BORROWED} task, and only has its name")
    return result


def _envelope(options: ExportOptions) -> bytes:
    """Return the envelope of a result of any kind, once its files are seen to be intact."""
    folder = signed_result.read(options.result).folder
    return limits.read_file(folder / manifest.FILE_NAME, limits.MANIFEST_BYTES)


def _top_pages(options: ExportOptions) -> TopPagesExport:
    return TopPagesExport(
        options.open_store(),
        options.open_executor(),
        _load(options),
        options.index_spec,
        options.top,
        options.copies,
    )


def _corpus(options: ExportOptions) -> Iterable[exports.File]:
    result = _load(options).manifest
    store = options.open_store()
    return corpus.export(store, options.open_executor(), result, options.text, options.copies)


def _vectors(options: ExportOptions) -> Iterable[tuple[str, Write]]:
    result = _load(options)
    store = options.open_store()
    export = IndexExport(store, options.open_executor(), result, options.index_spec, options.copies)
    return export.files(options.out)


def _mteb(options: ExportOptions) -> Iterable[exports.File]:
    return mteb.results_folder(_load(options).manifest, options.out)


def _vidore(options: ExportOptions) -> Iterable[exports.File]:
    result = _load(options)
    scored = result.scored(result.index(options.index_spec or result.indexes[0]))
    return vidore.submission(result.manifest, scored, options.reporter)


def _eval_results(options: ExportOptions) -> Iterable[exports.File]:
    result = _load(options)
    return mteb.eval_results(result.manifest, result.index(options.index_spec or result.indexes[0]))


# Each yields its files' relative paths, with the content or else a function that writes it.
METADATA_FILES = (mteb_files.MODEL_FILE, mteb.SETTINGS_FILE)  # which lie beside MTEB's scores
FORMATS: dict[ExportFormat, Callable[[ExportOptions], Iterable[tuple[str, bytes | Write]]]] = {
    "trec": lambda options: exports.trec(_load(options).scored()),
    "mteb": _mteb,
    "csv": lambda options: exports.as_csv(_load(options).scored()),
    "parquet": lambda options: exports.parquet(_load(options).scored()),
    "sigstore": lambda options: exports.sigstore(_envelope(options)),
    "corpus": _corpus,
    "vectors": _vectors,
    "contexts": lambda options: _top_pages(options).contexts(),
    "unjudged": lambda options: _top_pages(options).unjudged(options.out),
    "vidore": _vidore,
    "eval-results": _eval_results,
}


def export(name: ExportFormat, options: ExportOptions) -> list[str]:
    """Write a result in the named format, and return the paths of the files.

    Raises BadInput if two names differ at most in case, since one file could replace the other.
    """
    exported = FORMATS[name](options)
    seal.require_folder(options.out)
    written: dict[str, str] = {}
    for relative, data in exported:
        path = options.out / relative
        if relative.casefold() in written:
            raise BadInput(f"two files would both be {path}", "Give the tasks plainer names.")
        if isinstance(data, bytes):
            files.write(path, data)
        else:
            _write_with(data, path)
        written[relative.casefold()] = str(path)
    return list(written.values())


def _write_with(write: Write, path: Path) -> None:
    """Have a function write a file that may not fit in memory, and name it once it is whole."""
    temporary = files.temporary_in(path.parent)
    try:
        write(temporary)
        files.publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
