"""Implements the `text-layer` and `dense-text` families, which encode words with a BERT model."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from vdrfreeze.formats.base import Settings
from vdrfreeze.formats.task import Word
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.packages import tokenizer
from vdrfreeze.models.running import Package, PageInput


class TextSettings(Settings, frozen=True):
    """Defines the [pages] table of a `text-layer` package."""

    window: Annotated[int, msgspec.Meta(ge=1)]  # tokens a pass, not counting [CLS] and [SEP]


class DenseSettings(TextSettings, frozen=True):
    """Defines the [pages] table of a `dense-text` package."""

    windows: Annotated[int, msgspec.Meta(ge=1)] | None = None  # the most to keep; None: all


class PageWords(NamedTuple):
    """A page's text: as spaces part it, and as the pieces that each have a position."""

    spaced: list[str]
    placed: Sequence[Word]


class TextEncoder:
    """Gives a vector for each token of a page's words or of a query, however long."""

    def __init__(self, package: Package, settings: TextSettings) -> None:
        self._spec = package.spec
        self._window = settings.window
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        self._special_ids = self._tokenizer.encode("").ids  # [CLS] and [SEP], or their like
        self._tokenizer.encode_special_tokens = True  # a page that says "[SEP]" means the text
        self._graph = package.graph("model")

    def prepare(self, page: Sequence[Word] | PageInput) -> PageWords:
        """Return a page's words, which need no preprocessing."""
        if isinstance(page, PageInput):
            return PageWords(page.text.text.split(), page.text.words())
        return PageWords([word.text for word in page], page)

    def encode_pages(self, prepared: Sequence[PageWords]) -> list[Embedding]:
        """Encode each page's words. A token has the position of the word that it is part of."""
        return [self._encode_words(words) for words in prepared]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Encode each query between the package's prefix and suffix."""
        prompt = self._spec.queries
        texts = [prompt.prefix + query + prompt.suffix for query in queries]
        tokens = [self._tokenizer.encode(text, add_special_tokens=False) for text in texts]
        return [Embedding(self._vectors(encoding.ids)) for encoding in tokens]

    def _encode_words(self, words: PageWords) -> Embedding:
        tokens = self._tokenizer.encode(
            words.spaced, is_pretokenized=True, add_special_tokens=False
        )
        positions = np.array([(word.x, word.y) for word in words.placed]).reshape(-1, 2)
        if np.isnan(positions).any():  # a benchmark's own text has none
            return Embedding(self._vectors(tokens.ids))
        # Characters are counted without the spaces, which is how both lists of words line up.
        starts = np.cumsum([0, *map(len, words.spaced)])[np.array(tokens.word_ids, dtype=int)]
        offsets = starts + np.array([start for start, _ in tokens.offsets], dtype=int)
        ends = np.cumsum([len(word.text) for word in words.placed])
        return Embedding(
            self._vectors(tokens.ids), positions[np.searchsorted(ends, offsets, "right")]
        )

    def _vectors(self, ids: list[int]) -> NDArray[Any]:
        """Return a vector for each token id, as (tokens, width), without the special tokens'."""
        first = len(self._special_ids[:1])
        after = len(self._special_ids[1:])
        parts = [states[first : len(states) - after] for states in self._windows(ids)]
        return np.concatenate(parts) if parts else np.empty((0, self._spec.width))

    def _windows(self, ids: list[int]) -> Iterator[NDArray[Any]]:
        """Cut the ids into windows, run each alone between the special tokens, and yield that."""
        for start in range(0, len(ids), self._window):
            window = ids[start : start + self._window]
            row = np.array([self._special_ids[:1] + window + self._special_ids[1:]], dtype=np.int64)
            feeds = {
                "input_ids": row,
                "attention_mask": np.ones_like(row),
                "token_type_ids": np.zeros_like(row),
            }
            yield self._graph.run(feeds)[0]


class DenseEncoder(TextEncoder):
    """Gives one vector for each window of a page, and one for the first window of a query.

    It is the mean over the window's tokens, the special ones too, as in sentence-transformers.
    """

    def __init__(self, package: Package, settings: DenseSettings) -> None:
        super().__init__(package, settings)
        self._most_windows = settings.windows

    def encode_pages(self, prepared: Sequence[PageWords]) -> list[Embedding]:
        """Encode each page's words. A page that has none gets no vector."""
        texts = (" ".join(words.spaced) for words in prepared)
        return [self._means(text, self._most_windows) for text in texts]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Encode each query between the package's prefix and suffix."""
        prompt = self._spec.queries
        return [self._means(prompt.prefix + query + prompt.suffix, 1) for query in queries]

    def unread_tokens(self, text: str, query: str | None = None) -> int:
        """Return the number of a page's tokens that come after its last window."""
        tokens = len(self._tokenizer.encode(text, add_special_tokens=False))
        return max(0, tokens - self._window * (self._most_windows or tokens))

    def _means(self, text: str, most_windows: int | None) -> Embedding:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        windows = islice(self._windows(ids), most_windows)
        means = [states.mean(axis=0, dtype=np.float64) for states in windows]
        return Embedding(np.array(means) if means else np.empty((0, self._spec.width)))
