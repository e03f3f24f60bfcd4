"""Run our kernels and the peers side by side, and print ratios. `just bench` runs this."""

import sys
import time
from pathlib import Path

from racing import NumpyScorer, race  # first, since it limits the libraries' threads

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import bm25s
import maxsim_cpu
import numkong
import numpy as np
import Stemmer
import torch
from sklearn.cluster import AgglomerativeClustering

from support.builders import SHARED
from support.colpali import engine
from vdrfreeze import parallel
from vdrfreeze.benchmarks import layouts, protocol_task, provided_text
from vdrfreeze.content.text import task_languages
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.models.packages.imaging import grid_positions
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import compress, fixed, kernels
from vdrfreeze.retrieval.bm25 import index as bm25_index
from vdrfreeze.systems import bm25
from vdrfreeze.workspace.runtime.graph import CPU

# 128 queries and 128 pages fill one of colpali-engine's batches.
QUERIES = 128
QUERY_VECTORS = 24
ROUNDS = 5
HAC_PAGES = 16
KERNEL = kernels.choose("native", CPU, Reporter())
RANDOM = np.random.default_rng(0)


def random_embeddings(count, tokens, width):
    """Return random int16 unit vectors, in an array of count x tokens x width."""
    rows = fixed.round_unit(RANDOM.normal(size=(count * tokens, width)))
    return rows.reshape(count, tokens, width)


def bench_maxsim(count, tokens, width):
    """Time MaxSim over `count` pages, and print each peer's speed and how far its scores differ."""
    queries = random_embeddings(QUERIES, QUERY_VECTORS, width)
    pages = random_embeddings(count, tokens, width)
    float_queries = queries.astype(np.float32) / fixed.SCALE
    float_pages = pages.astype(np.float32) / fixed.SCALE
    joined_queries = vectors.join(queries)
    page_blocks = [vectors.join(part) for part in np.array_split(pages, min(32, count))]

    def ours(threads):
        scores = parallel.in_threads(KERNEL.scorer(joined_queries), page_blocks, threads)
        return np.hstack(list(scores)) / fixed.SCALE**2

    def by_numkong():
        """It gives a sum of cosine distances, for one pair at a time."""
        distances = [[numkong.maxsim_packed(q, p) for q in packed_queries] for p in packed_pages]
        return QUERY_VECTORS - np.array(distances).T

    packed_queries = [numkong.maxsim_pack(query) for query in float_queries]
    packed_pages = [numkong.maxsim_pack(page) for page in float_pages]
    query_tensors = list(torch.from_numpy(float_queries))
    page_tensors = list(torch.from_numpy(float_pages))
    contestants = {
        "ours": lambda: ours(1),
        "ours, two threads": lambda: ours(2),
        "NumPy float32, best blocks": NumpyScorer(list(queries), list(pages)).scores,
        "NumKong, packed": by_numkong,
        "colpali-engine": lambda: engine.ColPaliProcessor.score_multi_vector(
            query_tensors, page_tensors, device="cpu"
        ),
        "maxsim-cpu": lambda: np.stack(
            [maxsim_cpu.maxsim_scores(query, float_pages) for query in float_queries]
        ),
    }
    if width > 128:  # at 2,048 it ends the process, for want of a BLAS library
        del contestants["maxsim-cpu"]
    seconds, outputs = race(contestants, ROUNDS)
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
        },
        ROUNDS,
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

    def ours(terms="auto"):
        bm25_index.scaled_idf.cache_clear()
        settings = bm25.Bm25Settings(terms=terms)
        languages = settings.languages_of(task, texts[:: len(texts) // task_languages.SAMPLE + 1])
        rankings = bm25.rank(task, settings.index(read, languages, lambda: texts)).main
        padded = [[*ranking.scores, *[0] * 100][:100] for ranking in rankings]
        return np.array(padded) / bm25_index.SCALE

    def peer():
        options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
        model = bm25s.BM25(k1=1.5, b=0.75, method="lucene")
        model.index(bm25s.tokenize(texts, **options), show_progress=False)
        queries = bm25s.tokenize([query.text for query in task.queries], **options)
        return model.retrieve(queries, k=100, show_progress=False).scores

    seconds, outputs = race(
        {"ours": ours, "ours, by MTEB's rule": lambda: ours("mteb"), "bm25s": peer},
        ROUNDS,
        time.process_time,
    )
    print(f"\nBM25, {len(texts):,} pages and {len(task.queries)} queries")
    for name, taken in seconds.items():
        error = np.abs(outputs[name] - outputs["bm25s"]).max()
        ratio = taken / seconds["ours"]
        print(f"  {name:<28}{taken:6.2f} CPU s {ratio:6.2f}x our time   differs by {error:.0e}")


if __name__ == "__main__":
    bench_bm25(SHARED / "scifact")
    bench_maxsim(128, 768, 128)
    bench_maxsim(4096, 32, 64)
    bench_maxsim(8, 768, 2048)
    bench_hac(64)
    bench_hac(128)
