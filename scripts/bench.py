"""Run our kernels and the peers side by side, and print ratios. `just bench` runs this.

Contestants take turns, and each keeps its best time, so that a busy machine harms all alike.
"""

import os
import sys
import time
from pathlib import Path

for variable in ("OMP", "OPENBLAS", "MKL", "RAYON"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import maxsim_cpu
import numpy as np
import torch
from sklearn.cluster import AgglomerativeClustering

from support.colpali import engine
from vdrfreeze import parallel
from vdrfreeze.encoders.imaging import grid_positions
from vdrfreeze.formats import index, vectors
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import compress, fixed, kernels
from vdrfreeze.runtime.graph import CPU

# 128 queries and 128 pages fill one of colpali-engine's batches.
QUERIES, QUERY_VECTORS, ROUNDS = 128, 24, 9
KERNEL = kernels.choose("native", CPU, Reporter())
RANDOM = np.random.default_rng(0)


def race(contestants):
    seconds, outputs = dict.fromkeys(contestants, np.inf), {}
    for _ in range(ROUNDS):
        for name, work in contestants.items():
            start = time.perf_counter()
            outputs[name] = work()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, outputs


def units(count, tokens, width):
    return fixed.round_unit(RANDOM.normal(size=(count * tokens, width))).reshape(
        count, tokens, width
    )


def blocked_numpy(queries, pages, page_rows, query_rows):
    """float32, in blocks whose products stay in cache."""
    flat, step = queries.reshape(-1, queries.shape[2]), max(1, page_rows // pages.shape[1])
    best = np.empty((len(pages), len(flat)), np.float32)
    for first in range(0, len(flat), query_rows):
        some = np.ascontiguousarray(flat[first : first + query_rows].T)
        for start in range(0, len(pages), step):
            block = pages[start : start + step]
            products = (block.reshape(-1, flat.shape[1]) @ some).reshape(*block.shape[:2], -1)
            products.max(axis=1, out=best[start : start + step, first : first + query_rows])
    return best.reshape(len(pages), *queries.shape[:2]).sum(axis=2).T


def bench_maxsim(count, tokens, width):
    queries, pages = units(QUERIES, QUERY_VECTORS, width), units(count, tokens, width)
    q, p = (x.astype(np.float32) / fixed.SCALE for x in (queries, pages))
    asked, blocks = vectors.join(queries), [vectors.join(part) for part in np.split(pages, 32)]

    def ours(threads):
        scores = parallel.in_threads(KERNEL.scorer(asked), blocks, threads)
        return np.hstack(list(scores)) / fixed.SCALE**2

    shapes = [(rows, columns) for rows in (256, 768, 2048) for columns in (192, 512, 1536)]
    trials, _ = race(
        {shape: lambda s=shape: blocked_numpy(q, p[: count // 8], *s) for shape in shapes}
    )
    tensors = list(torch.from_numpy(q)), list(torch.from_numpy(p))
    seconds, outputs = race(
        {
            "ours": lambda: ours(1),
            "ours, two threads": lambda: ours(2),
            "NumPy float32, best blocks": lambda: blocked_numpy(q, p, *min(trials, key=trials.get)),
            "colpali-engine": lambda: engine.ColPaliProcessor.score_multi_vector(
                *tensors, device="cpu"
            ),
            "maxsim-cpu": lambda: np.stack([maxsim_cpu.maxsim_scores(query, p) for query in q]),
        }
    )
    operations = 2 * QUERIES * QUERY_VECTORS * pages.size
    print(f"\nMaxSim, {tokens} x {width} ({KERNEL.name})")
    for name, taken in seconds.items():
        error = np.abs(np.asarray(outputs[name]) - outputs["ours"]).max()
        rate, ratio = operations / taken / 1e9, taken / seconds["ours"]
        print(f"  {name:<28}{rate:6.0f} GOP/s {ratio:6.2f}x our time   differs by {error:.0e}")


def bench_hac(width):
    """Ours is the whole method. The peer is handed the points, and only clusters them."""
    places = grid_positions(32, 24).reshape(-1, 2)
    pages = [vectors.Embedding(page, places) for page in units(16, 768, width)]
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
        print(
            f"  {name:<28}{taken / 16 * 1e3:6.2f} ms/page {taken / seconds['ours']:6.2f}x our time"
        )


bench_maxsim(128, 768, 128)
bench_maxsim(4096, 32, 64)
bench_hac(64)
bench_hac(128)
