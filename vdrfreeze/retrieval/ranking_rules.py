"""The rules by which scores become a ranking. Every system ranks through these.

For each query: only its candidates compete; the protocol may clamp negative scores; a higher score
comes first, and a tie rule orders equal ones; then `cut` keeps the top pages.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.formats.task import Query
from vdrfreeze.formats.vectors import Integers

# Takes page ids in the order of their rows, and gives each a rank. The lower rank wins a tie.
TieRule = Callable[[Sequence[str]], Integers]


class Rankings(NamedTuple):
    """A ranking for each query of a task, in the order of the queries."""

    main: list[Ranking]
    for_mrr: list[Ranking] | None = None  # where the protocol breaks MRR's ties another way


class Candidates(NamedTuple):
    """Some queries, and the pages that compete for them. Both are rows of the task."""

    pages: Sequence[int]
    queries: Sequence[int]


def by_greater_id(page_ids: Sequence[str]) -> Integers:
    """Break ties as trec_eval does: the greater page id, as a string, comes first."""
    order = sorted(range(len(page_ids)), key=page_ids.__getitem__, reverse=True)
    return np.argsort(order)


def by_row(page_ids: Sequence[str]) -> Integers:
    """Break ties in the order of the corpus."""
    return np.arange(len(page_ids))


def tie_rules(task: ProtocolTask) -> list[TieRule]:
    """Return the rule for each field of `Rankings` that the task's protocol fills."""
    return [by_greater_id, by_row] if task.protocol.mrr_ties == "row-order" else [by_greater_id]


def candidates(task: ProtocolTask) -> Iterator[Candidates]:
    """Group the queries by the pages that compete for them.

    Those are all pages, or the ones that the benchmark lists for a query. The variant
    within-document keeps only those of the query's own documents.
    """
    if not task.base.within_document and not any(query.candidates for query in task.queries):
        yield Candidates(range(len(task.pages)), range(len(task.queries)))  # with no tables built
        return
    document_of = {page.id: page.document for page in task.pages}
    rows_by_id = defaultdict(list)
    rows_by_document = defaultdict(list)
    for row, page in enumerate(task.pages):
        rows_by_id[page.id].append(row)
        rows_by_document[page.document].append(row)
    alike = defaultdict(list)  # queries, by their listed pages and their documents
    for row, query in enumerate(task.queries):
        relevant = [page for page, grade in query.grades.items() if grade > 0] or list(query.grades)
        own = frozenset(map(document_of.get, relevant)) if task.base.within_document else None
        alike[frozenset(query.candidates), own].append(row)
    for (listed, documents), queries in alike.items():
        allowed = []
        if listed:
            allowed.append({row for page in listed for row in rows_by_id[page]})
        if documents is not None:
            allowed.append({row for document in documents for row in rows_by_document[document]})
        pages = sorted(set.intersection(*allowed)) if allowed else range(len(task.pages))
        yield Candidates(pages, queries)


def clamps_negative(task: ProtocolTask, row: int) -> bool:
    """Say whether this page's negative scores count as 0. The legacy evaluator spares row 0."""
    return task.protocol.clamps_negative_scores and row > 0


def cut(
    task: ProtocolTask, query: Query, pages: Sequence[str], scores: Sequence[float | None]
) -> Ranking:
    """Keep the top of a query's ordered pages. A page scored in several rows keeps its best."""
    best: dict[str, float | None] = {}
    for page, score in zip(pages, scores, strict=True):
        best.setdefault(page, score)
    if task.protocol.skips_page_named_as_query and task.base.spec.layout == "paired":
        best.pop(query.text, None)
    for page in query.ignored:
        best.pop(page, None)
    return Ranking(list(best)[:TOP], query.id, list(best.values())[:TOP])


def rank_scores(task: ProtocolTask, scores: Mapping[str, Mapping[str, float]]) -> Rankings:
    """Rank pages from their scores, by query id and then page id.

    A page without a score is not ranked. One that the pool lacks is, after its ties in the pool.
    """
    row_of = {page.id: row for row, page in enumerate(task.base.pages)}
    by_rule: dict[TieRule, dict[int, Ranking]] = {rule: {} for rule in tie_rules(task)}
    for page_rows, query_rows in candidates(task):
        competing = {task.pages[row].id for row in page_rows}
        for query_row in query_rows:
            query = task.queries[query_row]
            given = scores.get(query.id, {})
            pages = [page for page in given if page in competing or page not in row_of]
            pages.sort(key=lambda page: row_of.get(page, len(row_of)))
            values = [
                max(given[page], 0.0) if clamps_negative(task, row_of.get(page, 0)) else given[page]
                for page in pages
            ]
            for rule, rankings in by_rule.items():
                order = np.lexsort((rule(pages), np.negative(values)))
                ordered = [pages[i] for i in order]
                rankings[query_row] = cut(task, query, ordered, [values[i] for i in order])
    return Rankings(*([found[row] for row in sorted(found)] for found in by_rule.values()))


def rows_needed(page_ids: Sequence[str], ignored: int) -> int:
    """Return how many of the best rows are enough for a ranking, whatever `cut` removes."""
    pages = TOP + 1 + ignored
    if len(set(page_ids)) == len(page_ids):
        return pages
    return pages + sum(rows - 1 for _, rows in Counter(page_ids).most_common(pages))
