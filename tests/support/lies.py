"""A token encoder small enough to run hundreds of times, and a signer who edits its vectors.

scripts/measure_inflation.py uses the same signer with a real model.
"""

import string
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
from tokenizers import Tokenizer, models, pre_tokenizers

from support import builders, toy
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.encoding import EncoderSource
from vdrfreeze.progress import Reporter
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder.check import check
from vdrfreeze.retrieval import fixed
from vdrfreeze.verifier import signed_result
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.workspace import Permissions, Workspace

WORDS = [f"w{number}" for number in range(600)]
WIDTH = 128
SPEC = f"""version = 1
name = "words"
family = "text-layer"
width = {WIDTH}
pages = {{ window = 254 }}
files.tokenizer.path = "tokenizer.json"
files.model.path = "model.onnx"
"""


def write_package(folder="words"):
    """Write a package that gives each word a fixed random vector."""
    folder = builders.write(folder, {"encoder.toml": SPEC})
    letters = [mark + letter for mark in ("", "##") for letter in string.ascii_letters]
    vocabulary = {word: number for number, word in enumerate(["[UNK]", *WORDS, *letters])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    table = np.random.default_rng(0).normal(size=(len(vocabulary), WIDTH)).astype(np.float32)
    model = toy.graph(
        "int64[N,L] input_ids", "out = Gather(table, input_ids)", f"float[N,L,{WIDTH}]"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, folder / "model.onnx")
    return folder


@cache
def benchmark_files(pages=60, queries=40, seed=0):
    """Pages of 12 words. Half of the queries have a word of their page, so scores are middling."""
    random = np.random.default_rng(seed)
    texts = [random.choice(WORDS, 12) for _ in range(pages)]
    rows = ["query,document,pages"]
    for number in range(queries):
        words = [*random.choice(WORDS, 3), *texts[number % pages][: number % 4 // 2 + 1]]
        rows.append(f"{' '.join(words)},pages.pdf,{number % pages + 1}")
    lines = ("\n".join(map(" ".join, text.reshape(3, 4))) for text in texts)
    return {"pages.pdf": builders.text_pdf(*lines), "questions.csv": "\n".join(rows) + "\n"}


class Vectors(NamedTuple):
    """One task's unit vectors, which a lie changes in place, and each query's relevant rows."""

    name: str
    pages: list
    queries: list
    relevant: list
    positions: tuple = ()  # of each page's tokens

    def scores(self, query):
        """Return each page's MaxSim score for the query in this row."""
        tokens = self.queries[query]
        return np.array([(tokens @ page.T).max(axis=1, initial=-9).sum() for page in self.pages])

    def rivals(self, query, count=5):
        """Return the rows of the best pages that are not relevant."""
        order = np.argsort(-self.scores(query), kind="stable")
        return [page for page in order if page not in self.relevant[query]][:count]


@contextmanager
def editing(lie):
    """Have `eval` score and sign the vectors as `lie` leaves them."""
    honest = EncoderSource.embed

    def embed(source, tasks):
        store = source._ws.store.vectors
        embedded = []
        for task, found in zip(tasks, honest(source, tasks), strict=True):
            pages = [store.load(ref) for ref in found.pages]
            rows = {page.id: row for row, page in enumerate(task.pages)}
            edited = Vectors(
                task.base.name,
                [fixed.unit(page.vectors) for page in pages],
                [fixed.unit(store.load(ref).vectors) for ref in found.queries],
                [[rows[page] for page in query.grades] for query in task.queries],
                tuple(page.positions for page in pages),
            )
            lie(edited)
            positions = [
                None if page.positions is None else np.resize(page.positions, (len(new), 2))
                for page, new in zip(pages, edited.pages, strict=True)
            ]
            embedded.append(
                found._replace(
                    pages=save(store, map(Embedding, edited.pages, positions)),
                    queries=save(store, map(Embedding, edited.queries)),
                )
            )
        return embedded

    with (
        mock.patch.object(EncoderSource, "embed", embed),
    ):
        yield


def save(store, items):
    stored = [fixed.quantize(item) for item in items]
    keys = [bytes.fromhex(vectors.digest(item))[:16] for item in stored]
    refs = store.save(zip(keys, stored, strict=True))
    return [refs[key] for key in keys]


def turned(tokens, directions, cosine):
    """Turn each token towards its direction, until it has this cosine with what it was."""
    across = fixed.unit(directions - tokens * (tokens * directions).sum(axis=1, keepdims=True))
    return fixed.unit(cosine * tokens + np.sqrt(1 - cosine**2) * across)


def nudge(task, cosine, roles, rows=None):
    """Turn the "queries", the "relevant" pages or the "rivals" to widen these queries' margins."""
    page_pulls = [np.zeros_like(page) for page in task.pages]
    query_pulls = [np.zeros_like(query) for query in task.queries]
    for row in range(len(task.queries)) if rows is None else rows:
        query = task.queries[row]
        sides = {"relevant": (task.relevant[row], 1), "rivals": (task.rivals(row), -1)}
        for role, (pages, sign) in sides.items():
            for page in (page for page in pages if len(task.pages[page])):
                best = (query @ task.pages[page].T).argmax(axis=1)
                if "queries" in roles:
                    query_pulls[row] += sign * task.pages[page][best] / len(pages)
                if role in roles:
                    np.add.at(page_pulls[page], best, sign * query)
    for items, pulls in ((task.pages, page_pulls), (task.queries, query_pulls)):
        items[:] = [turned(item, pull, cosine) for item, pull in zip(items, pulls, strict=True)]


def add_noise(task, distance, seed):
    """Move every token by about this distance, in a random direction, as rounding does."""
    random = np.random.default_rng(seed)
    for items in (task.pages, task.queries):
        items[:] = [
            item + random.normal(size=item.shape) * distance / np.sqrt(item.shape[1])
            for item in items
        ]


class Auditor:
    """Runs the depth `encoder` on one result many times, and encodes each page only once.

    With `reuse_vectors` it takes the true vectors from the store's cache, as `verify` never does.
    """

    def __init__(self, folder, reuse_vectors=False):
        ws = Workspace(
            Machine(Reporter(), threads=1), Permissions(), is_read_only=not reuse_vectors
        )
        self._context = ReproduceContext(
            signed_result.read(Path(folder)), VerifyOptions(), lambda: ws
        )
        if reuse_vectors:
            self._context.ws = ws

    @property
    def checks(self):
        return self._context.checks

    def sample(self, seed, size=16):
        """Return what the sample showed, or None if the result failed."""
        self._context.options = VerifyOptions(sample=size)
        self._context.seed = seed
        try:
            check(self._context)
        except CheckFailed:
            return None
        return self._context.sample
