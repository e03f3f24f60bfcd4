"""Defines the manifest, which holds all that a retrieval result states, and the result's id."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal

import msgspec

from vdrfreeze import canonical
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Count, Digest, Pin, Record
from vdrfreeze.formats.benchmark import Counts, RenderSettings, ReportedCounts, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.formats.system import SystemRecord

FILE_NAME = "manifest.dsse.json"
SUBJECT_NAME = re.compile(r"[a-z][a-z-]{0,30}-[0-9a-f]{16}\.(jsonl|txt)")  # a file that it names
SUPERSEDED = ".superseded"  # holds a folder's earlier results; hidden, so that none is ranked
PREDICATE_TYPE = "urn:vdrfreeze:result:v1"

Metrics = dict[str, float]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Languages = Annotated[list[str], msgspec.Meta(min_length=1, max_length=64)]


class Check(Record, frozen=True):
    """The outcome of one check. What was not checked is never shown as passed."""

    name: str
    status: Literal["passed", "failed", "not checked"]
    problems: list[str] = []
    detail: str = ""

    @classmethod
    def of(cls, name: str, problems: list[str], detail: str = "") -> "Check":
        """Return a check that failed with these problems, or passed if there are none."""
        return cls(name, "failed", problems) if problems else cls(name, "passed", [], detail)


class Level(Check, frozen=True):
    """The outcome of one depth of `verify`, or of a policy as a whole."""

    name: str = msgspec.field(name="depth")


class Digests(Record, frozen=True):
    """The digests behind one score. The first four name files in the result's folder."""

    pool: Digest
    judgments: Digest
    rankings: Digest
    mrr_rankings: Digest | None = None  # where the protocol breaks MRR's ties another way
    query_vectors: Digest | None = None  # of the list of each query's vector digest
    index_vectors: Digest | None = None  # of the pages' vectors as this index holds them


class Slice(Record, frozen=True):
    """The mean metrics of the queries that have one value of a facet."""

    queries: Count
    metrics: Metrics


class Measures(Record, frozen=True):
    """Everything that follows from rankings and judgments alone."""

    metrics: Metrics
    facets: dict[str, dict[str, Slice]]  # by facet, then by value
    ties: dict[str, Count]  # cut-off -> queries whose scores tie across it
    unranked: Count  # judged queries with no ranking, which score 0


class Costs(Record, frozen=True):
    """What an index cost this run. A figure is None if the work was cached, or was not measured."""

    build_seconds: float | None = None  # for all tasks, and all indexes that share its merge tree
    latency_seconds: float | None = None  # for one query alone
    queries_per_second: float | None = None  # for all of them together
    memory_bytes: Count | None = None  # while searching, beyond mapped files
    gpu_memory_bytes: Count | None = None
    # The rest is for the whole system, with its parents, whether or not this run did the work.
    query_seconds: list[Amount] | None = None  # of some single queries, from text to ranking
    page_seconds: dict[str, Amount] | None = None  # to index a page, by stage
    query_tokens: Amount | None = None  # that a server counts
    page_tokens: Amount | None = None
    query_cost: Amount | None = None  # at the prices that were set
    page_cost: Amount | None = None

    @property
    def seconds_per_query(self) -> float | None:
        """The median time of a single query."""
        return median(self.query_seconds) if self.query_seconds else None


class Score(Measures, frozen=True, kw_only=True):
    """The metrics of one task under one index and protocol, with what they follow from."""

    index: str
    protocol: str
    counts: Counts
    digests: Digests
    images: ImageRules | None = None  # None: no page was rendered
    vectors: Count | None = None  # in the index
    bytes: Count | None = None  # of the index
    bytes_per_page: float | None = None
    notes: list[str] = []
    full_bytes: Count | None = None  # of the same pages, uncompressed
    text: TextRecord | msgspec.UnsetType = msgspec.UNSET  # unset: the system read no text
    # By whose rules BM25 cut each script. Unset: it followed MTEB's rule, or this is not BM25.
    languages: dict[str, Languages] | msgspec.UnsetType = msgspec.UNSET

    @property
    def has_chunks(self) -> bool:
        """Whether the pool has a row for each chunk of a page."""
        return bool(self.text and self.text.has_chunks)

    @property
    def has_vectors(self) -> bool:
        """Whether the rankings follow from stored vectors."""
        return self.digests.query_vectors is not None


class TaskCounts(Record, frozen=True):
    """A task's own counts, beside those that its makers and others report."""

    local: Counts | None  # None: the task has not been fetched
    official: ReportedCounts | None
    reported: list[ReportedCounts] = []


