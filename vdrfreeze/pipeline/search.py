"""Ranks a task's pages for each of its queries by MaxSim, through the cache.

A query's best pages are cached by content, so protocols and variants that agree share them,
and an interrupted search resumes.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
import numpy as np

from vdrfreeze import digests, parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.pipeline import ranking_rules, rescoring
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.exhaustive_search import Pool, TopPages
from vdrfreeze.pipeline.indexing import Index
from vdrfreeze.pipeline.ranking_rules import Candidates, Rankings, TieRule
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import maxsim
from vdrfreeze.runtime import memory
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store
from vdrfreeze.store.vector_store import VectorRef

QUERIES_PER_PASS = 1024


class _Group(NamedTuple):
    """Queries that search the same pages under the same tie rule."""

    page_ids: list[str]
    pool: Pool
    full: list[VectorRef]  # the uncompressed vectors of the pool's pages
    keys: dict[int, bytes]  # each query's cache key, by its row in the task


class Search:
    """One task's search of one index. `pages`, uncompressed, and `queries` are in its order."""

    def __init__(
        self,
        store: Store,
        executor: Executor,
        task: ProtocolTask,
        index: Index,
        pages: list[VectorRef],
        queries: list[VectorRef],
    ) -> None:
        self._store = store
        self._executor = executor
        self.task = task
        self._spec = index.spec
        self._pages = pages
        self.entries = index.of(pages)
        self.queries = queries
        self._groups_by_rule = [
            [self._group(candidates, rule) for candidates in ranking_rules.candidates(task)]
            for rule in ranking_rules.tie_rules(task)
        ]
        self._queries_scored = 0
        self._seconds = 0.0
        self._meter = memory.Meter(executor.machine.device)

    def pending(self) -> dict[bytes, int]:
        """Return the number of pages to score for each key that the cache lacks."""
        groups = (group for groups in self._groups_by_rule for group in groups)
        sizes = {key: len(group.page_ids) for group in groups for key in group.keys.values()}
        cached = self._store.cache.get(sizes, msgspec.Raw)
        return {key: size for key, size in sizes.items() if key not in cached}

    def rank(self, advance: Advance) -> Rankings:
        """Rank every query. `advance` is told of each pair of query and page that is scored."""
        return Rankings(*(self._rankings(groups, advance) for groups in self._groups_by_rule))

    def measure_costs(self) -> Costs:
        """Say what `rank` cost, if it had work to do. One more query alone gives the latency."""
        if not self._queries_scored:
            return Costs()
        largest = max(self._groups_by_rule[0], key=lambda group: len(group.page_ids))
        by_length = sorted((self.queries[row] for row in largest.keys), key=lambda q: q.tokens)
        median = by_length[len(by_length) // 2]
        start = time.perf_counter()
        self._search(largest, [median], lambda _: None)
        return Costs(
            latency_seconds=time.perf_counter() - start,
            queries_per_second=self._queries_scored / self._seconds,
            memory_bytes=self._meter.host,
            gpu_memory_bytes=self._meter.gpu,
        )

    def _group(self, candidates: Candidates, tie_rule: TieRule) -> _Group:
        task = self.task
        ids = [task.pages[row].id for row in candidates.pages]
        entries = [self.entries[row] for row in candidates.pages]
        clamped = None
        if task.protocol.clamps_negative_scores:
            clamped = [ranking_rules.clamps_negative(task, row) for row in candidates.pages]
        repeats = len(ids) - len(set(ids))
        ignored = max(len(task.queries[row].ignored) for row in candidates.queries)
        k = TOP + 1 + repeats + ignored  # enough, whatever `cut` removes
        clamp_negative = None if clamped is None else np.array(clamped)
        pool = Pool(self._spec, entries, tie_rule(ids), clamp_negative, k)
        full = [self._pages[row] for row in candidates.pages]

        content = msgspec.json.encode([[entry.digest for entry in entries], clamped])
        pool_digest = digests.of_bytes(content, pool.tie_break_rank.astype("<i8").tobytes())
        cache_keys = CacheKeys("search", pool_digest, k, *self._settings(full))
        keys = {row: cache_keys.key(self.queries[row].digest) for row in candidates.queries}
        return _Group(ids, pool, full, keys)

    def _settings(self, full: Sequence[VectorRef]) -> list[str]:
        """Return what a search depends on besides the index's entries, for its cache key."""
        spec = self._spec
        if spec.rescore:
            return [str(spec), digests.of_bytes(msgspec.json.encode([p.digest for p in full]))]
        return [str(spec)] if spec.query_bits == 1 or spec.method == "muvera" else []

    def _search(self, group: _Group, queries: list[VectorRef], advance: Advance) -> list[TopPages]:
        return rescoring.search(
            self._store, self._executor, group.pool, group.full, queries, advance
        )

    def _rankings(self, groups: Sequence[_Group], advance: Advance) -> list[Ranking]:
        rankings = {}
        for group in groups:
            top_pages = self._top_pages(group, advance)
            for row, key in group.keys.items():
                best = top_pages[key]
                pages = [group.page_ids[page] for page in best.rows]
                scores = [None if score == maxsim.NO_VECTORS else score for score in best.scores]
                rankings[row] = ranking_rules.cut(self.task, self.task.queries[row], pages, scores)
        return [rankings[row] for row in sorted(rankings)]

    def _top_pages(self, group: _Group, advance: Advance) -> dict[bytes, TopPages]:
        def advance_and_meter(pairs: int) -> None:
            self._meter.sample()
            advance(pairs)

        if not group.page_ids:
            return dict.fromkeys(group.keys.values(), TopPages([], []))
        known = self._store.cache.get(set(group.keys.values()), TopPages)
        missing = {key: self.queries[row] for row, key in group.keys.items() if key not in known}
        for keys in parallel.batches(missing, QUERIES_PER_PASS):
            queries = [missing[key] for key in keys]
            start = time.perf_counter()
            found = self._search(group, queries, advance_and_meter)
            self._seconds += time.perf_counter() - start
            self._queries_scored += len(keys)
            new = dict(zip(keys, found, strict=True))
            self._store.cache.put(new)
            known |= new
        return known


@contextmanager
def scoring_stage(executor: Executor, searches: Iterable[Search]) -> Iterator[Advance]:
    """Show one progress bar for all the work that these searches have left."""
    pending = {key: size for search in searches for key, size in search.pending().items()}
    with executor.stage("Scoring", sum(pending.values()), "pair") as advance:
        yield advance
