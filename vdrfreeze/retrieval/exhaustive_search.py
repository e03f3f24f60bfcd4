"""Finds some queries' best pages in a whole pool, by exact MaxSim and in bounded memory.

Where it saves time, a filter goes first. It gives an upper bound of every score, and a page is
scored only if its bound reaches the query's k-th best exact score so far. Any other page scores
less than k pages do, so the rankings and scores are those of scoring every page, ties included.

Costs are shares of the time that scoring every page exactly takes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import compress, kernels, maxsim, top
from vdrfreeze.retrieval.native import Pairs
from vdrfreeze.workspace.jobs import Job, chunks_by_shard
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.workspace import Workspace

BOUNDS_AT_ONCE = 2**23  # pairs of a query and a page, of 8 bytes each
PAGES_AT_ONCE = 2**15
BLOCKS_PER_THREAD = 16  # so that threads finish together
BLOCKS_TOGETHER = 16  # in one step, at most, where there are many shards
SHARDS_PER_THREAD = 32
BlockScorer = Callable[[Integers, Block], Integers]  # takes the block's places in its `Pages` too
WORTHWHILE = 0.9  # the most that a filtered search may cost
PRODUCTS = 0.53  # the cost of the 8-bit products
# Turning a page into bytes, by its bits, takes as long as scoring it for so many query vectors.
ROUNDING_VECTORS = {16: 32, 8: 6, 1: 4}
# Bookkeeping takes as long as so many products: for each pair of a query and a page, for each page
# that is picked out to be scored, and for the whole search.
PAIR_PRODUCTS = 4000
PAGE_PRODUCTS = 500_000
SEARCH_PRODUCTS = 300_000_000
RESCORING = 1.2  # how much slower scattered pairs are scored than all are
SAMPLE_PAGES = (64, 2048)  # the least and the most. Between them, it is one page in 256
SAMPLE_QUERIES = 8
SAMPLE_SHARE = 1 / 48  # of all pairs, at most


class Pool(NamedTuple):
    """The pages to search, and how to choose the best k of them."""

    spec: IndexSpec  # of the index that the entries are from
    entries: RefTable
    tie_break_rank: Integers  # among equal scores, the lower wins
    clamp_negative: NDArray[np.bool_] | None  # the pages whose negative scores become 0
    k: int

    def clamped(self, rows: Integers, scores: Integers) -> Integers:
        """Return these pages' scores, with 0 for a negative one where the protocol says so."""
        if self.clamp_negative is None:
            return scores
        is_negative = (scores < 0) & (scores != maxsim.NO_VECTORS)
        return np.where(self.clamp_negative[rows] & is_negative, 0, scores)


class TopPages(NamedTuple):
    """One query's best pages, best first."""

    rows: list[int]  # in the pool
    scores: list[int]


class Pages(NamedTuple):
    """Some pages to score, with the numbers by which the caller knows them."""

    numbers: Integers
    entries: RefTable
    wanted: Pairs | None = None  # (queries, pages); None: every pair

    def take(self, places: Integers) -> "Pages":
        """Return the pages at these places."""
        wanted = None if self.wanted is None else self.wanted[:, places]
        return Pages(self.numbers[places], self.entries.take(places), wanted)


class ScoredBlock(NamedTuple):
    """`scores[q, i]` is query q's score for page `numbers[i]`, if that pair was wanted."""

    numbers: Integers
    scores: Integers


