"""Implements the `colbert` and `bi-encoder` families: text models of the BERT kind.

Both read a page as one text, cut to a number of tokens, as sentence-transformers does. The graph
of a `colbert` gives a vector for each token, and that of a `bi-encoder` pools them into one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from vdrfreeze.encoders import tokenizer
from vdrfreeze.encoders.base import Package, PageInput
from vdrfreeze.encoders.late import padded
from vdrfreeze.formats.base import Settings
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding, Floats, Integers

TokenCount = Annotated[int, msgspec.Meta(ge=8)]


class BertSettings(Settings, frozen=True):
    """Defines the [pages] table of a `colbert`, `bi-encoder` or `cross-encoder` package."""

    most_tokens: TokenCount  # the rest of a page is cut off; markers and the prefix count
    model_tokens: TokenCount  # the most that the model has positions for
    prefix: str = ""
    skip_ids: list[int] = []  # tokens whose vectors a `colbert` drops, such as punctuation

    def __post_init__(self) -> None:
        if self.most_tokens > self.model_tokens:
            raise ValueError(f"most_tokens is past the model's limit of {self.model_tokens}")


class Tokens(NamedTuple):
    """Holds one page or query, tokenized and ready for the graph."""

    ids: Integers
    attended: Integers  # 1 for each token that the others may attend to, and 0 for the rest
    kept: NDArray[np.bool_]  # whether each token's vector is kept
    positions: Floats | None = None  # of each token on the page, with NaN for context


class BertEncoder:
    """Gives a vector for each token of a page's text or of a query, or one for them all."""

    def __init__(self, package: Package, settings: BertSettings) -> None:
        self._package = package
        self._settings = settings
        self._queries = package.spec.queries
        path = package.file("tokenizer")
        self._page_tokenizer = cutting_at(settings.most_tokens, path)
        self._query_tokenizer = cutting_at(self._queries.length or settings.model_tokens, path)

    def prepare(self, page: PageInput) -> Tokens:
        """Tokenize a page's text. A token has the position of the word that it is part of."""
        prefix = self._settings.prefix
        encoding = self._page_tokenizer.encode(prefix + page.text.text)
        ids = np.array(encoding.ids, dtype=np.int64)
        kept = ~np.isin(ids, self._settings.skip_ids)
        return Tokens(ids, np.ones_like(ids), kept, _positions(encoding, len(prefix), page.text))

    def prepare_query(self, query: str) -> Tokens:
        """Tokenize a query, and fill it up with the padding token, as ColBERT expands a query."""
        settings = self._queries
        own = self._query_tokenizer.encode(settings.prefix + query + settings.suffix).ids
        added = max(0, settings.expand_to - len(own))
        ids = np.array(own + [settings.pad_id] * added, dtype=np.int64)
        attended = np.ones_like(ids)
        attended[len(own) :] = settings.attend_to_expansion
        return Tokens(ids, attended, np.ones(len(ids), dtype=bool))

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Encode queries in one batch."""
        return self.encode_pages([self.prepare_query(query) for query in queries])

    def encode_pages(self, prepared: Sequence[Tokens]) -> list[Embedding]:
        """Encode inputs in one batch, which is padded only to the longest of them."""
        ids = padded([tokens.ids for tokens in prepared])
        feeds = {
            "input_ids": ids,
            "attention_mask": padded([tokens.attended for tokens in prepared]),
            "token_type_ids": np.zeros_like(ids),
        }
        outputs = self._package.graph("model").run(feeds)
        if self._package.spec.family == "bi-encoder":
            return [Embedding(vector[None]) for vector in outputs]
        return [_kept(*pair) for pair in zip(outputs, prepared, strict=True)]


def cutting_at(length: int, path: Path) -> Tokenizer:
    """Load a tokenizer that cuts a text, or the longer of a pair, to give `length` tokens."""
    loaded = tokenizer.load(path)
    loaded.enable_truncation(length)
    return loaded


def _kept(vectors: Floats, tokens: Tokens) -> Embedding:
    """Drop the vectors of the batch's padding, and of the tokens that are skipped."""
    positions = None if tokens.positions is None else tokens.positions[tokens.kept]
    return Embedding(vectors[: len(tokens.ids)][tokens.kept], positions)


def _positions(encoding: Encoding, prefix_length: int, page: PageText) -> Floats | None:
    """Return the centre of each token's word, or None if the words have no place on a page.

    The text was the prefix and then the words, with a space between each two.
    """
    if page.positions is None:
        return None
    words = page.words()
    centres = np.array([(word.x, word.y) for word in words])
    word_ends = prefix_length - 1 + np.cumsum([len(word.text) + 1 for word in words])
    token_ends = np.array([end for _, end in encoding.offsets])
    positions: Floats = centres[np.searchsorted(word_ends, token_ends)]
    positions[token_ends <= prefix_length] = np.nan  # a marker ends at 0
    return positions
