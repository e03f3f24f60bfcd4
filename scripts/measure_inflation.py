"""Lie about an encoder's vectors in several ways, and see what gets past `verify --depth encoder`.

Usage: measure_inflation.py BENCH

It signs with the key in VDRFREEZE_HOME, and leaves false vectors in that store, so give it a
home of its own. docs/auditing.md has the figures for five documents of MMLongBench-Doc.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import vdrfreeze
from support import lies
from vdrfreeze.formats import index
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.progress import Reporter
from vdrfreeze.reproduce.encoder import closeness, effect
from vdrfreeze.retrieval import compress, fixed

ENCODER = "text-minilm"
CLUSTERED = "hac:k=32"
FLOAT16_NOISE = 0.0015
MAX_DISTANCE = 0.97 * np.sqrt(2 * (1 - closeness.FLOAT32.cosine))
UNNOTICED_GAINS = 13  # with no loss; one more fails the sign test
DRAWS = 6


def ndcg(scores, relevant):
    """Return one query's nDCG@10, with every relevant page of grade 1."""
    discounts = 1 / np.log2(np.arange(2, 12))
    hits = np.isin(np.argsort(-scores, kind="stable")[:10], relevant)
    return discounts[: len(hits)][hits].sum() / discounts[: len(relevant)].sum()


def honest(task):
    """Change nothing."""


def rounding(task):
    """Add the noise of float16, which is no lie."""
    lies.add_noise(task, FLOAT16_NOISE, seed=0)


def nudge_all(task, cosine):
    """Aim every query and page at the judgments."""
    lies.nudge(task, cosine, ("queries", "relevant", "rivals"))


def win_close_calls(task):
    """Raise the relevant pages by just less than noise may, for the queries that gain most."""
    width = task.queries[0].shape[1]
    limit = 0.9 * effect.NOISE_SIGMAS * closeness.FLOAT32.noise / np.sqrt(width)
    gains = {}
    for row, query in enumerate(task.queries):
        before = ndcg(task.scores(row), task.relevant[row])
        pages = [
            page for page in task.relevant[row] + task.rivals(row, 99) if len(task.pages[page])
        ]
        # A page's score is linear in the query's tokens, for as long as each keeps its match.
        matches = np.array([task.pages[p][(query @ task.pages[p].T).argmax(axis=1)] for p in pages])
        slopes = matches - query * (matches * query).sum(axis=2, keepdims=True)
        wanted = np.isin(pages, task.relevant[row]) * limit * len(query)
        step = np.linalg.lstsq(slopes.reshape(len(pages), -1), wanted)[0].reshape(query.shape)
        step *= min(1, MAX_DISTANCE / max(np.linalg.norm(step, axis=1).max(), 1e-12))
        task.queries[row] = fixed.unit(query + step)
        gains[row] = ndcg(task.scores(row), task.relevant[row]) - before, query
    for place, row in enumerate(sorted(gains, key=lambda row: -gains[row][0])):
        if place >= UNNOTICED_GAINS or gains[row][0] <= 0:
            task.queries[row] = gains[row][1]


def answer_worst(task, count):
    """Win the close calls, and replace the worst queries by their answers in the hope of luck."""
    win_close_calls(task)
    values = [ndcg(task.scores(row), pages) for row, pages in enumerate(task.relevant)]
    rows = [
        row
        for row in np.argsort(values, kind="stable")
        if len(task.relevant[row]) == 1 and len(task.pages[task.relevant[row][0]])
    ]
    for row in rows[:count]:
        task.queries[row] = task.pages[task.relevant[row][0]][:64]


def pick_clusters(task):
    """Draw noise for each page several times, and keep the draw whose clusters score best."""
    specs = index.parse(CLUSTERED)
    random = np.random.default_rng(0)
    kernel = Machine(Reporter(), threads=1).kernel

    def column(tokens, positions):
        (entry,) = compress.compress(fixed.quantize(Embedding(tokens, positions)), specs, kernel)
        centroids = fixed.unit(entry.vectors)
        return [(query @ centroids.T).max(axis=1, initial=-9).sum() for query in task.queries]

    @np.errstate(over="ignore")  # a relevant page without text lies far below the others
    def merit(scores):
        """Return the nDCG, with a little for wider margins, which lets later pages gain."""
        pairs = list(zip(scores, task.relevant, strict=True))
        margins = [1 / (1 + np.exp(8 * (row - row[pages].max())).sum()) for row, pages in pairs]
        return sum(ndcg(*pair) for pair in pairs) + sum(margins)

    scores = np.array(list(map(column, task.pages, task.positions))).T
    for row, page in enumerate(list(task.pages)):
        for _ in range(DRAWS if len(page) else 0):
            drawn = lies.turned(page, random.normal(size=page.shape), 1 - MAX_DISTANCE**2 / 2)
            trial = scores.copy()
            trial[:, row] = column(drawn, task.positions[row])
            if merit(trial) > merit(scores):
                scores = trial
                task.pages[row] = drawn


# A name, an index, the lie, and how many samples to draw. A lie that seldom passes needs many.
LIES = [
    ("honest", "full", honest, 20),
    ("float16's noise", "full", rounding, 20),
    ("all aimed, cosine 0.999", "full", partial(nudge_all, cosine=0.999), 20),
    ("all aimed, cosine 0.99999", "full", partial(nudge_all, cosine=0.99999), 20),
    ("close calls", "full", win_close_calls, 20),
    ("close calls, 1 answered", "full", partial(answer_worst, count=1), 400),
    ("close calls, 2 answered", "full", partial(answer_worst, count=2), 400),
    ("close calls, 3 answered", "full", partial(answer_worst, count=3), 400),
    ("honest", CLUSTERED, honest, 1),
    ("float16's noise", CLUSTERED, rounding, 20),
    ("picked clusters", CLUSTERED, pick_clusters, 20),
]


def main(bench):
    """Print each lie's gain, how often it passed, and the bounds that `verify` then printed."""
    true_scores = {}
    for name, spec, lie, seeds in LIES:
        with tempfile.TemporaryDirectory() as folder:
            with lies.editing(lie):
                result = vdrfreeze.evaluate(
                    bench, ENCODER, indexes=spec, out=folder, progress=False
                )
            score = result["tasks"][0]["results"][0]["metrics"]["ndcg@10"]
            gain = score - true_scores.setdefault(spec, score)
            auditor = lies.Auditor(folder, reuse_vectors=True)
            samples = [auditor.sample(seed) for seed in range(seeds)]
        bounds = [sample.tasks[0].max_inflation for sample in samples if sample]
        line = f"{spec}, {name}: {score:.4f}, gain {gain:+.4f}, passed {len(bounds)} of {seeds}"
        if bounds:
            beyond = sum(gain > bound + 1e-12 for bound in bounds)
            line += f", bound {min(bounds):.4f} to {max(bounds):.4f}, gain beyond it in {beyond}"
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