def search(
    ws: Workspace, pool: Pool, queries: Sequence[VectorRef], advance: Advance
) -> list[TopPages]:
    """Return each query's k best pages by exact MaxSim."""
    scan = _Scan(ws, pool, queries, advance)
    if filter_pays(ws, ScoreJob(queries, pool.spec), pool.entries, pool.k):
        most = max(1, min(PAGES_AT_ONCE, BOUNDS_AT_ONCE // len(queries)))
        parts = math.ceil(len(pool.entries) / most)
        for rows in np.array_split(pool.entries.storage_order(), parts):
            scan.score_filtered(rows)
    else:
        scan.score_all()
    return [TopPages(rows.tolist(), scores.tolist()) for rows, scores in scan.best.best()]


class _Scan:
    """Gathers in `best` the exact scores of one search."""

    def __init__(
        self,
        ws: Workspace,
        pool: Pool,
        queries: Sequence[VectorRef],
        advance: Advance,
    ) -> None:
        self._ws = ws
        self._pool = pool
        self._queries = queries
        self._advance = advance
        self.best = top.TopK(len(queries), pool.k, pool.tie_break_rank)

    def score_all(self) -> None:
        """Score every page of the pool for every query."""
        pool = self._pool
        pages = Pages(np.arange(len(pool.entries)), pool.entries)
        job = ScoreJob(self._queries, pool.spec)
        for rows, scores in self._ws.map(job, [pages]):
            self.best.add(rows, pool.clamped(rows, scores))
            self._advance(scores.size)

    def score_filtered(self, rows: Integers) -> None:
        """Score those of the pages in these rows that may be among a query's best."""
        pages = Pages(np.arange(len(rows)), self._pool.entries.take(rows))
        bounds = np.full((len(self._queries), len(rows)), np.iinfo(np.int64).max)
        job = BoundJob(self._queries, self._pool.spec)
        for places, found in self._ws.map(job, [pages]):
            bounds[:, places] = self._pool.clamped(rows[places], found)  # which keeps the order
            self._advance(found.size)
        wanted = bounds >= self.best.floor
        if np.count_nonzero(wanted) > 2 * self._pool.k * len(bounds):
            # The pages with the k highest bounds go first, since they raise the floor the most.
            first = wanted & (bounds >= top.kth_largest(bounds, self._pool.k))
            self._score_pairs(rows, pages, first)
            wanted = (bounds >= self.best.floor) & ~first
        self._score_pairs(rows, pages, wanted)

    def _score_pairs(self, rows: Integers, pages: Pages, wanted: Pairs) -> None:
        needed = np.flatnonzero(wanted.any(axis=0))
        if len(needed) == 0:
            return
        pages = pages._replace(wanted=wanted)
        if 4 * len(needed) < len(rows):  # otherwise passing a page over is cheaper than a copy
            pages = pages.take(needed)
        job = ScoreJob(self._queries, self._pool.spec)
        for places, scores in self._ws.map(job, [pages]):
            self.best.add(rows[places], self._pool.clamped(rows[places], scores), wanted[:, places])


@dataclass(frozen=True)
class ScoreJob(Job[Pages, ScoredBlock]):
    """Scores the queries against pages, and gives the scores in blocks of any order."""

    queries: Sequence[VectorRef]
    spec: IndexSpec
    resource = "scorer"

    def run(self, store: Store, machine: Machine, items: Sequence[Pages]) -> Iterator[ScoredBlock]:
        for pages in items:
            yield from self._score(store, machine, pages)

    def load_queries(self, store: Store) -> Block:
        """Return the vectors with which the queries search this index."""
        loaded = map(store.vectors.load, self.queries)
        return vectors.join([compress.query_vectors(query, self.spec) for query in loaded])

    def blobs(self, items: Sequence[Pages]) -> Iterable[str]:
        refs = (ref for pages in items for ref in pages.entries)
        return (ref.shard for ref in (*self.queries, *refs))

    def is_complete(self, items: Sequence[Pages], outputs: Sequence[ScoredBlock]) -> bool:
        scored = sorted(number for block in outputs for number in block.numbers.tolist())
        sent = sorted(number for pages in items for number in pages.numbers.tolist())
        return scored == sent and all(
            scores.shape == (len(self.queries), len(numbers)) for numbers, scores in outputs
        )

    def is_repeatable(
        self, store: Store, machine: Machine, items: Sequence[Pages], outputs: Sequence[ScoredBlock]
    ) -> bool:
        (pages,) = items
        place = 0 if pages.wanted is None else pages.wanted.sum(axis=0).argmax()
        page = pages.take(np.array([place]))
        (exact,) = ScoreJob(self.queries, self.spec).run(store, machine, [page])
        given = np.hstack([scores[:, numbers == page.numbers[0]] for numbers, scores in outputs])
        compared = True if page.wanted is None else page.wanted
        return bool(self._agrees(given, exact.scores).all(where=compared))

    def chunks(self, items: Sequence[Pages], size: int) -> Iterator[list[Pages]]:
        for pages in items:
            in_order = pages.entries.storage_order().tolist()
            for places in chunks_by_shard(in_order, pages.entries.__getitem__):
                chunk = pages.take(np.array(places))
                entries = RefTable.of(iter(chunk.entries))  # anew, so that it lists no other shard
                yield [chunk._replace(entries=entries)]

    def _score(self, store: Store, machine: Machine, pages: Pages) -> Iterator[ScoredBlock]:
        kernel = kernels.of(machine)
        score = self._scorer(kernel, self.load_queries(store), pages.wanted)

        def score_blocks(found: list[tuple[Integers, Block]]) -> ScoredBlock:
            numbers = pages.numbers[np.concatenate([places for places, _ in found])]
            scores = [score(*one) for one in found]
            return ScoredBlock(numbers, np.hstack(scores) if scores[1:] else scores[0])

        is_on_gpu = kernel.device.gpu is not None
        threads = min(2, machine.threads) if is_on_gpu else machine.threads
        parts = 1 if is_on_gpu or threads == 1 else BLOCKS_PER_THREAD * threads
        blocks = store.vectors.blocks(pages.entries, parts, as_stored=True)
        together = max(
            1, min(BLOCKS_TOGETHER, len(pages.entries.shards) // SHARDS_PER_THREAD // threads)
        )
        with one_blas_thread(kernel):
            yield from parallel.in_threads(
                score_blocks, parallel.batches(blocks, together), threads
            )

    def _scorer(self, kernel: kernels.Kernel, queries: Block, wanted: Pairs | None) -> BlockScorer:
        if wanted is not None and kernel.filter:
            score_pairs = kernel.filter.pair_scorer(queries)
            return lambda places, block: score_pairs(block, wanted[:, places])
        score = kernel.scorer(queries)
        return lambda _, block: score(block)

    def _agrees(self, given: Integers, exact: Integers) -> Pairs:
        agrees: Pairs = given == exact
        return agrees


@dataclass(frozen=True)
class BoundJob(ScoreJob):
    """Gives an upper bound in place of each score. A kernel with no filter gives the score."""

    def _scorer(self, kernel: kernels.Kernel, queries: Block, wanted: Pairs | None) -> BlockScorer:
        score = (kernel.filter.bounder if kernel.filter else kernel.scorer)(queries)
        return lambda _, block: score(block)

    def _agrees(self, given: Integers, exact: Integers) -> Pairs:
        return given >= exact


def one_blas_thread(kernel: kernels.Kernel) -> AbstractContextManager[object]:
    """Keep NumPy's products on one thread for a kernel that uses them, since we run threads."""
    return threadpool_limits(1) if kernel is kernels.REFERENCE else nullcontext()


def filter_pays(ws: Workspace, job: ScoreJob, entries: RefTable, k: int) -> bool:
    """Say whether filtering would find the best k of these pages sooner than scoring them all.

    It does not for few pages or queries, nor if scores lie close together, as random vectors' do.
    """
    kernel = kernels.of(ws.machine)
    if kernel.filter is None or job.spec.query_bits == 1 or ws.has_remote_gpus:
        return False
    tokens = np.array([1 if job.spec.method == "muvera" else q.tokens for q in job.queries])
    products = int(tokens.sum()) * entries.total("tokens") * entries[0].width
    pairs = len(tokens) * len(entries)
    sample_size = int(np.clip(len(entries) // 256, *SAMPLE_PAGES))
    sampled_queries = min(SAMPLE_QUERIES, len(tokens), int(SAMPLE_SHARE * pairs / sample_size))
    if not products or not sampled_queries:
        return False
    lanes = (tokens + -tokens % kernel.filter.lanes).sum()
    picked = min(2 * k * len(tokens), len(entries) // 4)
    bookkeeping = SEARCH_PRODUCTS + PAGE_PRODUCTS * picked + PAIR_PRODUCTS * pairs
    cost = PRODUCTS + ROUNDING_VECTORS[job.spec.bits] / lanes + bookkeeping / products
    rescoring = RESCORING * lanes / max(tokens.sum(), kernel.filter.lanes)
    if cost + rescoring * k / len(entries) > WORTHWHILE:
        return False

    sample = replace(job, queries=[job.queries[i] for i in _spread(len(tokens), sampled_queries)])
    queries = sample.load_queries(ws.store)
    sampled_pages = entries.take(_spread(len(entries), sample_size))
    score = kernel.scorer(queries)
    bound = kernel.filter.bounder(queries)
    blocks = ws.store.vectors.blocks(sampled_pages, as_stored=True)
    exact, bounds = np.concatenate([[score(block), bound(block)] for _, block in blocks], axis=2)
    floor = top.kth_largest(exact, -(-k * len(sampled_pages) // len(entries)))
    return bool(cost + rescoring * (bounds >= floor).mean() <= WORTHWHILE)


def _spread(count: int, most: int) -> list[int]:
    """Return at most so many evenly spaced numbers below `count`."""
    size = min(count, most)
    return [number * count // size for number in range(size)]
