"""One pass of some queries over a pool. Memory holds a few blocks and each query's best pages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Block, Integers
from vdrfreeze.progress import Advance
from vdrfreeze.retrieval import fixed, maxsim, top
from vdrfreeze.store.shelf import Stored
from vdrfreeze.workflows.workspace import Workspace

BLOCKS_A_THREAD = 16  # so that threads finish together


class Pool(NamedTuple):
    entries: list[Stored]
    precedence: Integers  # among equal scores, the lower wins
    raised: NDArray[np.bool_] | None  # the pages whose negative scores become 0
    k: int


class Best(NamedTuple):
    places: list[int]  # in the pool
    scores: list[int]


def scan(
    workspace: Workspace, pool: Pool, queries: Sequence[Stored], advance: Advance
) -> list[Best]:
    keeper = top.TopPages(len(queries), pool.k, pool.precedence)
    for places, scores in _scored_blocks(workspace, pool.entries, queries):
        if pool.raised is not None:
            scores[pool.raised[places] & (scores < 0) & (scores != maxsim.NO_VECTORS)] = 0
        keeper.add(places, scores)
        advance(scores.size)
    return [Best(pages.tolist(), scores.tolist()) for pages, scores in keeper.best()]


def _scored_blocks(
    workspace: Workspace, entries: Sequence[Stored], queries: Sequence[Stored]
) -> Iterator[tuple[Integers, Integers]]:
    kernel, shelf = workspace.kernel, workspace.shelf
    truncated = [fixed.truncate(shelf.load(query), entries[0].width).vectors for query in queries]
    score = kernel.scorer(vectors.join(truncated))
    is_on_gpu = kernel.device.gpu is not None
    threads = min(2, workspace.threads) if is_on_gpu else workspace.threads

    def work(job: tuple[Integers, Block]) -> tuple[Integers, Integers]:
        return job[0], score(job[1])

    blocks = shelf.blocks(entries, 1 if is_on_gpu or threads == 1 else BLOCKS_A_THREAD * threads)
    with threadpool_limits(1):
        yield from parallel.in_threads(work, blocks, threads)
