"""The 8-bit filter changes no ranking and no score, and is used only where it saves time."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import builders
from support.command import ask
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import (
    compress,
    exhaustive_search,
    fixed,
    indexing,
    kernels,
    maxsim,
    native,
)
from vdrfreeze.retrieval.exhaustive_search import BoundJob, ScoreJob
from vdrfreeze.workspace import jobs
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store import vector_store
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import RefTable
from vdrfreeze.workspace.workspace import Permissions, Workspace

pytestmark = pytest.mark.skipif(
    not (native.fastest() and native.fastest().has_bytes), reason="there is no 8-bit dot product"
)
KEYS = (b"%d" % number for number in itertools.count())


@pytest.fixture
def store():
    return Store(Path("store"), Reporter())


@pytest.fixture
def always(monkeypatch):
    """Filter whatever it costs."""
    monkeypatch.setattr(
        exhaustive_search, "pays", lambda one, *rest: kernels.of(one.machine).filter
    )


def saved(store, items):
    by_key = dict(zip(KEYS, map(Embedding, items), strict=False))
    refs = store.vectors.save(by_key.items())
    return [refs[key] for key in by_key]


def hard_page(random, pages, queries, width):
    """Make a page that is hard to tell from those before it, or that rounds badly."""
    plain = fixed.round_unit(random.normal(size=(random.integers(1, 12), width)))
    earlier = pages[random.integers(len(pages))] if pages else plain
    query = queries[random.integers(len(queries))]
    axis = fixed.round_unit(np.eye(1, width, random.integers(width)))
    # What rounding with the step 259, which an axis gives, leaves of these points along the query.
    aimed = (np.trunc(query / 259) * 259 + 129 * np.sign(query)).clip(-32767, 32767)
    kinds = [
        plain,
        earlier,
        earlier - np.sign(earlier) * (random.random(earlier.shape) < 1 / width),  # a near tie
        np.vstack([earlier, axis]),  # an outlying number, and often the same score
        np.vstack([aimed, axis]),
        np.vstack([query, plain]),
        -query[:1],
        plain[:0],
    ]
    return kinds[random.integers(len(kinds))].astype(np.int16)


def test_no_ranking_differs_from_the_references(store, always, monkeypatch):
    ws = Workspace(Machine(Reporter(), 1), Permissions())
    ws.store = store

    @settings(max_examples=60)
    @given(
        seed=st.integers(0, 2**32 - 1),
        width=st.sampled_from([2, 7, 32, 50, 128]),
        k=st.integers(1, 12),
        spec=st.sampled_from(["full", "full", "full:bits=8", "full:bits=1"]),
        clamps=st.booleans(),
        bounds_at_once=st.sampled_from([70, 2**23]),
    )
    def check(seed, width, k, spec, clamps, bounds_at_once):
        monkeypatch.setattr(exhaustive_search, "BOUNDS_AT_ONCE", bounds_at_once)
        random = np.random.default_rng(seed)
        numbers = [random.normal(size=(count, width)) for count in (0, 1, 5, 33)]
        queries = [*map(fixed.round_unit, numbers), fixed.round_unit(np.ones((2, width)))]
        pages = []
        for _ in range(random.integers(1, 60)):
            pages.append(hard_page(random, pages, queries, width))
        (spec,) = index.parse(spec)
        refs = saved(store, pages)
        entries = indexing.build(ws, refs, [spec])[spec].of(refs)
        ranks = random.permutation(len(pages))
        clamped = random.random(len(pages)) < 0.7 * clamps
        pool = exhaustive_search.Pool(spec, entries, ranks, clamped if clamps else None, k)
        found = exhaustive_search.search(ws, pool, saved(store, queries), lambda _: None)

        reduced = [compress.compress(Embedding(page), [spec])[0].vectors for page in pages]
        scores = maxsim.scores(
            vectors.join(queries), vectors.join([*map(vectors.to_int16, reduced)])
        )
        scores[clamped & (scores < 0) & (scores > maxsim.NO_VECTORS)] = 0
        for best, row in zip(found, scores, strict=True):
            order = np.lexsort((ranks, -row))[:k]
            assert (best.rows, best.scores) == (order.tolist(), row[order].tolist())

    check()


@pytest.mark.parametrize(
    ("topics", "pages", "queries", "is_filtered"),
    [(True, 400, 16, True), (False, 400, 16, False), (True, 30, 16, False), (True, 400, 1, False)],
    ids=["topics", "random", "few pages", "one query"],
)
def test_it_steps_aside_where_it_does_not_pay(
    store, monkeypatch, topics, pages, queries, is_filtered
):
    random = np.random.default_rng(0)
    centres = random.normal(size=(2, 1, 256))

    def items(count, tokens):
        noise = random.normal(size=(count, tokens, 256)).astype(np.float32)
        leaning = np.tensordot(random.normal(size=(count, 2)), centres, 1)
        return [fixed.round_unit(item) for item in noise + 0.5 * topics * leaning]

    def counted(self, job, sent, honest=Workspace.map):
        if type(job) is ScoreJob:
            (one,) = sent
            scored.append(queries * len(one.entries) if one.wanted is None else one.wanted.sum())
        return honest(self, job, sent)

    scored = []
    monkeypatch.setattr(Workspace, "map", counted)
    monkeypatch.setattr(
        exhaustive_search, "SEARCH_PRODUCTS", 0
    )  # which so small a search never earns
    entries = RefTable.of(saved(store, items(pages, 32)))
    pool = exhaustive_search.Pool(index.IndexSpec("full"), entries, np.arange(pages), None, 20)
    progress = []
    ws = Workspace(Machine(Reporter(), 1), Permissions())
    ws.store = store
    exhaustive_search.search(ws, pool, saved(store, items(queries, 32)), progress.append)
    assert sum(progress) == pages * queries
    assert sum(scored) < pages * queries / 5 if is_filtered else sum(scored) == pages * queries


def test_a_cluster_filters_too_whatever_its_kernels_and_wrong_answers_are_caught(
    always, new_home, monkeypatch
):
    """Every second chunk goes to a worker that has no filter."""
    workers = itertools.cycle([Machine(Reporter(), 2), Machine(Reporter(), 1, kernel="numpy")])
    kinds = set()

    def map_in_chunks(self, job, items, here=False):
        store = self.store
        if not isinstance(job, ScoreJob):
            yield from job.run(store, self.machine, items)
            return
        for chunk in pickle.loads(pickle.dumps(list(job.chunks(items, 2)))):
            outputs = list(job.run(store, next(workers), chunk))
            assert job.is_complete(chunk, outputs)
            assert job.is_repeatable(store, self.machine, chunk, outputs)
            lowered = [block._replace(scores=block.scores - fixed.SCALE**2) for block in outputs]
            if chunk[0].wanted is None or chunk[0].wanted.any():
                assert not job.is_repeatable(store, self.machine, chunk, lowered)
            kinds.add(type(job))
            yield from outputs

    command = [*builders.random_vectors(pages=150, tokens=6), "--index=full:bits=16/1"]
    reference = ask(*command, "--kernel=numpy")
    new_home()
    monkeypatch.setattr(Workspace, "map", map_in_chunks)
    monkeypatch.setattr(jobs, "MIN_CHUNK_BYTES", 1)
    monkeypatch.setattr(vector_store, "SHARD_BYTES", 10_000)
    assert ask(*command)["result_id"] == reference["result_id"]
    assert kinds == {BoundJob, ScoreJob}
