"""Ranks a task's pages for each of its queries by MaxSim, through the cache.

A query's best pages are cached by content, so protocols and variants that agree share them,
and an interrupted search resumes. Tasks that have the same pool, as the languages of one domain do,
are scored in one pass over it.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from vdrfreeze import parallel
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import exhaustive_search, kernels, maxsim, ranking_rules
from vdrfreeze.retrieval.exhaustive_search import Pool, TopPages, one_blas_thread
from vdrfreeze.retrieval.indexing import Index
from vdrfreeze.retrieval.kernels import Kernel
from vdrfreeze.retrieval.native import Pairs, PairScorer
from vdrfreeze.retrieval.ranking_rules import Candidates, Rankings, TieRule
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.runtime import memory
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import REFS_AT_ONCE, RefTable, VectorRef
from vdrfreeze.workspace.workspace import Workspace

QUERIES_PER_PASS = 2048  # a domain of ViDoRe v3 has fewer, in all its languages together
ENTRIES_PER_STAGE = 2**18  # of the indexes that are searched under one progress bar
SLOW_SECONDS = 0.5  # a timing that takes longer is not repeated on later runs
CANDIDATES_PER_PASS = 2**19  # of all its queries together, which bounds the memory


class _Group(NamedTuple):
    """Queries that search the same pages under the same tie rule."""

    page_ids: list[str]
    pool: Pool
    full: RefTable  # the uncompressed vectors of the pool's pages
    name: bytes  # the same for groups that could exchange their queries
    keys: dict[int, bytes]  # each query's cache key, by its row in the task


# The searches that share their passes over one pool
_Passes = list[tuple["Search", _Group]]


class Search:
    """One task's search of one index. `pages`, uncompressed, and `queries` are in its order."""

    def __init__(
        self,
        ws: Workspace,
        task: ProtocolTask,
        index: Index,
        pages: Sequence[VectorRef],
        queries: Sequence[VectorRef],
    ) -> None:
        self._ws = ws
        self.task = task
        self._spec = index.spec
        self._pages = RefTable.of(pages)
        self.entries = index.of(self._pages)
        self.queries = queries
        self._groups_by_rule = [
            [self._group(candidates, rule) for candidates in ranking_rules.candidates(task)]
            for rule in ranking_rules.tie_rules(task)
        ]
        self._shared: dict[bytes, _Passes] = {}  # by the name of a group
        self._queries_scored = 0
        self._seconds = 0.0
        self._meter = memory.Meter(ws.machine.device)

    def pending(self) -> dict[bytes, int]:
        """Return the number of pages to score for each key that the cache lacks."""
        groups = (group for groups in self._groups_by_rule for group in groups)
        sizes = {key: len(group.page_ids) for group in groups for key in group.keys.values()}
        cached = self._ws.store.cache.get(sizes, msgspec.Raw)
        return {key: size for key, size in sizes.items() if key not in cached}

    def share(self, passes: dict[bytes, _Passes]) -> None:
        """Join the other searches that were given the same `passes`, wherever a pool is alike."""
        self._shared = passes
        for groups in self._groups_by_rule:
            for group in groups:
                passes.setdefault(group.name, []).append((self, group))

    def rank(self, advance: Advance) -> Rankings:
        """Rank every query. `advance` is told of each pair of query and page that is scored."""
        return Rankings(*(self._rankings(groups, advance) for groups in self._groups_by_rule))

    def measure_costs(self) -> Costs:
        """Time some queries' searches, each alone, and say what any work of `rank` cost."""
        group_of = {row: group for group in self._groups_by_rule[0] for row in group.keys}
        rows = [row for row in timing.sample(sorted(group_of)) if group_of[row].page_ids]

        def search(row: int) -> None:
            self._search(group_of[row], [self.queries[row]], lambda _: None)

        seconds = []
        if rows and (self._queries_scored or not self._ws.cluster):
            subject = [
                self._ws.machine.kernel_request,
                *(group_of[row].keys[row].hex() for row in rows),
            ]
            timed = rows[:1] if self._ws.cluster else rows
            seconds = timing.kept(
                self._ws, subject, partial(timing.of_each, search, timed), SLOW_SECONDS
            )
        costs = Costs(latency_seconds=median(seconds) if seconds else None, query_seconds=seconds)
        if not self._queries_scored:
            return costs
        return replace(
            costs,
            queries_per_second=self._queries_scored / self._seconds,
            memory_bytes=self._meter.host,
            gpu_memory_bytes=self._meter.gpu,
        )

    def _group(self, candidates: Candidates, tie_rule: TieRule) -> _Group:
        task = self.task
        ids = [task.pages[row].id for row in candidates.pages]
        entries = self.entries.take(candidates.pages)
        clamped = None
        if task.protocol.clamps_negative_scores:
            clamped = [ranking_rules.clamps_negative(task, row) for row in candidates.pages]
        ignored = max(len(task.queries[row].ignored) for row in candidates.queries)
        k = ranking_rules.rows_needed(ids, ignored)
        clamp_negative = None if clamped is None else np.array(clamped)
        pool = Pool(self._spec, entries, tie_rule(ids), clamp_negative, k)
        full = self._pages.take(candidates.pages)

        ending = b"," + msgspec.json.encode(clamped) + b"]"
        ranks = pool.tie_break_rank.astype("<i8").tobytes()
        pool_digest = _digest_of_list(b"[", entries, ending + ranks)
        cache_keys = CacheKeys("search", pool_digest, k, *self._settings(full))
        keys = {row: cache_keys.key(self.queries[row].digest) for row in candidates.queries}
        return _Group(ids, pool, full, cache_keys.key(), keys)

    def _settings(self, full: RefTable) -> list[str]:
        """Return what a search depends on besides the index's entries, for its cache key."""
        spec = self._spec
        if spec.rescore:
            return [str(spec), _digest_of_list(b"", full, b"")]
        return [str(spec)] if spec.query_bits == 1 or spec.method == "muvera" else []

    def _search(self, group: _Group, queries: list[VectorRef], advance: Advance) -> list[TopPages]:
        return best_pages(self._ws, group.pool, group.full, queries, advance)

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
        known = self._ws.store.cache.get(set(group.keys.values()), TopPages)
        if known.keys() >= set(group.keys.values()):
            return known
        askers: dict[bytes, tuple[Search, VectorRef]] = {}
        for search, theirs in self._passes(group):
            for row, key in theirs.keys.items():
                askers.setdefault(key, (search, search.queries[row]))
        cached = self._ws.store.cache.get(askers, msgspec.Raw)
        own = set(group.keys.values())
        missing = [key for key in askers if key not in cached]
        for keys in parallel.batches(missing, QUERIES_PER_PASS):
            start = time.perf_counter()
            found = self._search(group, [askers[key][1] for key in keys], advance_and_meter)
            seconds = (time.perf_counter() - start) / len(keys)
            for search, _ in map(askers.__getitem__, keys):
                search._seconds += seconds
                search._queries_scored += 1
                search._meter = self._meter
            self._ws.store.cache.put(dict(zip(keys, found, strict=True)))
            known |= {key: best for key, best in zip(keys, found, strict=True) if key in own}
        return known | self._ws.store.cache.get(own - known.keys(), TopPages)  # by another process

    def _passes(self, group: _Group) -> _Passes:
        return self._shared.get(group.name) or [(self, group)]


