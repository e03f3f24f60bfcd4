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
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows.jobs import Job, by_shard
from vdrfreeze.workflows.workspace import Workspace

BLOCKS_PER_THREAD = 16  # so that threads finish together


class Pool(NamedTuple):
    entries: list[VectorRef]
    tie_break_rank: Integers  # among equal scores, the lower wins
    raised: NDArray[np.bool_] | None  # the pages whose negative scores become 0
    k: int


class Best(NamedTuple):
    places: list[int]  # in the pool
    scores: list[int]


def scan(
    workspace: Workspace, pool: Pool, queries: Sequence[VectorRef], advance: Advance
) -> list[Best]:
    keeper = top.TopK(len(queries), pool.k, pool.tie_break_rank)
    for places, scores in workspace.spread(SCORE, queries, list(enumerate(pool.entries))):
        if pool.raised is not None:
            scores = np.where(
                pool.raised[places] & (scores < 0) & (scores != maxsim.NO_VECTORS), 0, scores
            )
        keeper.add(places, scores)
        advance(scores.size)
    return [Best(pages.tolist(), scores.tolist()) for pages, scores in keeper.best()]


def _scored_blocks(
    workspace: Workspace, queries: Sequence[VectorRef], numbered: Sequence[tuple[int, VectorRef]]
) -> Iterator[tuple[Integers, Integers]]:
    """Yield pages' numbers, and each query's scores for them."""
    numbers, entries = np.array([n for n, _ in numbered]), [entry for _, entry in numbered]
    kernel, shelf = workspace.kernel, workspace.shelf
    truncated = [fixed.truncate(shelf.load(query), entries[0].width).vectors for query in queries]
    score = kernel.scorer(vectors.join(truncated))
    is_on_gpu = kernel.device.gpu is not None
    threads = min(2, workspace.threads) if is_on_gpu else workspace.threads

    def work(job: tuple[Integers, Block]) -> tuple[Integers, Integers]:
        return numbers[job[0]], score(job[1])

    blocks = shelf.blocks(entries, 1 if is_on_gpu or threads == 1 else BLOCKS_PER_THREAD * threads)
    with threadpool_limits(1):
        yield from parallel.in_threads(work, blocks, threads)


def _check(
    workspace: Workspace,
    queries: Sequence[VectorRef],
    numbered: list[tuple[int, VectorRef]],
    blocks: list[tuple[Integers, Integers]],
    redo: bool,
) -> bool:
    if sorted(n for numbers, _ in blocks for n in numbers.tolist()) != sorted(dict(numbered)):
        return False
    if any(scores.shape != (len(queries), len(numbers)) for numbers, scores in blocks):
        return False
    first = int(blocks[0][0][0])
    redone = _scored_blocks(workspace, queries, [(first, dict(numbered)[first])]) if redo else ()
    return all(np.array_equal(ours[:, 0], blocks[0][1][:, 0]) for _, ours in redone)


SCORE = Job(
    _scored_blocks,
    lambda queries, numbered: (item.shard for item in (*queries, *dict(numbered).values())),
    _check,
    "scorer",
    lambda numbered: by_shard(sorted(numbered, key=lambda n: n[1].shard), lambda n: n[1]),
)
