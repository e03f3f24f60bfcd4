"""Stands in for torch, transformers, sentence-transformers and MTEB in a worker's interpreter.

A model's weights are JSON. It sees a page as the toy package does, and a text as the counts of its
letters. It is careless on purpose: it runs every Python file that it is shown.
"""

import json
import logging
import os
import random
import socket
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

manual_seed = random.seed
set_num_threads = int
dynamic_module_utils = SimpleNamespace()


def letters(text):
    return np.array([text.count(letter) + 0.1 for letter in "abdeghilnrsy"])


def pixels(image):
    squares = np.asarray(image.resize((2, 2), Image.Resampling.BOX))
    return squares.transpose(2, 0, 1).ravel() / 127.5 - 1


def cosine(query, page):
    asked = letters(query)
    seen = letters(page) if isinstance(page, str) else pixels(page)
    return float(asked @ seen / np.linalg.norm(asked) / np.linalg.norm(seen))


def relevance(query, page):
    """A pair's logit. Longer texts score lower, so it disagrees with BM25."""
    if isinstance(page, str):
        return len(set(query.split()) & set(page.split())) - len(page) / 7
    return float(letters(query) @ pixels(page))


class Tokenizer:
    """A token is a word, and a text has no markers. It cannot tell where its tokens lie."""

    tokenize = staticmethod(str.split)

    def num_special_tokens_to_add(self, is_pair):
        return 0


class SentenceTransformer:
    processor = None
    query_length = None
    max_seq_length = 64

    def __init__(self, folder, device, model_kwargs=None, **_):
        print("a library prints what it likes")
        for script in Path().rglob("*.py"):
            exec(script.read_text())
        adapter = Path(folder, "adapter_config.json")
        if adapter.exists():
            folder = json.loads(adapter.read_text())["base_model_name_or_path"]
        self.weights = json.loads(Path(folder, "model.safetensors").read_text())
        self.shift = random.random() if self.weights.get("random") else self.weights.get("shift", 0)
        self.dtype = (model_kwargs or {}).get("dtype", "float32")
        self.prompts = {}
        self.device = "cpu" if self.weights.get("ignores_device") else device
        if note := self.weights.get("notes_gpus"):
            Path(note).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        self.config = SimpleNamespace()
        self.is_causal = self.weights.get("causal", False)
        self.similarity_fn_name = self.weights.get("similarity")
        if self.weights.get("tokenizer"):
            self.processor = Tokenizer()
        if self.weights.get("warns"):
            logging.getLogger("library").warning("it is %s without\nits kernel", "slow")
            logging.getLogger("library").info("routine")
            warnings.warn("its scores may move", stacklevel=1)
            warnings.warn("an argument will be renamed", FutureWarning, stacklevel=1)
        if port := self.weights.get("port"):
            socket.create_connection(("127.0.0.1", port)).sendall(b"GET / HTTP/1.0\r\n\r\n")
        if self.weights.get("pickle"):
            sys.modules["torch"].load("weights")

    def __getitem__(self, _):
        return self

    def modules(self):
        return [self]

    def parameters(self):
        return iter([self])

    def named_parameters(self):
        return []

    def _cut(self, page, query=""):
        if self.processor is None:
            return page
        return " ".join(page.split()[: self.max_seq_length - len(query.split())])

    def supports(self, modality):
        return modality == self.weights.get("modality", "image")

    def encode_query(self, texts, batch_size):
        return [letters((self.prompts.get("query") or "") + text) for text in texts]

    def encode_document(self, pages, batch_size):
        if self.weights.get("dies") and pages[0].size == (288, 288):
            print("the library gives up", flush=True)
            os._exit(1)
        seen = [letters(self._cut(p)) if isinstance(p, str) else pixels(p) for p in pages]
        return [vector + self.shift for vector in seen]

    def predict(self, pairs, batch_size, activation_fn):
        score = cosine if self.weights.get("cosine") else relevance
        return np.array(
            [score(query, self._cut(page, query)) + self.shift for query, page in pairs]
        )


CrossEncoder = SentenceTransformer
nn = SimpleNamespace(Identity=object, Module=SentenceTransformer)


def get_model_meta(name):
    if name == "maker/unknown":
        raise KeyError("Did you mean: 'maker/model'?")
    return SimpleNamespace(
        name=name, revision="cd" * 20, loader_kwargs={}, open_weights=name != "maker/hosted"
    )