@contextmanager
def scoring_stage(ws: Workspace, searches: Iterable[Search]) -> Iterator[Advance]:
    """Show one progress bar for all the work that these searches have left, and let them share."""
    passes: dict[bytes, _Passes] = {}
    pending: dict[bytes, int] = {}
    for search in searches:
        search.share(passes)
        pending |= search.pending()
    with ws.stage("Scoring", sum(pending.values()), "pair") as advance:
        yield advance
    passes.clear()  # it and the searches refer to each other, and would wait for the collector


def stages(specs: Iterable[IndexSpec], pages: int) -> Iterator[list[IndexSpec]]:
    """Cut a sweep over so many pages into the indexes that may be in memory together."""
    return parallel.batches(specs, max(1, ENTRIES_PER_STAGE // pages))


def _digest_of_list(before: bytes, refs: RefTable, after: bytes) -> str:
    """Hash the JSON list of these vectors' digests between two other strings, piece by piece."""
    hasher = hashlib.sha256(before + b"[")
    for number, batch in enumerate(parallel.batches(refs.digests(), REFS_AT_ONCE)):
        hasher.update((b"," if number else b"") + msgspec.json.encode(batch)[1:-1])
    hasher.update(b"]" + after)
    return hasher.hexdigest()


class Shortlist(NamedTuple):
    """One query, and the uncompressed vectors of its candidates."""

    query: VectorRef
    pages: list[VectorRef]


def best_pages(
    ws: Workspace,
    pool: Pool,
    full: Sequence[VectorRef],
    queries: Sequence[VectorRef],
    advance: Advance,
) -> list[TopPages]:
    """Return each query's best pages. `full` has the uncompressed vectors of the pool's pages.

    If the pool's index has `rescore=N`, only its N best pages are ranked, by their `full` scores.
    """
    if not pool.spec.rescore:
        return exhaustive_search.search(ws, pool, queries, advance)
    first_stage = pool._replace(clamp_negative=None, k=min(pool.spec.rescore, len(full)))
    ranked = []
    for batch in parallel.batches(queries, max(1, CANDIDATES_PER_PASS // first_stage.k)):
        candidates = exhaustive_search.search(ws, first_stage, batch, advance)
        shortlists = [
            Shortlist(query, [full[row] for row in found.rows])
            for query, found in zip(batch, candidates, strict=True)
        ]
        rescored = ws.map(RescoreJob(), shortlists)
        for found, scores in zip(candidates, rescored, strict=True):
            ranked.append(_best(pool, np.array(found.rows), scores))
    return ranked


@dataclass(frozen=True)
class RescoreJob(Job[Shortlist, Integers]):
    """Scores each query against its own candidates, and gives the scores in their order."""

    resource = "scorer"

    def run(self, store: Store, machine: Machine, items: Sequence[Shortlist]) -> Iterator[Integers]:
        """Read each candidate once, in the order of storage, however many queries have it."""
        queries = vectors.join([store.vectors.load(item.query).vectors for item in items])
        wanted_by = defaultdict(list)  # by page: each query's number, and the page's place there
        for number, item in enumerate(items):
            for place, page in enumerate(item.pages):
                wanted_by[page].append((number, place))
        pages = list(wanted_by)
        scores = np.empty((len(items), max(len(item.pages) for item in items)), np.int64)
        kernel = kernels.of(machine)
        score_pairs: PairScorer = partial(_query_by_query, kernel, queries)
        if kernel.filter:
            score_pairs = kernel.filter.pair_scorer(queries)

        def rescore(numbered: tuple[Integers, Block]) -> None:
            numbers, block = numbered
            pairs = [
                (*pair, n) for n, page in enumerate(numbers) for pair in wanted_by[pages[page]]
            ]
            query, place, column = np.array(pairs).T
            wanted = np.zeros((queries.items, block.items), np.bool_)
            wanted[query, column] = True
            scores[query, place] = score_pairs(block, wanted)[query, column]

        threads = machine.threads if kernel.device.gpu is None else 1
        with one_blas_thread(kernel):
            list(parallel.in_threads(rescore, store.vectors.blocks(pages, threads), threads))
        return (row[: len(item.pages)] for row, item in zip(scores, items, strict=True))

    def blobs(self, items: Sequence[Shortlist]) -> Iterable[str]:
        return (ref.shard for query, pages in items for ref in (query, *pages))

    def is_complete(self, items: Sequence[Shortlist], outputs: Sequence[Integers]) -> bool:
        return [scores.shape for scores in outputs] == [(len(item.pages),) for item in items]

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[Shortlist],
        outputs: Sequence[Integers],
    ) -> bool:
        (again,) = self.run(store, machine, items[:1])
        return np.array_equal(again, outputs[0])


def _query_by_query(kernel: Kernel, queries: Block, pages: Block, wanted: Pairs) -> Integers:
    """Score the wanted pairs of a query and a page, with a kernel that scores only whole blocks."""
    scores = np.zeros(wanted.shape, np.int64)
    matrices = np.split(pages.vectors, pages.offsets[1:-1])
    for query in np.flatnonzero(wanted.any(axis=1)).tolist():
        own = np.flatnonzero(wanted[query])
        score = kernel.scorer(queries.cut(query, query + 1))
        scores[query, own] = score(vectors.join([matrices[page] for page in own]))[0]
    return scores


def _best(pool: Pool, rows: Integers, scores: Integers) -> TopPages:
    scores = pool.clamped(rows, scores)
    order = np.lexsort((pool.tie_break_rank[rows], -scores))[: pool.k]
    return TopPages(rows[order].tolist(), scores[order].tolist())
