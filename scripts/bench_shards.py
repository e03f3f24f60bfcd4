"""Time one pool's search in one shard, and in as many as a slow encoder leaves."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from vdrfreeze import parallel
from vdrfreeze.formats import index
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed, indexing, search
from vdrfreeze.retrieval.exhaustive_search import Pool
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import RefTable
from vdrfreeze.workspace.workspace import Permissions, Workspace

PAGES, TOKENS, WIDTH, QUERIES = 2000, 768, 128, 50
SPECS = ("full", "mean:rescore=200")


def embeddings(count, tokens):
    random = np.random.default_rng(tokens)
    for number in range(count):
        yield (
            f"{tokens} {number}".encode(),
            fixed.quantize(Embedding(random.normal(size=(tokens, WIDTH)))),
        )


def searches(folder, shards):
    """Store the pool, and yield a title and a call for each search."""
    ws = Workspace(Machine(Reporter(), 1, "cpu"), Permissions())
    ws.store = Store(folder, ws.reporter)
    batches = parallel.batches(embeddings(PAGES, TOKENS), PAGES // shards)
    pages = RefTable.of(ref for batch in batches for ref in ws.store.vectors.save(batch).values())
    queries = list(ws.store.vectors.save(embeddings(QUERIES, 24)).values())
    for spec in (index.parse(text)[0] for text in SPECS):
        entries = indexing.build(ws, pages, [spec])[spec].of(pages)
        pool = Pool(spec, entries, np.arange(PAGES), None, 100)

        def run(batches, pool=pool):
            ws.store = Store(folder, ws.reporter)  # with no shard open yet
            return [search.best_pages(ws, pool, pages, one, lambda _: None) for one in batches]

        yield f"{spec}, all queries together", lambda: run([queries])
        yield f"{spec}, ten, each alone", lambda: run([[query] for query in queries[:10]])


if __name__ == "__main__":
    print(f"\n{PAGES:,} pages in 1,000 shards, against one")
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        pairs = zip(searches(Path(first), 1), searches(Path(second), 1000), strict=True)
        for (title, in_one), (_, in_many) in pairs:
            seconds = {in_one: np.inf, in_many: np.inf}
            for work in [*seconds] * 3:
                start = time.process_time()
                work()
                seconds[work] = min(seconds[work], time.process_time() - start)
            assert in_one() == in_many()
            ratio = seconds[in_many] / seconds[in_one]
            print(f"  {title:<42}{ratio:.2f}x {seconds[in_one]:.3f} CPU s")
