"""The interface that every system implements, and the runs that it gives."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.ranking import PoolPage, TextRecord
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.pipeline.ranking_rules import Rankings
from vdrfreeze.sources.listing import FileRequest


class IndexFacts(NamedTuple):
    """What a system with stored vectors says about the index that it searched."""

    vectors: int
    size: int  # in bytes
    full_size: int  # of the same pages, uncompressed
    digest: str  # of the list of its entries
    query_vectors: bytes  # the file that lists the queries' vectors
    notes: list[str]


class Run(NamedTuple):
    """A system's rankings for one task, under one protocol, from one of its indexes."""

    task: ProtocolTask
    label: str  # of the index, as the result shows it
    pool: Iterable[PoolPage]
    rankings: Rankings
    findings: Sequence[Finding]
    facts: IndexFacts | None = None
    costs: Costs | None = None
    size: int | None = None  # in bytes, of an index that has no `facts`
    text: TextRecord | None = None  # of the pages, if the system read it
    notes: Sequence[str] = ()  # on an index that has no `facts`
    languages: dict[str, list[str]] | None = None  # by whose rules BM25 cut each script


class Description(NamedTuple):
    """A system's record for the manifest, and what it ran on."""

    record: SystemRecord
    provider: str | None = None
    kernel: str | None = None


class System(Protocol):
    """Whatever ranks pages. The evaluation calls these methods once each, in this order."""

    def check(self, options: EvalOptions) -> None:
        """Raise an error for whatever can fail on the arguments alone, before the long work."""

    def required_files(self) -> list[FileRequest]:
        """Return the files to fetch together with the benchmark's."""

    def forecast(self, workload: Workload) -> Forecast:
        """Say what `retrieve` would have to compute and store, without doing any of it."""

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        """Yield a run for each index and task. One task's runs go by index, and then by protocol.

        Rankings follow `pipeline.ranking_rules`, and do not depend on the order of the corpus.
        """

    def describe(self) -> Description:
        """Describe the system that made those runs."""
