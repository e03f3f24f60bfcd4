"""Run our kernels and the peers side by side, and print ratios. `just bench` runs this.

Contestants take turns, and each keeps its best time, so that a busy machine harms all alike.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

for variable in ("OMP", "OPENBLAS", "MKL", "RAYON"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import bm25s
import maxsim_cpu
import numpy as np
import Stemmer
import torch
from sklearn.cluster import AgglomerativeClustering

from support.builders import SHARED
from support.colpali import engine
from vdrfreeze import parallel
from vdrfreeze.benchmarks import layouts, protocol_task, provided_text
from vdrfreeze.encoders.imaging import grid_positions
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import compress, fixed, kernels
from vdrfreeze.retrieval.bm25 import index as bm25_index
from vdrfreeze.runtime.graph import CPU
from vdrfreeze.systems import bm25

# 128 queries and 128 pages fill one of colpali-engine's batches.
QUERIES = 128
QUERY_VECTORS = 24
ROUNDS = 9
HAC_PAGES = 16
KERNEL = kernels.choose("native", CPU, Reporter())
RANDOM = np.random.default_rng(0)


def race(contestants, clock=time.perf_counter):
    """Run the functions in turns, and return each one's best time and its output, by name."""
    seconds = dict.fromkeys(contestants, np.inf)
    outputs = {}
    for _ in range(ROUNDS):
        for name, work in contestants.items():
            start = clock()
            outputs[name] = work()
            seconds[name] = min(seconds[name], clock() - start)
    return seconds, outputs


def random_embeddings(count, tokens, width):
    """Return random int16 unit vectors, in an array of count x tokens x width."""
    rows = fixed.round_unit(RANDOM.normal(size=(count * tokens, width)))
    return rows.reshape(count, tokens, width)


