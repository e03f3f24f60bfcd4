"""Time the whole search for the top 100, from stored vectors to rankings, and print ratios.

Usage: bench_search.py [real RESULT] [random] [small] [wide]

`real` takes the vectors of a result's first task from your store, and changes nothing in it. The
others make their own. With no arguments, those three run.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from racing import NumpyScorer, race, show  # first, since it limits the libraries' threads

from vdrfreeze.retrieval import kernels
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.workspace import Permissions, Workspace

# isort: split
import numpy as np

from vdrfreeze import paths
from vdrfreeze.formats import index
from vdrfreeze.formats.ranking import TOP
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.results import result_vectors
from vdrfreeze.retrieval import exhaustive_search, fixed, indexing
from vdrfreeze.verifier import signed_result
from vdrfreeze.workspace.store.home import Store, open_for_reading

ROUNDS = 3
REAL_QUERIES = 100
TOPIC_DIMENSIONS = 16
NARROW = ("full:bits=8", "full:bits=1", "full:bits=1,query_bits=1")
INT16 = "the int16 kernel alone"


def synthetic(count, tokens, width, topic_weight, seed):
    """Yield items whose tokens are noise plus the item's topic, a point in a small subspace."""
    axes = fixed.unit(np.random.default_rng(0).normal(size=(TOPIC_DIMENSIONS, width)))
    random = np.random.default_rng(seed)
    for topic in fixed.unit(random.normal(size=(count, TOPIC_DIMENSIONS)) @ axes):
        rows = random.standard_normal((tokens, width), np.float32)
        rows += (topic_weight * width**0.5 * topic).astype(np.float32)
        rows *= fixed.SCALE / np.linalg.norm(rows, axis=1, keepdims=True)
        yield np.rint(rows).astype(np.int16)


def of_result(folder):
    """Return the page vectors of a result's first task, and those of its first queries."""
    store = open_for_reading(paths.store_folder(), Reporter())
    result = signed_result.read(Path(folder))
    found = result_vectors.find(store, result, result.retrieval().tasks[0].results[0])
    return [
        [store.vectors.load(ref).vectors for ref in refs if ref.tokens]
        for refs in (found.pages, found.queries[:REAL_QUERIES])
    ]


def bench(title, pages, queries, narrow=()):
    """Time the searches of these vectors, and of the indexes in `narrow`."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder), Reporter())
        page_refs = saved(store, b"page", pages)
        query_refs = saved(store, b"query", queries)
        one, two, unfiltered = (Workspace(Machine(Reporter(), n), Permissions()) for n in (1, 2, 1))
        one.store = two.store = unfiltered.store = store
        kernel = kernels.of(one.machine)
        kernels.CHOSEN[unfiltered.machine] = kernel._replace(filter=None)
        pools = {name: pool_of(one, page_refs, name) for name in ("full", *narrow)}

        def search(ws, name="full", asked=query_refs):
            return exhaustive_search.search(ws, pools[name], asked, lambda _: None)

        peer = NumpyScorer(
            *([store.vectors.load(ref).vectors for ref in refs] for refs in (query_refs, page_refs))
        )
        contestants = {
            "ours": partial(search, one),
            INT16: partial(search, unfiltered),
            "NumPy float32, best blocks": lambda: np.argsort(-peer.scores(), axis=1)[:, :TOP],
            **{name: partial(search, one, name) for name in narrow},
        }
        seconds, outputs = race(contestants, ROUNDS, time.process_time)
        if outputs["ours"] != outputs[INT16]:
            sys.exit("the rankings differ")
        shape = f"{len(page_refs):,} pages and {len(query_refs)} queries"
        how = "with a filter" if kernel.filter else "with no 8-bit dot product, so no filter"
        print(f"\nTop {TOP}, {title}: {shape} ({kernel.name}, {how})")
        show(seconds)
        print("  By the clock, and not in processor time")
        show(race({"ours": contestants["ours"], "two threads": partial(search, two)}, ROUNDS)[0])
        if narrow:
            print("  One query alone")
            alone = {name: partial(search, one, name, query_refs[:1]) for name in pools}
            show(race({"ours": alone.pop("full"), **alone}, 10 * ROUNDS, time.process_time)[0])


def saved(store, kind, items):
    """Store the items, and return their references in order."""
    keyed = ((b"%s %d" % (kind, number), Embedding(item)) for number, item in enumerate(items))
    return list(store.vectors.save(keyed).values())


def pool_of(ws, pages, name):
    """Build an index, and return it as a pool whose ties go to the earlier page."""
    (spec,) = index.parse(name)
    entries = indexing.build(ws, pages, [spec])[spec].of(pages)
    return exhaustive_search.Pool(spec, entries, np.arange(len(pages)), None, TOP + 1)


def bench_synthetic(kind, pages, tokens, width, queries, topic_weight, narrow=()):
    """Time the search of made-up pages, for queries of 24 vectors."""
    bench(
        f"{kind} {tokens} x {width}",
        synthetic(pages, tokens, width, topic_weight, seed=1),
        synthetic(queries, 24, width, topic_weight, seed=2),
        narrow,
    )


SYNTHETIC = {
    "random": partial(bench_synthetic, "random", 1000, 768, 128, 32, 0, NARROW),
    "small": partial(bench_synthetic, "random", 20_000, 32, 64, 100, 0, NARROW),
    "wide": partial(bench_synthetic, "topical", 2400, 64, 2048, 128, 1),
}

if __name__ == "__main__":
    words = iter(sys.argv[1:] or SYNTHETIC)
    for word in words:
        if word == "real" and (given := next(words, None)):
            bench("real vectors", *of_result(given), NARROW)
        elif word in SYNTHETIC:
            SYNTHETIC[word]()
        else:
            sys.exit(__doc__)
