"""Ranks a view's pages for each of its queries, streaming the index in blocks.

A query's best pages are cached by content, so protocols and variants that agree share them,
and an interrupted search resumes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from vdrfreeze import digests, parallel
from vdrfreeze.benchmarks.views import View
from vdrfreeze.formats import vectors
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import fixed, maxsim, top
from vdrfreeze.store.shelf import Stored
from vdrfreeze.store.steps import Recipe
from vdrfreeze.workflows.workspace import Workspace

QUERIES_A_PASS = 1024

TieRule = Callable[[Sequence[str]], Integers]


class Best(NamedTuple):
    places: list[int]  # in the pool
    scores: list[int]


class Pool(NamedTuple):
    ids: list[str]
    entries: list[Stored]
    ties: TieRule
    raised: list[bool] | None  # the pages whose negative scores become 0


class Search(NamedTuple):
    view: View
    entries: list[Stored]  # the index, in the order of the view's pages
    queries: list[Stored]

    @property
    def tie_rules(self) -> list[TieRule]:
        """The rule for all metrics, and then any other that MRR needs."""
        other = self.view.protocol.mrr_ties == "row-order"
        return [top.by_greater_id, top.by_row] if other else [top.by_greater_id]

    @property
    def pairs(self) -> int:
        sizes = (len(pages) * len(queries) for pages, queries in candidates(self.view))
        return len(self.tie_rules) * sum(sizes)


def rank(workspace: Workspace, search: Search, ties: TieRule, advance: Advance) -> list[Ranking]:
    view = search.view
    rankings: dict[int, Ranking] = {}
    for pages, queries in candidates(view):
        raised = [place > 0 for place in pages] if view.protocol.raises_negative_scores else None
        ids = [view.pages[place].id for place in pages]
        pool = Pool(ids, [search.entries[place] for place in pages], ties, raised)
        best = _best(workspace, pool, [search.queries[place] for place in queries], advance)
        for place, (found, scores) in zip(queries, best, strict=True):
            shown = [None if score == maxsim.NO_VECTORS else score for score in scores]
            rankings[place] = cut(view, place, [ids[i] for i in found], shown)
    return [rankings[place] for place in sorted(rankings)]


def candidates(view: View) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Yield the places of pages, each time with those of the queries that search just them."""
    if not view.task.within_document:
        yield range(len(view.pages)), range(len(view.queries))
        return
    document_of = {page.id: page.document for page in view.pages}
    askers = defaultdict(list)
    for place, query in enumerate(view.queries):
        relevant = [page for page, grade in query.grades.items() if grade > 0] or list(query.grades)
        askers[frozenset(map(document_of.get, relevant))].append(place)
    for documents, queries in askers.items():
        yield [i for i, page in enumerate(view.pages) if page.document in documents], queries


def cut(view: View, place: int, pages: Sequence[str], scores: Sequence[float | None]) -> Ranking:
    """Keep a query's top pages. A page that was scored in several rows keeps its best."""
    query = view.queries[place]
    best: dict[str, float | None] = {}
    for page, score in zip(pages, scores, strict=True):
        best.setdefault(page, score)
    if view.protocol.skips_page_named_as_query and view.task.spec.layout == "paired":
        best.pop(query.text, None)
    return Ranking(list(best)[:TOP], query.id, list(best.values())[:TOP])


def _best(
    workspace: Workspace, pool: Pool, queries: Sequence[Stored], advance: Advance
) -> list[Best]:
    if not pool.ids:
        return [Best([], []) for _ in queries]
    precedence = pool.ties(pool.ids)
    k = TOP + 1 + len(pool.ids) - len(set(pool.ids))  # enough, whatever `cut` removes
    content = msgspec.json.encode([[entry.digest for entry in pool.entries], pool.raised])
    recipe = Recipe("search", digests.of_bytes(content, precedence.astype("<i8").tobytes()), k)
    keys = [recipe.key(query.digest) for query in queries]
    known = workspace.store.steps.get(set(keys), Best)
    todo = {key: query for key, query in zip(keys, queries, strict=True) if key not in known}
    advance((len(queries) - len(todo)) * len(pool.ids))
    for batch in parallel.batches(todo, QUERIES_A_PASS):
        keeper = top.TopPages(len(batch), k, precedence)
        _score(workspace, pool, [todo[key] for key in batch], keeper, advance)
        found = [Best(pages.tolist(), scores.tolist()) for pages, scores in keeper.best()]
        workspace.store.steps.put(new := dict(zip(batch, found, strict=True)))
        known |= new
    return [known[key] for key in keys]


def _score(
    workspace: Workspace,
    pool: Pool,
    queries: Sequence[Stored],
    keeper: top.TopPages,
    advance: Advance,
) -> None:
    from threadpoolctl import threadpool_limits

    width = pool.entries[0].width
    block = vectors.join([fixed.truncate(workspace.shelf.load(q), width).vectors for q in queries])
    raised = None if pool.raised is None else np.array(pool.raised)
    with threadpool_limits(workspace.threads):
        for places, pages in workspace.shelf.blocks(pool.entries):
            scores = maxsim.scores(block, pages)
            if raised is not None:
                scores[raised[places] & (scores < 0) & (scores != maxsim.NO_VECTORS)] = 0
            keeper.add(places, scores)
            advance(scores.size)