class TaskResult(Record, frozen=True):
    """One task or variant: the files that it was read from, and its scores."""

    name: str
    variant: str | None
    counts: TaskCounts
    findings: list[Finding]
    results: list[Score]
    spec: TaskSpec
    files: dict[str, list[Pin]]  # by role
    render: RenderSettings | None  # None: no PDF was rendered
    change: dict[str, Any] = {}  # the variant's settings
    # The facets that are the same for all its queries, which its judgments leave out
    shared_facets: dict[str, list[str]] | msgspec.UnsetType = msgspec.UNSET
    # The models whose grades count, and so make its scores model-labelled
    model_judges: list[str] | msgspec.UnsetType = msgspec.UNSET


class MeanScore(Record, frozen=True):
    """The metrics of one index and protocol, averaged over tasks."""

    index: str
    protocol: str
    metrics: Metrics


class Mean(Record, frozen=True):
    """An average over tasks. It is partial when it has fewer `tasks` than `expected`."""

    tasks: Count
    expected: Count
    parts: list[list[str]]
    suite_protocol: str | None
    results: list[MeanScore]

    @property
    def members(self) -> list[str]:
        """The names of the tasks in all parts."""
        return [name for part in self.parts for name in part]


class History(Record, frozen=True):
    """What the signer's store had scored on a benchmark, this run included."""

    encoders: Count
    settings: Count  # combinations of encoder, rendering, index and protocol


class RunMetadata(Record, frozen=True):
    """When, where and how a command ran. It is signed, but the result id does not cover it."""

    time: str
    host: str
    platform: str
    threads: Count
    provider: str | None  # onnxruntime's name for the device that encoded
    versions: dict[str, str]
    seconds: dict[str, float]  # by stage
    computed: dict[str, Count]  # by stage: the units that were not in the cache
    kernel: str | None = None
    devices: list[str] = []
    costs: dict[str, dict[str, Costs]] = {}  # by task, then by index
    history: dict[str, History] = {}  # by task
    name: str | None = None  # what the signer calls the result
    command: list[str] = []  # the command line's arguments; none from Python
    git_commit: str | None = None  # of the working folder
    machine: str | None = None  # its kind. Only times from one kind may be compared

    @property
    def revision(self) -> int:
        """The revision of our rules by which the result was made."""
        return revisions.of(self.versions)


class Manifest(Record, frozen=True, kw_only=True, rename={"system": "encoder"}):
    """A retrieval result: a system's scores on some tasks."""

    version: Literal[1] = 1
    result_id: str
    system: SystemRecord
    summary: dict[str, Mean]  # by the average's label
    tasks: list[TaskResult]
    run: RunMetadata
    parents: list["Manifest"] = []  # of a derived result, whose folder holds their files too

    @property
    def name(self) -> str:
        """What the signer calls the result, or else its system."""
        return self.run.name or self.system.name

    @property
    def lineage(self) -> list["Manifest"]:
        """This manifest, and those of all results from which it is derived."""
        return [self, *(older for parent in self.parents for older in parent.lineage)]


def is_part_of_result(path: Path) -> bool:
    """Say whether a file is the envelope of a signed result, or one of the files beside it."""
    is_named_so = path.name == FILE_NAME or SUBJECT_NAME.fullmatch(path.name)
    return bool(is_named_so) and path.with_name(FILE_NAME).is_file()


def result_id(
    system: SystemRecord, tasks: list[TaskResult], parents: Sequence[Manifest] = ()
) -> str:
    """Return a retrieval result's id. This function is the full list of what the id covers.

    Names are left out, because a folder's name is not part of its content.
    """
    covered = {
        "version": 1,
        "encoder": {"kind": system.kind, "id": system.id},
        **({"parents": [parent.result_id for parent in parents]} if parents else {}),
        "tasks": [
            {
                "layout": task.spec.layout,
                "where": task.spec.where,
                "variant": task.variant,
                **({"change": task.change} if task.change else {}),
                "files": task.files,
                "render": task.render,
                "counts": task.counts.local,
                "results": [
                    {
                        "index": score.index,
                        "protocol": score.protocol,
                        "images": score.images,
                        "counts": score.counts,
                        "vectors": score.vectors,
                        "bytes": score.bytes,
                        "digests": score.digests,
                        "metrics": score.metrics,
                        **({"text": score.text} if score.text else {}),
                        **({"languages": score.languages} if score.languages else {}),
                    }
                    for score in task.results
                ],
            }
            for task in tasks
        ],
    }
    return f"sha256:{canonical.digest(covered)}"
