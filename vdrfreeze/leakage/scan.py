"""Compares every row of a training set with the test set, in one pass.

Each batch's outcome is cached under its content, so an interrupted scan resumes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from vdrfreeze import digests, parallel, version
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.leakage import Match, Rules
from vdrfreeze.leakage.fingerprints import TestSet
from vdrfreeze.leakage.matching import Matcher
from vdrfreeze.leakage.training import TrainingRow, TrainingSet
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

PAGES_PER_BATCH = 16
ROWS_PER_BATCH = 2048


class BatchOutcome(Record, frozen=True):
    """What the cache keeps about one batch of rows."""

    matches: list[Match]  # whose rows count from the batch's first
    blank: int  # pages
    unread: list[str]


@dataclass
class ScanResult:
    """The matches that a scan found, in the order of the rows, and how much it read."""

    matches: list[Match] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # why, for each page that could not be read
    rows: int = 0
    queries: int = 0
    pages: int = 0
    blank_pages: int = 0

    def add(self, rows: list[TrainingRow], outcome: BatchOutcome) -> None:
        """Count the next batch, and number its matches' rows within the whole set."""
        for match in outcome.matches:
            self.matches.append(replace(match, train_row=self.rows + match.train_row))
        self.unread += outcome.unread
        self.rows += len(rows)
        self.queries += sum(len(row.queries) for row in rows)
        self.pages += sum(len(row.pages) for row in rows)
        self.blank_pages += outcome.blank


def scan(ws: Workspace, tests: TestSet, data: TrainingSet, rules: Rules) -> ScanResult:
    """Find what each training row shares with the test set. Every row is read, even if cached."""
    matcher = Matcher(tests.tasks, rules, tests.content)
    libraries = version.installed("vdrfreeze", *version.RENDERERS, "opencv-python-headless")
    tests_digest = digests.of_bytes(msgspec.json.encode(tests.tasks))
    cache_keys = CacheKeys("leakage", rules, tests_digest, tests.content is None, libraries)

    def scan_batch(rows: list[TrainingRow]) -> tuple[list[TrainingRow], BatchOutcome, bool]:
        page_files = [[page.file for page in row.pages] for row in rows]
        key = cache_keys.key(_content_digest(rows, page_files))
        outcome = ws.store.cache.get_one(key, BatchOutcome)
        was_cached = outcome is not None
        if outcome is None:
            outcome = _compare(matcher, data, rows, page_files)
            ws.store.cache.put({key: outcome})
        return rows, outcome, was_cached

    result = ScanResult()
    batches = _batches(row for part in data.parts for row in data.rows_of(part))
    cached_rows = 0
    with ws.stage("Scanning", sum(data.parts.values()), "row") as advance:
        threads = ws.machine.threads
        for rows, outcome, was_cached in parallel.in_threads(scan_batch, batches, threads):
            result.add(rows, outcome)
            if was_cached:
                cached_rows += len(rows)
            advance(len(rows))
    ws.computed["scanning"] = result.rows - cached_rows  # unknown when the stage began
    return result


def _batches(rows: Iterable[TrainingRow]) -> Iterator[list[TrainingRow]]:
    """Group rows until a batch has enough pages, or enough rows."""
    batch: list[TrainingRow] = []
    pages = 0
    for row in rows:
        batch.append(row)
        pages += len(row.pages)
        if pages >= PAGES_PER_BATCH or len(batch) == ROWS_PER_BATCH:
            yield batch
            batch = []
            pages = 0
    if batch:
        yield batch


def _content_digest(rows: list[TrainingRow], page_files: list[list[str]]) -> str:
    """Hash everything in a batch that its outcome depends on."""
    texts = [(row.place, row.names, row.queries, [page.name for page in row.pages]) for row in rows]
    return digests.of_bytes(ascii([texts, page_files]).encode())


def _compare(
    matcher: Matcher, data: TrainingSet, rows: list[TrainingRow], page_files: list[list[str]]
) -> BatchOutcome:
    """Match each row's names, queries and pages. `page_files` has the `file` of each page."""
    matches: list[Match] = []
    unread = []
    blank = 0
    with data.decoder() as decode:
        for number, row in enumerate(rows):
            found: list[tuple[int, Iterable[Match]]] = []
            found += enumerate(map(matcher.match_name, row.names))
            found += enumerate(map(matcher.match_query, row.queries))
            for item, (page, file) in enumerate(zip(row.pages, page_files[number], strict=True)):
                try:
                    page_matches, is_blank = matcher.match_page(decode(page), file)
                except BadInput as error:
                    unread.append(error.problem)  # the audit's id covers this wording
                    continue
                found.append((item, page_matches))
                if is_blank:
                    blank += 1
            matches += _row_matches(number, row, found)
    return BatchOutcome(matches, blank, unread)


def _row_matches(
    number: int, row: TrainingRow, found: Iterable[tuple[int, Iterable[Match]]]
) -> list[Match]:
    """Put the row and its item into each match. Of matches that say the same, the last is kept."""
    distinct = {}
    for item, matches in found:
        for match in matches:
            located = replace(match, train_row=number, train_place=row.place, train_item=item)
            distinct[match.kind, match.status, match.task, match.test_id] = located
    return list(distinct.values())
