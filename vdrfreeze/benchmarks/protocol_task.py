"""A task as one protocol sees it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.protocol import Protocol
from vdrfreeze.formats.ranking import Judgment
from vdrfreeze.formats.task import Page, Query, Task


class ProtocolTask(NamedTuple):
    task: Task
    protocol: Protocol
    pages: list[Page]  # an id repeats only where the protocol scores each of a page's rows
    queries: list[Query]

    def judgments(self) -> list[Judgment]:
        return [
            Judgment(
                sorted((facet, v) for facet, values in query.facets.items() for v in values),
                sorted(query.grades.items()),
                query.id,
            )
            for query in self.queries
        ]


def under(protocol: Protocol, task: Task) -> ProtocolTask:
    pages, queries = task.pages, task.queries
    if task.spec.layout == "paired":
        queries = _merged(_not_empty(task, protocol), protocol)
        if protocol.repeated_page == "best-row":
            pages = pages + task.repeated_pages
    if not queries:
        raise BadInput(f"{task.name} has no query under {protocol.name}", "Use another protocol.")
    if zero := protocol.reads_grade_0_as:
        queries = [replace(q, grades={p: g or zero for p, g in q.grades.items()}) for q in queries]
    return ProtocolTask(task, protocol, pages, queries)


def _not_empty(task: Task, protocol: Protocol) -> list[Query]:
    if protocol.empty_query == "null":
        return sorted(task.queries + task.blank_queries, key=lambda query: query.row)
    if protocol.empty_query == "blank-or-none":
        return [query for query in task.queries if query.text.strip().lower() != "none"]
    return task.queries


def _merged(queries: Sequence[Query], protocol: Protocol) -> list[Query]:
    """Rows with one text become one query, named by the first of them."""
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
