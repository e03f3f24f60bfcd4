"""Benchmarks of text, toy encoders that read it, and BM25 worked out the long way."""

import json
import math
import random

import numpy as np
import onnx

from support import builders, toy

WORDS = [
    "red",
    "barn",
    "blue",
    "sky",
    "green",
    "hill",
    "oak",
    "fox",
    "mill",
    "pond",
    "gull",
    "fern",
]
DENSE_SPEC = """version = 1
name = "toy-dense"
family = "dense-text"
width = 12
pages = { window = 254 }
files.tokenizer.path = "tokenizer.json"
files.model.path = "model.onnx"
"""


def text_of(key):
    """A page's text, of words that are their own stems."""
    return " ".join(random.Random(key).choices(WORDS, k=8 + key))


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def beir(pages, queries, qrels=None, folder="bench"):
    """Write a corpus of text alone. Without `qrels`, the n-th query asks for the n-th page."""
    qrels = qrels or dict(zip(queries, pages, strict=False))
    files = {
        "corpus.jsonl": jsonl({"_id": name, "text": text} for name, text in pages.items()),
        "queries.jsonl": jsonl({"_id": name, "text": text} for name, text in queries.items()),
        "qrels/test.tsv": "query-id\tcorpus-id\tscore\n"
        + "".join(f"{query}\t{page}\t1\n" for query, page in qrels.items()),
    }
    return builders.write(folder, files)


def bm25(query, texts):
    """Each page's score by Lucene's formula, for words that need no stemming."""
    pages = {page: text.split() for page, text in texts.items()}
    mean = sum(map(len, pages.values())) / len(pages)
    scores = dict.fromkeys(pages, 0.0)
    for word in query.split():
        having = sum(word in words for words in pages.values())
        idf = math.log(1 + (len(pages) - having + 0.5) / (having + 0.5))
        for page, words in pages.items():
            count = words.count(word)
            scores[page] += idf * count / (count + 1.5 * (0.25 + 0.75 * len(words) / mean))
    return scores


def vector(text):
    return sum(toy.TABLE[toy.ALPHABET.index(character)] for character in text)


def cosine(query, text):
    asked, page = vector(query), vector(text)
    return float(asked @ page / np.linalg.norm(asked) / np.linalg.norm(page))


def write_dense_package(folder):
    """A `dense-text` package whose tokens are characters, so that `vector` gives its vectors."""
    toy.write_package(folder)
    for name in ("vision.onnx", "text.onnx", "text.onnx_data"):
        (folder / name).unlink()
    model = toy.graph("int64[N,L] input_ids", "out = Gather(table, input_ids)", "float[N,L,12]")
    model.graph.initializer.append(onnx.numpy_helper.from_array(toy.TABLE, "table"))
    onnx.save(model, folder / "model.onnx")
    return builders.write(folder, {"encoder.toml": DENSE_SPEC})


class TextObject:
    """The dense package, in Python."""

    page_inputs = ("texts",)

    def encode_pages(self, texts):
        return [vector(text) for text in texts]

    def encode_queries(self, texts):
        return [vector(text) for text in texts]
