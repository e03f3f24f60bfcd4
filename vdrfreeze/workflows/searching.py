"""Ranks a view's pages for each of its queries.

A query's best pages are cached by content, so protocols and variants that agree share them,
and an interrupted search resumes.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from vdrfreeze import digests, parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import maxsim, top
from vdrfreeze.runtime import memory
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows.scanning import Best, Pool, scan
from vdrfreeze.workflows.workspace import Workspace

QUERIES_PER_PASS = 1024
TieRule = Callable[[Sequence[str]], Integers]


class _Part(NamedTuple):
    """Queries that search the same pages."""

    ids: list[str]
    pool: Pool
    keys: dict[int, bytes]  # by the query's place in the view


class Search:
    def __init__(
        self,
        workspace: Workspace,
        view: ProtocolTask,
        entries: list[VectorRef],
        queries: list[VectorRef],
    ) -> None:
        """`entries` is the index, in the order of the view's pages."""
        self.view, self.entries, self.queries = view, entries, queries
        self._workspace = workspace
        rules = [
            top.by_greater_id,
            *([top.by_row] if view.protocol.mrr_ties == "row-order" else []),
        ]
        self._parts = [[self._part(*c, rule) for c in candidates(view)] for rule in rules]
        self._timed: list[tuple[int, float]] = []  # queries and seconds of each pass
        self._meter = memory.Meter(workspace.device)

    def pending(self) -> dict[bytes, int]:
        """Return the number of pages to score for each key that the store lacks."""
        sizes = {k: len(p.ids) for parts in self._parts for p in parts for k in p.keys.values()}
        known = self._workspace.store.cache.get(sizes, msgspec.Raw)
        return {key: size for key, size in sizes.items() if key not in known}

    def rank(self, advance: Advance) -> list[list[Ranking]]:
        """Return the rankings for all metrics, and then any others that MRR needs."""
        return [self._rankings(parts, advance) for parts in self._parts]

    def measure(self) -> Costs:
        """Say what `rank` cost, if it had work to do. One query alone then gives the latency."""
        if not self._timed:
            return Costs()
        queries, seconds = map(sum, zip(*self._timed, strict=True))
        part = max(self._parts[0], key=lambda part: len(part.ids))
        typical = sorted((self.queries[place] for place in part.keys), key=lambda q: q.tokens)
        start = time.perf_counter()
        scan(self._workspace, part.pool, [typical[len(typical) // 2]], lambda done: None)
        return Costs(
            latency_seconds=time.perf_counter() - start,
            queries_per_second=queries / seconds,
            memory_bytes=self._meter.host,
            gpu_memory_bytes=self._meter.gpu,
        )

    def _part(self, pages: Sequence[int], queries: Sequence[int], ties: TieRule) -> _Part:
        ids = [self.view.pages[place].id for place in pages]
        entries = [self.entries[place] for place in pages]
        raised = [p > 0 for p in pages] if self.view.protocol.raises_negative_scores else None
        ignored = max(len(self.view.queries[place].ignored) for place in queries)
        k = TOP + 1 + len(ids) - len(set(ids)) + ignored  # enough, whatever `cut` removes
        pool = Pool(entries, ties(ids), None if raised is None else np.array(raised), k)
        content = msgspec.json.encode([[entry.digest for entry in entries], raised])
        recipe = CacheKeys(
            "search", digests.of_bytes(content, pool.tie_break_rank.astype("<i8").tobytes()), k
        )
        return _Part(
            ids, pool, {place: recipe.key(self.queries[place].digest) for place in queries}
        )

    def _rankings(self, parts: Sequence[_Part], advance: Advance) -> list[Ranking]:
        rankings = {}
        for part in parts:
            best = self._best(part, advance)
            for place, key in part.keys.items():
                found, scores = best[key]
                shown = [None if score == maxsim.NO_VECTORS else score for score in scores]
                rankings[place] = cut(self.view, place, [part.ids[i] for i in found], shown)
        return [rankings[place] for place in sorted(rankings)]

    def _best(self, part: _Part, advance: Advance) -> dict[bytes, Best]:
        def watch(done: int) -> None:
            self._meter.sample()
            advance(done)

        if not part.ids:
            return dict.fromkeys(part.keys.values(), Best([], []))
        steps = self._workspace.store.cache
        known = steps.get(set(part.keys.values()), Best)
        todo = {key: self.queries[place] for place, key in part.keys.items() if key not in known}
        for batch in parallel.batches(todo, QUERIES_PER_PASS):
            start = time.perf_counter()
            found = scan(self._workspace, part.pool, [todo[key] for key in batch], watch)
            self._timed.append((len(batch), time.perf_counter() - start))
            steps.put(new := dict(zip(batch, found, strict=True)))
            known |= new
        return known


def candidates(view: ProtocolTask) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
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


def cut(
    view: ProtocolTask, place: int, pages: Sequence[str], scores: Sequence[float | None]
) -> Ranking:
    """Keep a query's top pages. A page that was scored in several rows keeps its best."""
    query = view.queries[place]
    best: dict[str, float | None] = {}
    for page, score in zip(pages, scores, strict=True):
        best.setdefault(page, score)
    if view.protocol.skips_page_named_as_query and view.task.spec.layout == "paired":
        best.pop(query.text, None)
    for page in query.ignored:
        best.pop(page, None)
    return Ranking(list(best)[:TOP], query.id, list(best.values())[:TOP])
