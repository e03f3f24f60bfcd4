"""A leakage audit: what a training set shares with a benchmark, and what a filter removed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, get_args

from msgspec.structs import replace

from vdrfreeze import canonical
from vdrfreeze.formats.base import Count, Digest, Record, Source
from vdrfreeze.formats.manifest import RunMetadata

PREDICATE_TYPE = "urn:vdrfreeze:leakage:v1"

Kind = Literal["id", "query", "query-near", "page", "page-near", "page-review"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# A candidate is what could not be settled: someone should look at it.
Status = Literal["leak", "candidate", "hint"]


class Rules(Record, frozen=True):
    version: Count = 1  # of the normalising, the hashes and the overlay
    query_similarity: float = 0.7
    page_bits: Count = 64
    page_verified: float = 10  # grey levels
    page_review: float = 35
    most_candidates: Count = 6  # for each training query or page
    evidence_only: bool = False  # a page that answers no query is then a hint


class Match(Record, frozen=True):
    kind: Kind
    status: Status
    train_row: Count
    train_place: str
    train_item: Count  # which of the row's names, queries or images
    task: str
    test_id: str
    queries: list[str]  # the test queries that it affects
    evidence: bool | None = None  # of a page: it answers a query
    measure: float | None = None  # a query's similarity, or a page's difference in grey levels
    bits: Count | None = None  # between the pages' hashes


class Tally(Record, frozen=True):
    matches: Count
    train_rows: Count
    test_queries: Count


class AuditedTask(Record, frozen=True):
    name: str
    data: Digest
    queries: Count
    pages: Count
    leaked_queries: list[str]


class Training(Record, frozen=True):
    files: Digest  # names a file of the audit, which pins each of them
    rows: Count
    queries: Count
    pages: Count
    blank_pages: Count  # too empty to look for near-duplicates of
    unread: list[str]  # pages that could not be checked


class Filtered(Record, frozen=True):
    statuses: list[Status]  # a row with a match of one of these was removed
    removed: Count
    kept: Count
    files: Digest  # names a file of the audit, which pins the copy


class Audit(Record, frozen=True, kw_only=True):
    version: Literal[1] = 1
    result_id: str = ""
    rules: Rules
    against: Literal["benchmark", "blocklist"]
    tasks: list[AuditedTask]
    training: Training
    counts: dict[str, Tally]  # by kind, and by status
    match_list: Digest
    filtered: Filtered | None = None
    source: Source | None = None
    run: RunMetadata | None = None

    @property
    def identity(self) -> str:
        """It covers all but the circumstances, so a second scan gives the same."""
        return f"sha256:{canonical.digest(replace(self, result_id='', source=None, run=None))}"


def tallies(matches: Sequence[Match]) -> dict[str, Tally]:
    def tally(name: str) -> Tally:
        own = [match for match in matches if name in (match.kind, match.status)]
        queries = {(match.task, query) for match in own for query in match.queries}
        return Tally(len(own), len({match.train_row for match in own}), len(queries))

    return {name: tally(name) for name in (*KINDS, *get_args(Status))}


def leaked_queries(matches: Sequence[Match]) -> dict[str, list[str]]:
    """By task."""
    found: dict[str, set[str]] = defaultdict(set)
    for match in matches:
        found[match.task].update(match.queries if match.status == "leak" else ())
    return defaultdict(list, {task: sorted(queries) for task, queries in found.items()})


def rows_with(statuses: Sequence[Status], matches: Sequence[Match]) -> set[int]:
    return {match.train_row for match in matches if match.status in statuses}
