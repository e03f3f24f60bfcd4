"""Lie about an encoder's vectors in several ways, and see what gets past `verify --depth encoder`.

Usage: measure_inflation.py BENCH

It signs with the key in VDRFREEZE_HOME, and leaves false vectors in that store, so give it a
home of its own. docs/auditing.md has the figures for SciFact.
"""

import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import vdrfreeze
from support import lies
from vdrfreeze.reproduce.encoder import closeness, effect
from vdrfreeze.retrieval import fixed

ENCODER = "dense-minilm"
SAMPLE = 300
FLOAT16_NOISE = 0.0015
MAX_DISTANCE = 0.97 * np.sqrt(2 * (1 - closeness.FLOAT32.cosine))
UNNOTICED_GAINS = 13  # with no loss; one more fails the sign test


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


def answer_one(task):
    """Replace the worst query by its answer."""
    values = [ndcg(task.scores(row), pages) for row, pages in enumerate(task.relevant)]
    row = int(np.argmin(values))
    task.queries[row] = task.pages[task.relevant[row][0]][:1]


def promote_one(task):
    """Replace a relevant page of the worst query by that query."""
    values = [ndcg(task.scores(row), pages) for row, pages in enumerate(task.relevant)]
    row = int(np.argmin(values))
    page = task.relevant[row][0]
    task.pages[page] = np.repeat(task.queries[row][:1], len(task.pages[page]), axis=0)


def hide_rivals(task, count):
    """Turn away the pages that answer no query, and most often stand just above one that does."""
    relevant = {page for pages in task.relevant for page in pages}
    harm = Counter()
    for row, pages in enumerate(task.relevant):
        order = list(np.argsort(-task.scores(row), kind="stable")[:11])
        if rank := next((rank for rank, page in enumerate(order) if page in pages), 0):
            harm.update({page: 1 / rank**2 for page in order[:rank] if page not in relevant})
    for page, _ in harm.most_common(count):
        task.pages[page] = -task.pages[page]


# A name, the lie, the pages that it hides, and how many samples to draw.
LIES = [
    ("honest", honest, 0, 5),
    ("float16's noise", rounding, 0, 20),
    ("all aimed, cosine 0.99999", partial(nudge_all, cosine=0.99999), 0, 20),
    ("close calls", win_close_calls, 0, 20),
    ("one query answered", answer_one, 0, 20),
    ("one page promoted", promote_one, 0, 20),
    *((f"{n} rivals hidden", partial(hide_rivals, count=n), n, 100) for n in (10, 52)),
]


def main(bench):
    """Print each lie's gain, how often it passed, and how often what was printed was false.

    Hidden pages that are taken out leave the signed rankings. So what is printed of such a lie is
    counted as false whenever it allows fewer pages than were hidden.
    """
    true_score = None
    for name, lie, hidden, seeds in LIES:
        with tempfile.TemporaryDirectory() as folder:
            with lies.editing(lie):
                result = vdrfreeze.evaluate(
                    bench, ENCODER, indexes="full", out=folder, progress=False
                )
            score = result["tasks"][0]["results"][0]["metrics"]["ndcg@10"]
            true_score = true_score or score
            auditor = lies.Auditor(folder, reuse_vectors=True)
            samples = [auditor.sample(seed, SAMPLE) for seed in range(seeds)]
        proofs = [sample.tasks[0] for sample in samples if sample]
        line = (
            f"{name}: {score:.4f}, gain {score - true_score:+.4f}, passed {len(proofs)} of {seeds}"
        )
        if proofs:
            floors = [proof.at_least for proof in proofs]
            false = sum(
                proof.pages_taken_out < hidden if hidden else proof.at_least > true_score + 1e-12
                for proof in proofs
            )
            line += f", at least {min(floors):.4f} to {max(floors):.4f}"
            line += f" with {proofs[0].pages_taken_out} taken out, false in {false}"
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
