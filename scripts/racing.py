"""What the benchmarks share: a fair way to take times, and MaxSim in tuned NumPy.

Importing this before NumPy limits every library to one thread.
"""

import os
import time
from functools import partial

for variable in ("OMP", "OPENBLAS", "MKL", "RAYON"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"

import numpy as np

from vdrfreeze.retrieval import fixed

BLOCK_SHAPES = [(rows, columns) for rows in (256, 768, 2048) for columns in (192, 512, 1536)]


def race(contestants, rounds, clock=time.perf_counter):
    """Run the functions in turns, and return each one's best time and its output, by name.

    Since they take turns, a busy machine harms all alike.
    """
    seconds = dict.fromkeys(contestants, np.inf)
    outputs = {}
    for _ in range(rounds):
        for name, work in contestants.items():
            start = clock()
            outputs[name] = work()
            seconds[name] = min(seconds[name], clock() - start)
    return seconds, outputs


def show(seconds):
    """Print each time, and its ratio to that of "ours"."""
    for name, taken in seconds.items():
        print(f"  {name:<28}{taken:8.3f} s {taken / seconds['ours']:6.2f}x our time", flush=True)


class NumpyScorer:
    """Computes MaxSim in float32, in the blocks that are fastest on a sample of the pages.

    The vectors are converted and laid out beforehand, so none of that is timed.
    """

    def __init__(self, queries, pages):
        self._vectors = np.concatenate(queries).astype(np.float32) / fixed.SCALE
        self._starts = np.cumsum([0, *map(len, queries[:-1])])
        sample = pages[: max(16, len(pages) // 32)]
        trials = {shape: self._laid_out(sample, *shape) for shape in BLOCK_SHAPES}
        seconds, _ = race(trials, 3, time.process_time)
        self.scores = self._laid_out(pages, *min(seconds, key=seconds.get))

    def _laid_out(self, pages, page_rows, query_rows):
        """Return a function that gives (queries, pages). A block has pages of one length."""
        lengths = np.array([len(page) for page in pages])
        page_blocks = []
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            step = max(1, page_rows // length)
            for numbers in np.split(alike, range(step, len(alike), step)):
                block = np.stack([pages[number] for number in numbers]).astype(np.float32)
                page_blocks.append((numbers, block / fixed.SCALE))
        query_blocks = [
            (slice(first, first + query_rows), self._vectors[first : first + query_rows].T.copy())
            for first in range(0, len(self._vectors), query_rows)
        ]
        return partial(self._scores, len(pages), page_blocks, query_blocks)

    def _scores(self, pages, page_blocks, query_blocks):
        scores = np.empty((pages, len(self._starts)), np.float32)
        for numbers, block in page_blocks:
            best = np.empty((len(block), len(self._vectors)), np.float32)
            for columns, queries in query_blocks:
                products = block.reshape(-1, block.shape[2]) @ queries
                products.reshape(*block.shape[:2], -1).max(axis=1, out=best[:, columns])
            scores[numbers] = np.add.reduceat(best, self._starts, axis=1)
        return scores.T
