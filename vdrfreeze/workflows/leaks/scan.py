"""One pass over a training set. Each batch's outcome is cached by content, so a scan resumes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze import digests, parallel, version
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.leakage import Match, Rules
from vdrfreeze.leakage.matching import Matcher
from vdrfreeze.leakage.training import Row, TrainingSet
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workflows.leaks.fingerprints import TestSide
from vdrfreeze.workflows.workspace import Workspace

PAGES_PER_BATCH, ROWS_PER_BATCH = 16, 2048


class Outcome(Record, frozen=True):
    matches: list[Match]  # whose rows count from the batch's first
    blank: int
    unread: list[str]


class Scanned(NamedTuple):
    matches: list[Match]
    unread: list[str]
    rows: int = 0
    queries: int = 0
    pages: int = 0
    blank: int = 0


def scan(workspace: Workspace, tests: TestSide, data: TrainingSet, rules: Rules) -> Scanned:
    matcher, steps = Matcher(tests.prints, rules, tests.content), workspace.store.cache
    libraries = version.installed("vdrfreeze", "pymupdf", "pillow", "opencv-python-headless")
    prints = digests.of_bytes(msgspec.json.encode(tests.prints))
    recipe = CacheKeys("leakage", rules, prints, tests.content is None, libraries)

    def work(rows: list[Row]) -> tuple[list[Row], Outcome]:
        files = [[page.file for page in row.pages] for row in rows]
        described = [(r.place, r.names, r.queries, [p.name for p in r.pages]) for r in rows]
        key = recipe.key(digests.of_bytes(ascii([described, files]).encode()))
        if (outcome := steps.get([key], Outcome).get(key)) is None:
            steps.put({key: (outcome := _compare(matcher, data, rows, files))})
            compared.append(len(rows))
        return rows, outcome

    whole, compared = Scanned([], []), list[int]()
    every = (row for part in data.parts for row in data.rows_of(part))
    with workspace.stage("Scanning", sum(data.parts.values()), "row") as advance:
        for rows, outcome in parallel.in_threads(work, _batches(every), workspace.threads):
            whole.matches.extend(
                replace(m, train_row=whole.rows + m.train_row) for m in outcome.matches
            )
            whole.unread.extend(outcome.unread)
            whole = whole._replace(
                rows=whole.rows + len(rows),
                queries=whole.queries + sum(len(row.queries) for row in rows),
                pages=whole.pages + sum(len(row.pages) for row in rows),
                blank=whole.blank + outcome.blank,
            )
            advance(len(rows))
    workspace.computed["scanning"] = sum(compared)
    return whole


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    pages = 0
    for row in rows:
        batch.append(row)
        if (pages := pages + len(row.pages)) >= PAGES_PER_BATCH or len(batch) == ROWS_PER_BATCH:
            yield batch
            batch, pages = [], 0
    yield from [batch] if batch else []


def _compare(
    matcher: Matcher, data: TrainingSet, rows: list[Row], files: list[list[str]]
) -> Outcome:
    matches: list[Match] = []
    unread, blank = [], 0
    with data.decoder() as decode:
        for number, row in enumerate(rows):
            found = [*enumerate(map(matcher.of_name, row.names))]
            found += [(item, [*matcher.of_query(text)]) for item, text in enumerate(row.queries)]
            for item, (page, file) in enumerate(zip(row.pages, files[number], strict=True)):
                try:
                    of_page, is_blank = matcher.of_page(decode(page), file)
                except BadInput as fault:
                    unread.append(fault.problem)
                else:
                    found.append((item, of_page))
                    blank += is_blank
            distinct = {
                (m.kind, m.status, m.task, m.test_id): replace(
                    m, train_row=number, train_place=row.place, train_item=item
                )
                for item, of_item in found
                for m in of_item
            }
            matches += distinct.values()
    return Outcome(matches, blank, unread)
