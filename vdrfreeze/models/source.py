"""The interface of whatever gives a task its vectors: an encoder, or imported files."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.models.forecast import Forecast, Workload
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.refs import VectorRef

FINDINGS = {
    "no-text-layer": "pages with no text layer, which rank last",
    "pages-without-vectors": "pages with no vectors, which rank last",
    "queries-without-vectors": "queries with no vectors, for which all pages tie",
}


class TaskEmbeddings(NamedTuple):
    """One task's stored vectors, in the order of its pages and of its queries."""

    pages: Sequence[VectorRef]
    queries: list[VectorRef]
    pixels: list[str] | None = None  # each page's pixel hash; None: no page was rendered
    findings: Sequence[Finding] = ()
    text: TextRecord | None = None  # of the pages, if the encoder read it


class EmbeddingSource(Protocol):
    """Puts the vectors of tasks into the store."""

    width: int | None  # None: not known before `embed`
    trained_widths: Sequence[int] | None  # None: not known
    provider: str | None  # onnxruntime's name for the device, if we run the model
    default_indexes: Sequence[str]

    def check(self, degrades: bool) -> None:
        """Raise BadInput if --degrade was given, and would not change the vectors."""

    def required_files(self) -> list[FileRequest]:
        """Return the files to fetch beforehand."""

    def forecast(self, workload: Workload, specs: Sequence[IndexSpec]) -> Forecast:
        """Say what `embed` would have to compute, and what it and these indexes would store."""

    def rows_of(self, task: ProtocolTask) -> ProtocolTask:
        """Return the task with a row for each chunk, if the source cuts its pages."""

    def embed(self, tasks: Sequence[ProtocolTask]) -> list[TaskEmbeddings]:
        """Return the vectors of each task, making only those that the store lacks."""

    def costs(self, task: ProtocolTask) -> Costs:
        """Say what encoding a query and a page costs, if that is known. Call it after `embed`."""

    def record(self) -> SystemRecord:
        """Describe the source for the manifest. Call it after `embed`."""


def require_pixels(reads_pixels: bool, degrades: bool) -> None:
    """Raise BadInput if --degrade was given to a source that reads no pixels."""
    if degrades and not reads_pixels:
        problem = "--degrade changes pixels, and these vectors are not made from pixels here"
        raise BadInput(problem, "Use an encoder that reads them, or a text system with --text ocr.")


def empty_findings(
    task: ProtocolTask, vectors: TaskEmbeddings, reads_text_layer: bool = False
) -> list[Finding]:
    """Return findings for the pages and queries that have no vectors at all."""
    pages = zip(task.pages, vectors.pages, strict=True)
    queries = zip(task.queries, vectors.queries, strict=True)
    findings = Findings(FINDINGS)
    kind = "no-text-layer" if reads_text_layer else "pages-without-vectors"
    findings.add(kind, *(page.id for page, ref in pages if not ref.tokens))
    empty_queries = (f"query {query.id}" for query, ref in queries if not ref.tokens)
    findings.add("queries-without-vectors", *empty_queries)
    return findings.summarise()
