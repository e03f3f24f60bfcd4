"""Applies a protocol's rules to a task, which decide the pages and queries that are scored."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze.catalog import mteb
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import revisions
from vdrfreeze.formats.protocol import Protocol
from vdrfreeze.formats.ranking import Judgment
from vdrfreeze.formats.task import Page, Query, Task


class ProtocolTask(NamedTuple):
    """A task, with the pages and queries that one protocol scores."""

    base: Task  # as it was read, before the protocol's rules
    protocol: Protocol
    pages: list[Page]  # an id repeats only where the protocol scores each of a page's rows
    queries: list[Query]
    unchunked: list[Page] | None = None  # the pages, if `pages` has a row for each of their chunks

    @property
    def whole(self) -> "ProtocolTask":
        """The task without rows for chunks."""
        return self._replace(pages=self.unchunked or self.pages, unchunked=None)

    def with_rows(self, ids: Iterable[str]) -> "ProtocolTask":
        """Return the task with a row for each chunk, given the id of each one's page."""
        by_id = {page.id: page for page in reversed(self.whole.pages)}
        rows = [by_id.get(page_id) for page_id in ids]
        if dict.fromkeys(page and page.id for page in rows).keys() != by_id.keys():
            raise CheckFailed(f"the chunks of {self.base.name} are not those of its pages")
        return self._replace(pages=list(filter(None, rows)), unchunked=self.whole.pages)

    def judgments(self) -> list[Judgment]:
        """Return each query's facets and grades, in query order, as a result stores them."""
        return [
            Judgment(
                sorted(
                    (facet, label) for facet, labels in query.facets.items() for label in labels
                ),
                sorted(query.grades.items()),
                query.id,
                query.sources or msgspec.UNSET,
            )
            for query in self.queries
        ]


def apply_protocol(protocol: Protocol, task: Task) -> ProtocolTask:
    """Return the task as it is scored under the protocol.

    The rules on empty queries, repeated texts and repeated pages apply only to the paired layout.
    Raises BadInput if they leave no query.
    """
    pages = task.pages
    queries = task.queries
    if task.spec.layout == "paired":
        queries = _merge_repeated_texts(_non_empty_queries(task, protocol), protocol)
        if protocol.repeated_page == "best-row":
            pages = pages + task.repeated_pages
    if not queries:
        raise BadInput(f"{task.name} has no query under {protocol.name}", "Use another protocol.")
    if protocol.reads_grade_0_as:
        queries = [_replace_grade_0(query, protocol.reads_grade_0_as) for query in queries]
    applied = ProtocolTask(task, protocol, pages, queries)
    if protocol.follows_identical_ids and mteb.ignores_identical_ids(task.spec):
        return _without_identical_ids(applied)
    return applied


def _without_identical_ids(task: ProtocolTask) -> ProtocolTask:
    """Take the page that has a query's id out of that query's ranking."""
    shared = {query.id for query in task.queries} & {page.id for page in task.pages}
    if not shared:
        return task
    task = task._replace(base=replace(task.base, concerned=[*task.base.concerned, "identical-ids"]))
    if "identical-ids" in revisions.lacked_by(task.base.revision):
        return task
    queries = [
        replace(query, ignored=sorted({*query.ignored, query.id})) if query.id in shared else query
        for query in task.queries
    ]
    return task._replace(queries=queries)


def _replace_grade_0(query: Query, substitute: int) -> Query:
    grades = {page: substitute if grade == 0 else grade for page, grade in query.grades.items()}
    return replace(query, grades=grades)


def _non_empty_queries(task: Task, protocol: Protocol) -> list[Query]:
    """Return a paired task's queries that the protocol does not take as empty, in row order."""
    if protocol.empty_query == "null":
        return sorted(task.queries + task.blank_queries, key=lambda query: query.row)
    if protocol.empty_query == "blank-or-none":
        return [query for query in task.queries if query.text.strip().lower() != "none"]
    return task.queries


def _merge_repeated_texts(queries: Sequence[Query], protocol: Protocol) -> list[Query]:
    """Make one query of the rows that share a text, if the protocol does so.

    It has the first row's id, and the pages of all the rows or only of the last.
    """
    if protocol.repeated_text == "one-per-row":
        return list(queries)
    by_text: dict[str, Query] = {}
    for query in queries:
        first = by_text.get(query.text, query)
        kept = first.grades if protocol.repeated_text == "all-pages" else {}
        by_text[query.text] = replace(
            first, grades=kept | query.grades, ignored=sorted({*first.ignored, *query.ignored})
        )
    return list(by_text.values())
