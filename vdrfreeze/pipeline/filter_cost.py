"""Predicts whether the 8-bit filter would make a search quicker. No result depends on the answer.

Costs are shares of the time that scoring every page exactly takes.
"""

from dataclasses import replace

import numpy as np

from vdrfreeze.pipeline.score_jobs import ScoreJob
from vdrfreeze.retrieval import kernels, top
from vdrfreeze.store.refs import RefTable
from vdrfreeze.workspace.workspace import Workspace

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


def pays(ws: Workspace, job: ScoreJob, entries: RefTable, k: int) -> bool:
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
