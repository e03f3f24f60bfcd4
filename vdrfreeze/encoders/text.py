"""The `text-layer` family: a BERT-style model gives a vector for each token of a page's words."""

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
    window: Annotated[int, msgspec.Meta(ge=1)]  # tokens a pass, not counting the two markers


class TextEncoder:
    def __init__(self, package: Package, settings: TextSettings) -> None:
        self._spec = package.spec
        self._window = settings.window
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        self._markers = self._tokenizer.encode("").ids  # [CLS] and [SEP], or their like
        self._tokenizer.encode_special_tokens = True  # a page that says "[SEP]" means the text
        self._graph = package.graph("model")

    def prepare(self, page: Sequence[Word]) -> Sequence[Word]:
        return page

    def encode_pages(self, prepared: Sequence[Sequence[Word]]) -> list[Embedding]:
        return [self._encode_words(words) for words in prepared]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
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
        """Run one window at a time, alone, and drop the markers' vectors."""
        opening, closing = self._markers[:1], self._markers[1:]
        parts = []
        for start in range(0, len(ids), self._window):
            window = ids[start : start + self._window]
            row = np.array([opening + window + closing], dtype=np.int64)
            feeds = {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}
            parts.append(self._graph.run(feeds)[0, len(opening) : len(opening) + len(window)])
        return np.concatenate(parts) if parts else np.empty((0, self._spec.width))
