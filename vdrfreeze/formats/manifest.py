"""The manifest: everything that a result claims, and the id that names those claims."""

from typing import Any, Literal

from vdrfreeze import canonical
from vdrfreeze.formats.base import Count, Digest, Pin, Record
from vdrfreeze.formats.benchmark import Counts, RenderSettings, ReportedCounts, TaskSpec
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.system import SystemRecord

FILE_NAME = "manifest.dsse.json"
PREDICATE_TYPE = "urn:vdrfreeze:result:v1"

Metrics = dict[str, float]


class Check(Record, frozen=True):
    """The outcome of one check. What was not checked is never shown as passed."""

    name: str
    status: Literal["passed", "failed", "not checked"]
    problems: list[str] = []
    detail: str = ""

    @classmethod
    def of(cls, name: str, problems: list[str], detail: str = "") -> "Check":
        return cls(name, "failed", problems) if problems else cls(name, "passed", [], detail)


class Digests(Record, frozen=True):
    """The first four name files of the result."""

    pool: Digest
    judgments: Digest
    rankings: Digest
    mrr_rankings: Digest | None = None  # where the protocol breaks MRR's ties another way
    query_vectors: Digest | None = None
    index_vectors: Digest | None = None


class Slice(Record, frozen=True):
    queries: Count
    metrics: Metrics


class Measures(Record, frozen=True):
    """Everything that follows from rankings and judgments alone."""

    metrics: Metrics
    facets: dict[str, dict[str, Slice]]  # by facet, then by value
    ties: dict[str, Count]  # cut-off -> queries whose scores tie across it
    unranked: Count  # judged queries with no ranking, which score 0


class Costs(Record, frozen=True):
    """What an index cost this run. None: the store had the work, or the system does not tell."""

    build_seconds: float | None = None  # for all tasks, and all indexes that share its merge tree
    latency_seconds: float | None = None  # for one query alone
    queries_per_second: float | None = None  # for all of them together
    memory_bytes: Count | None = None  # while searching, beyond mapped files
    gpu_memory_bytes: Count | None = None


class Score(Measures, frozen=True, kw_only=True):
    """One index of one task under one protocol."""

    index: str
    protocol: str
    counts: Counts
    digests: Digests
    images: ImageRules | None = None
    vectors: Count | None = None
    bytes: Count | None = None
    bytes_per_page: float | None = None
    notes: list[str] = []
    full_bytes: Count | None = None  # of the same pages, uncompressed


class TaskCounts(Record, frozen=True):
    local: Counts | None
    official: ReportedCounts | None
    reported: list[ReportedCounts] = []


class TaskResult(Record, frozen=True):
    name: str
    variant: str | None
    counts: TaskCounts
    findings: list[Finding]
    results: list[Score]
    spec: TaskSpec
    files: dict[str, list[Pin]]
    render: RenderSettings | None  # None: no PDF was drawn
    change: dict[str, Any] = {}  # the variant's settings


class MeanScore(Record, frozen=True):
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


class History(Record, frozen=True):
    """What the signer's store had scored on a benchmark, this run included."""

    encoders: Count
    settings: Count  # combinations of encoder, rendering, index and protocol


class RunMetadata(Record, frozen=True):
    """Circumstances, which are signed but lie outside the result id."""

    time: str
    host: str
    platform: str
    threads: Count
    provider: str | None
    versions: dict[str, str]
    seconds: dict[str, float]  # by stage
    computed: dict[str, Count]  # what this run worked out, and did not find in the store
    kernel: str | None = None
    devices: list[str] = []
    costs: dict[str, dict[str, Costs]] = {}  # by task, then by index
    history: dict[str, History] = {}  # by task


class Manifest(Record, frozen=True, kw_only=True, rename={"system": "encoder"}):
    """A retrieval result: a system's scores on some tasks."""

    version: Literal[1] = 1
    result_id: str
    system: SystemRecord
    summary: dict[str, Mean]
    tasks: list[TaskResult]
    run: RunMetadata


def result_id(encoder: SystemRecord, tasks: list[TaskResult]) -> str:
    """Hash the claims of a result. This function is the full list of what the id covers.

    Names are left out, because a folder's name is not part of its content.
    """
    claims = {
        "version": 1,
        "encoder": {"kind": encoder.kind, "id": encoder.id},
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
                    }
                    for score in task.results
                ],
            }
            for task in tasks
        ],
    }
    return f"sha256:{canonical.digest(claims)}"
