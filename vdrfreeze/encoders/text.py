"""Implements the `text-layer` family, which encodes a page's words with a BERT-style model."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vdrfreeze.encoders import tokenizer
from vdrfreeze.encoders.base import Package
from vdrfreeze.formats.base import Settings
from vdrfreeze.formats.task import Word
from vdrfreeze.formats.vectors import Embedding


class TextSettings(Settings, frozen=True):
    """Defines the [pages] table of a `text-layer` package."""

    window: Annotated[int, msgspec.Meta(ge=1)]  # tokens a pass, not counting [CLS] and [SEP]


class TextEncoder:
    """Gives a vector for each token of a page's words or of a query, however long."""

    def __init__(self, package: Package, settings: TextSettings) -> None:
        self._spec = package.spec
        self._window = settings.window
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        self._special_ids = self._tokenizer.encode("").ids  # [CLS] and [SEP], or their like
        self._tokenizer.encode_special_tokens = True  # a page that says "[SEP]" means the text
        self._graph = package.graph("model")

    def prepare(self, page: Sequence[Word]) -> Sequence[Word]:
        """Return the words unchanged: they need no preprocessing."""
        return page

    def encode_pages(self, prepared: Sequence[Sequence[Word]]) -> list[Embedding]:
        """Encode each page's words. A token has the position of the word that it is part of."""
        return [self._encode_words(words) for words in prepared]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Encode each query between the package's prefix and suffix."""
        prompt = self._spec.queries
        texts = [prompt.prefix + query + prompt.suffix for query in queries]
        tokens = [self._tokenizer.encode(text, add_special_tokens=False) for text in texts]
        return [Embedding(self._vectors(encoding.ids)) for encoding in tokens]

    def _encode_words(self, words: Sequence[Word]) -> Embedding:
        texts = [word.text for word in words]
        tokens = self._tokenizer.encode(texts, is_pretokenized=True, add_special_tokens=False)
        positions = np.array([(word.x, word.y) for word in words]).reshape(-1, 2)
        return Embedding(self._vectors(tokens.ids), positions[np.array(tokens.word_ids, dtype=int)])

    def _vectors(self, ids: list[int]) -> NDArray[Any]:
        """Return a vector for each token id, as (tokens, width).

        The ids are cut into windows, and each is run alone between the special tokens, whose
        vectors are dropped.
        """
        opening = self._special_ids[:1]
        closing = self._special_ids[1:]
        parts = []
        for start in range(0, len(ids), self._window):
            window = ids[start : start + self._window]
            row = np.array([opening + window + closing], dtype=np.int64)
            feeds = {
                "input_ids": row,
                "attention_mask": np.ones_like(row),
                "token_type_ids": np.zeros_like(row),
            }
            parts.append(self._graph.run(feeds)[0, len(opening) : len(opening) + len(window)])
        return np.concatenate(parts) if parts else np.empty((0, self._spec.width))
