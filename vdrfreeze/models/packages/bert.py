"""Implements the `colbert` and `bi-encoder` families: text models of the BERT kind.

Both read a text as sentence-transformers does, and a long page as several windows. The graph of a
`colbert` gives a vector for each token, and that of a `bi-encoder` pools a window's into one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from vdrfreeze.formats.base import Settings
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding, Floats, Integers
from vdrfreeze.models import windows
from vdrfreeze.models.packages import tokenizer
from vdrfreeze.models.packages.late import padded
from vdrfreeze.models.running import Package, PageInput
from vdrfreeze.models.windows import Span, Tokenized, Windows

TokenCount = Annotated[int, msgspec.Meta(ge=8)]


class BertSettings(Settings, frozen=True):
    """Defines the [pages] table of a `colbert`, `bi-encoder` or `cross-encoder` package."""

    most_tokens: TokenCount  # of one window; markers and the prefix count
    model_tokens: TokenCount  # the most that the model has positions for
    prefix: str = ""
    skip_ids: list[int] = []  # tokens whose vectors a `colbert` drops, such as punctuation
    windows: Windows | None = None  # how many are read; None: a page is cut off after one

    def __post_init__(self) -> None:
        if self.most_tokens > self.model_tokens:
            raise ValueError(f"most_tokens is past the model's limit of {self.model_tokens}")


class Tokens(NamedTuple):
    """Holds one window or query, tokenized and ready for the graph."""

    ids: Integers
    attended: Integers  # 1 for each token that the others may attend to, and 0 for the rest
    kept: NDArray[np.bool_]  # whether each token's vector is kept
    positions: Floats | None = None  # of each token on the page, with NaN for context


class PageWindows:
    """Finds the windows in which a package reads a page, alone or as a pair with a query."""

    def __init__(self, package: Package, settings: BertSettings) -> None:
        self._settings = settings
        self._queries = package.spec.queries
        self._overlaps = package.spec.family != "colbert"
        self._tokenizer = tokenizer.load(package.file("tokenizer"))

    def spans(self, text: str, query: str | None = None) -> list[Span]:
        """Return the parts of a page's text that are read."""
        return self._tokenized(text, query).spans(self._settings.windows, self._overlaps)

    def unread_tokens(self, text: str, query: str | None = None) -> int:
        """Return the number of a page's tokens that are cut off."""
        return self._tokenized(text, query).unread(self._settings.windows, self._overlaps)

    def _tokenized(self, text: str, query: str | None) -> Tokenized:
        skip = len(self._settings.prefix)
        encoding = self._tokenizer.encode(self._settings.prefix + text, add_special_tokens=False)
        offsets = [(max(0, a - skip), b - skip) for a, b in encoding.offsets if b > skip]
        markers = self._tokenizer.num_special_tokens_to_add(query is not None)
        room = self._settings.most_tokens - markers
        if query is not None:
            prompt = self._queries.prefix + query + self._queries.suffix
            asked = self._tokenizer.encode(prompt, add_special_tokens=False)
            room = windows.room_for_page(room, len(asked))
        return Tokenized(text, offsets, max(1, room - (len(encoding) - len(offsets))))


class BertEncoder:
    """Gives a vector for each token of a page's text or of a query, or one for each window."""

    def __init__(self, package: Package, settings: BertSettings) -> None:
        self._package = package
        self._settings = settings
        self._queries = package.spec.queries
        path = package.file("tokenizer")
        self._page_tokenizer = cutting_at(settings.most_tokens, path)
        self._query_tokenizer = cutting_at(self._queries.length or settings.model_tokens, path)
        self._windows = PageWindows(package, settings)

    def prepare(self, page: PageInput) -> list[Tokens]:
        """Tokenize each window of a page. A token has the position of its word."""
        return [self._window(page.text, *span) for span in self._windows.spans(page.text.text)]

    def _window(self, page: PageText, start: int, end: int) -> Tokens:
        prefix = self._settings.prefix
        encoding = self._page_tokenizer.encode(prefix + page.text[start:end])
        ids = np.array(encoding.ids, dtype=np.int64)
        kept = ~np.isin(ids, self._settings.skip_ids)
        return Tokens(ids, np.ones_like(ids), kept, _positions(encoding, len(prefix), page, start))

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
        return self._encode([self.prepare_query(query) for query in queries])

    def encode_pages(self, prepared: Sequence[Sequence[Tokens]]) -> list[Embedding]:
        """Give each page the vectors of all its windows."""
        return [windows.joined(page) for page in windows.run_by_page(self._encode, prepared)]

    def _encode(self, prepared: Sequence[Tokens]) -> list[Embedding]:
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


def _positions(encoding: Encoding, prefix_length: int, page: PageText, start: int) -> Floats | None:
    """Return the centre of each token's word, or None if the words have no place on a page.

    The text was the prefix, and then the page's text from the character `start` on.
    """
    if page.positions is None:
        return None
    token_ends = np.array([end for _, end in encoding.offsets])
    positions: Floats = np.array(page.centres_at(start + token_ends - prefix_length - 1))
    positions[token_ends <= prefix_length] = np.nan  # a marker ends at 0
    return positions