def blocked_numpy(queries, pages, page_rows, query_rows):
    """Compute MaxSim in float32, in blocks of so many vectors that the products stay in cache."""
    width = queries.shape[2]
    query_vectors = queries.reshape(-1, width)
    pages_per_block = max(1, page_rows // pages.shape[1])
    best = np.empty((len(pages), len(query_vectors)), np.float32)
    for first in range(0, len(query_vectors), query_rows):
        columns = slice(first, first + query_rows)
        query_block = np.ascontiguousarray(query_vectors[columns].T)
        for start in range(0, len(pages), pages_per_block):
            rows = slice(start, start + pages_per_block)
            block = pages[rows]
            products = (block.reshape(-1, width) @ query_block).reshape(*block.shape[:2], -1)
            products.max(axis=1, out=best[rows, columns])
    return best.reshape(len(pages), *queries.shape[:2]).sum(axis=2).T


def bench_maxsim(count, tokens, width):
    """Time MaxSim over `count` pages, and print each peer's speed and how far its scores differ."""
    queries = random_embeddings(QUERIES, QUERY_VECTORS, width)
    pages = random_embeddings(count, tokens, width)
    float_queries = queries.astype(np.float32) / fixed.SCALE
    float_pages = pages.astype(np.float32) / fixed.SCALE
    joined_queries = vectors.join(queries)
    page_blocks = [vectors.join(part) for part in np.split(pages, 32)]

    def ours(threads):
        scores = parallel.in_threads(KERNEL.scorer(joined_queries), page_blocks, threads)
        return np.hstack(list(scores)) / fixed.SCALE**2

    # NumPy gets the block shape that is fastest on an eighth of the pages.
    shapes = [(rows, columns) for rows in (256, 768, 2048) for columns in (192, 512, 1536)]
    sample = float_pages[: count // 8]
    shape_seconds, _ = race(
        {shape: partial(blocked_numpy, float_queries, sample, *shape) for shape in shapes}
    )
    best_shape = min(shape_seconds, key=shape_seconds.get)
    query_tensors = list(torch.from_numpy(float_queries))
    page_tensors = list(torch.from_numpy(float_pages))
    seconds, outputs = race(
        {
            "ours": lambda: ours(1),
            "ours, two threads": lambda: ours(2),
            "NumPy float32, best blocks": lambda: blocked_numpy(
                float_queries, float_pages, *best_shape
            ),
            "colpali-engine": lambda: engine.ColPaliProcessor.score_multi_vector(
                query_tensors, page_tensors, device="cpu"
            ),
            "maxsim-cpu": lambda: np.stack(
                [maxsim_cpu.maxsim_scores(query, float_pages) for query in float_queries]
            ),
        }
    )
    operations = 2 * QUERIES * QUERY_VECTORS * pages.size
    print(f"\nMaxSim, {tokens} x {width} ({KERNEL.name})")
    for name, taken in seconds.items():
        error = np.abs(np.asarray(outputs[name]) - outputs["ours"]).max()
        rate = operations / taken / 1e9
        ratio = taken / seconds["ours"]
        print(f"  {name:<28}{rate:6.0f} GOP/s {ratio:6.2f}x our time   differs by {error:.0e}")


def bench_hac(width):
    """Time the clustering of 768 vectors to 32, against scikit-learn.

    Ours is the whole method. The peer is handed the points, and only clusters them.
    """
    positions = grid_positions(32, 24).reshape(-1, 2)
    pages = [
        vectors.Embedding(page, positions) for page in random_embeddings(HAC_PAGES, 768, width)
    ]
    points = [compress.clustering_points(page, 0.1) / fixed.SCALE for page in pages]
    specs = index.parse("hac:k=32")
    seconds, _ = race(
        {
            "ours": lambda: [compress.compress(page, specs, KERNEL) for page in pages],
            "scikit-learn": lambda: [AgglomerativeClustering(32).fit(rows) for rows in points],
        }
    )
    print(f"\nHAC, 768 x {width} to 32")
    for name, taken in seconds.items():
        milliseconds = taken / HAC_PAGES * 1e3
        ratio = taken / seconds["ours"]
        print(f"  {name:<28}{milliseconds:6.2f} ms/page {ratio:6.2f}x our time")


def bench_bm25(folder):
    """Time tokenizing, indexing and the top 100 of every query on SciFact, against bm25s."""
    names = {"corpus": "corpus.jsonl.gz", "queries": "queries.jsonl", "qrels": "qrels/test.tsv"}
    if not folder.is_dir():
        print(f"\nBM25 needs BEIR's SciFact in {folder}")
        return

    def path_of(pin):
        return folder / pin.path

    files = {role: [Pin.of(name, folder / name)] for role, name in names.items()}
    read = layouts.read(TaskSpec("scifact", "beir", Source(folder=str(folder))), files, path_of)
    task = protocol_task.apply_protocol(STANDARD, read)
    texts = [text for _, text in provided_text.read(read, path_of)]

    def ours():
        bm25_index.scaled_idf.cache_clear()
        rankings = bm25.rank(task, bm25.Bm25Settings().index(read, iter(texts))).main
        return np.array([ranking.scores for ranking in rankings]) / bm25_index.SCALE

    def peer():
        options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
        model = bm25s.BM25(k1=1.5, b=0.75, method="lucene")
        model.index(bm25s.tokenize(texts, **options), show_progress=False)
        queries = bm25s.tokenize([query.text for query in task.queries], **options)
        return model.retrieve(queries, k=100, show_progress=False).scores

    seconds, outputs = race({"ours": ours, "bm25s": peer}, time.process_time)
    print(f"\nBM25, {len(texts):,} pages and {len(task.queries)} queries")
    for name, taken in seconds.items():
        error = np.abs(outputs[name] - outputs["ours"]).max()
        ratio = taken / seconds["ours"]
        print(f"  {name:<28}{taken:6.2f} CPU s {ratio:6.2f}x our time   differs by {error:.0e}")


if __name__ == "__main__":
    bench_bm25(SHARED / "scifact")
    bench_maxsim(128, 768, 128)
    bench_maxsim(4096, 32, 64)
    bench_hac(64)
    bench_hac(128)
