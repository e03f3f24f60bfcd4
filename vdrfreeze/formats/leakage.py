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
# A candidate could not be settled, and needs a person's review. A hint does not count as a leak.
Status = Literal["leak", "candidate", "hint"]


class Rules(Record, frozen=True, rename={"max_candidates": "most_candidates"}):
    """The thresholds by which a scan matches training items with test items."""

    version: Count = 1  # of the text normalisation, the hashes and the page alignment
    query_similarity: float = 0.7  # the lowest similarity of near-duplicate queries
    page_bits: Count = 64  # the most bits in which the hashes of pages worth comparing differ
    page_verified: float = 10  # the greatest difference, in grey levels, that is a leak
    page_review: float = 35  # the greatest that is a candidate
    max_candidates: Count = 6  # for each training query or page
    evidence_only: bool = False  # a page that answers no query is then a hint


class Match(Record, frozen=True):
    """One training item that resembles one test query, page or name."""

    kind: Kind
    status: Status
    train_row: Count
    train_place: str  # where a person finds the row, such as "train.jsonl, row 3"
    train_item: Count  # which of the row's names, queries or images
    task: str
    test_id: str
    queries: list[str]  # the test queries that it affects
    evidence: bool | None = None  # for a page: whether it answers a query
    measure: float | None = None  # a query's similarity, or a page's difference in grey levels
    bits: Count | None = None  # the Hamming distance between the pages' hashes


class Tally(Record, frozen=True):
    """The number of some matches, and of the distinct rows and queries that they affect."""

    matches: Count
    train_rows: Count
    test_queries: Count


class AuditedTask(Record, frozen=True):
    """One task that was scanned for, with the ids of its queries that leaked."""

    name: str
    data: Digest  # the task's data_id
    queries: Count
    pages: Count
    leaked_queries: list[str]


class Training(Record, frozen=True):
    """The training set that was scanned."""

    files: Digest  # names the audit's file that pins each training file
    rows: Count
    queries: Count
    pages: Count
    blank_pages: Count  # too empty to look for near-duplicates of
    unread: list[str]  # pages that could not be checked


class Filtered(Record, frozen=True):
    """What `leakage filter` removed from the training set."""

    statuses: list[Status]  # a row with a match of one of these was removed
    removed: Count
    kept: Count
    files: Digest  # names the audit's file that pins the filtered copy


class Audit(Record, frozen=True, kw_only=True):
    """The manifest of a leakage audit."""

    version: Literal[1] = 1
    result_id: str = ""
    rules: Rules
    against: Literal["benchmark", "blocklist"]
    tasks: list[AuditedTask]
    training: Training
    counts: dict[str, Tally]  # by kind, and by status
    match_list: Digest  # names the audit's file of matches
    filtered: Filtered | None = None
    source: Source | None = None
    run: RunMetadata | None = None

    @property
    def identity(self) -> str:
        """The result id. It omits `source` and `run`, so that a second scan gives the same."""
        return f"sha256:{canonical.digest(replace(self, result_id='', source=None, run=None))}"


def tallies(matches: Sequence[Match]) -> dict[str, Tally]:
    """Count the matches of each kind, and those of each status."""

    def tally(name: str) -> Tally:
        own = [match for match in matches if name in (match.kind, match.status)]
        queries = {(match.task, query) for match in own for query in match.queries}
        return Tally(len(own), len({match.train_row for match in own}), len(queries))

    return {name: tally(name) for name in (*KINDS, *get_args(Status))}


def leaked_queries(matches: Sequence[Match]) -> dict[str, list[str]]:
    """Return the sorted ids of each task's leaked queries. Any other task gives an empty list."""
    found: dict[str, set[str]] = defaultdict(set)
    for match in matches:
        found[match.task].update(match.queries if match.status == "leak" else ())
    return defaultdict(list, {task: sorted(queries) for task, queries in found.items()})


def rows_with(statuses: Sequence[Status], matches: Sequence[Match]) -> set[int]:
    """Return the training rows that have a match with one of these statuses."""
    return {match.train_row for match in matches if match.status in statuses}
