"""An inverted index of pages' terms, which scores queries by Lucene's variant of BM25.

A term that `df` of the N pages have, and this page `tf` times, weighs

    ln((N + 1) / (df + 1/2)) * tf / (tf + k1 * (1 - b + b * length / mean length))

Each weight is rounded to billionths, and a score is the sum of those integers. The logarithm comes
from `decimal`, which rounds correctly where a machine's own may not. All else is single IEEE
operations in a fixed order. So a score has the same bits on any machine.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Context
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import parallel
from vdrfreeze.formats.vectors import Integers
from vdrfreeze.retrieval.bm25.terms import NO_TERM, Vocabulary

SCALE = 10**9
POSTING_BYTES = 8  # a page's number and a weight, of 32 bits each, as an engine stores them
PAGE_BITS = 11  # pages are counted in blocks of 2,048
COMMON_PERCENT = 90  # under MTEB's rule for a language with no stopwords, a term that so many pages
# have is dropped
DECIMAL = Context(prec=24)


class _Block(NamedTuple):
    """The postings of some consecutive pages, by term and then by page."""

    lengths: Integers  # of each page, in terms
    terms: NDArray[np.int32]  # distinct
    frequencies: NDArray[np.int32]  # how many of the pages have each term
    pages: NDArray[np.uint16]  # within the block
    counts: NDArray[Any]


class InvertedIndex:
    """Indexes texts, which it reads once and does not keep."""

    def __init__(self, texts: Iterable[str], vocabulary: Vocabulary, k1: float, b: float) -> None:
        self._vocabulary = vocabulary
        blocks = [self._count(batch) for batch in parallel.batches(texts, 1 << PAGE_BITS)]
        lengths = np.concatenate([block.lengths for block in blocks])
        self._frequencies = np.zeros(len(self._vocabulary.terms), np.int64)
        for block in blocks:
            self._frequencies[block.terms] += block.frequencies
        self._starts = self._frequencies.cumsum() - self._frequencies
        self._pages, self._counts = _merge(blocks, self._starts)

        self._common: set[int] = set()
        if vocabulary.drops_common_terms:
            is_common = 100 * self._frequencies >= COMMON_PERCENT * len(lengths)
            for term in np.flatnonzero(is_common).tolist():
                pages, counts = self._postings(term)
                lengths[pages] -= counts
                self._frequencies[term] = 0
                self._common.add(term)
        mean_length = max(1, int(lengths.sum())) / len(lengths)
        self._saturate: Callable[[Any], Any] = lambda n: k1 * (1 - b + b * (n / mean_length))
        self._saturation = self._saturate(lengths)

    @property
    def size(self) -> int:
        """The bytes that an engine needs for the postings: each page's distinct terms."""
        return POSTING_BYTES * int(self._frequencies.sum())

    def terms(self, query: str) -> list[int]:
        """Return those of a query's terms that some page has. One that repeats counts each time."""
        numbers = self._vocabulary.numbers(query)
        return [n for n in numbers if n < len(self._frequencies) and self._frequencies[n]]

    def scores(self, query: str) -> Integers:
        """Return each page's score, in billionths."""
        scores = np.zeros(len(self._saturation), np.int64)
        for term in self.terms(query):
            pages, counts = self._postings(term)
            idf = scaled_idf(len(scores), len(pages))
            weights = idf * (counts / (counts + self._saturation[pages]))
            scores[pages] += np.rint(weights).astype(np.int64)
        return scores

    def page_weights(self, text: str) -> dict[str, float]:
        """Return the factor of each term's weight that depends on the page, for any page."""
        counts = self._term_counts(text)
        saturation = self._saturate(counts.total())
        return {term: count / (count + saturation) for term, count in counts.items()}

    def query_weights(self, query: str) -> dict[str, float]:
        """Return the other factor, times how often the query has the term."""
        weights = {}
        for term, count in self._term_counts(query).items():
            number = self._vocabulary.terms[term]
            pages = int(self._frequencies[number]) if number < len(self._frequencies) else 0
            weights[term] = count * scaled_idf(len(self._saturation), pages) / SCALE
        return weights

    def _term_counts(self, text: str) -> Counter[str]:
        vocabulary = self._vocabulary
        counts: Counter[str] = Counter()
        for token, count in Counter(vocabulary.tokens(text)).items():
            if vocabulary[token] != NO_TERM and vocabulary[token] not in self._common:
                counts[vocabulary.term(token) or ""] += count
        return counts

    def _postings(self, term: int) -> tuple[Integers, Integers]:
        """Return the pages that have a term, and how often each has it."""
        span = slice(self._starts[term], self._starts[term] + self._frequencies[term])
        return self._pages[span].astype(np.int64), self._counts[span].astype(np.int64)

    def _count(self, texts: list[str]) -> _Block:
        vocabulary = self._vocabulary
        numbers = array("q")
        ends = [0]
        for text in texts:
            numbers.fromlist(list(map(vocabulary.__getitem__, vocabulary.tokens(text))))
            ends.append(len(numbers))
        terms = np.array(numbers, np.int64)
        is_term = terms != NO_TERM
        pages = np.repeat(np.arange(len(texts)), np.diff(ends))[is_term]
        pairs, counts = np.unique(terms[is_term] << PAGE_BITS | pages, return_counts=True)
        distinct, frequencies = np.unique(pairs >> PAGE_BITS, return_counts=True)
        return _Block(
            np.bincount(pages, minlength=len(texts)),
            distinct.astype(np.int32),
            frequencies.astype(np.int32),
            (pairs & ((1 << PAGE_BITS) - 1)).astype(np.uint16),
            counts.astype(np.min_scalar_type(counts.max(initial=0))),
        )


class Fields(NamedTuple):
    """The same pages, indexed once for each language that shares a script. Their scores add up."""

    indexes: list[InvertedIndex]
    ranks_unmatched: bool  # a page with none of a query's terms is in its ranking
    rows: Integers | None = None  # each row's text, where a chunk that spans pages has several

    @property
    def size(self) -> int:
        """The bytes of all fields' postings."""
        return sum(index.size for index in self.indexes)

    def scores(self, query: str) -> Integers:
        """Return each page's score, in billionths."""
        scores: Integers = reduce(np.add, (index.scores(query) for index in self.indexes))
        return scores if self.rows is None else scores[self.rows]


def _merge(blocks: list[_Block], starts: Integers) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Return the pages and the counts of all postings, with each term's beginning at its start."""
    total = sum(len(block.pages) for block in blocks)
    pages = np.empty(total, np.int32)
    counts = np.empty(total, np.result_type(*{block.counts.dtype for block in blocks}))
    ends = starts.copy()
    for number, block in enumerate(blocks):
        shifts = ends[block.terms] - (block.frequencies.cumsum() - block.frequencies)
        places = np.arange(len(block.pages)) + np.repeat(shifts, block.frequencies)
        pages[places] = block.pages.astype(np.int32) + (number << PAGE_BITS)
        counts[places] = block.counts
        ends[block.terms] += block.frequencies
    return pages, counts


@lru_cache(1 << 16)
def scaled_idf(pages: int, frequency: int) -> float:
    """Return, in billionths, the inverse document frequency of a term that some pages have."""
    ratio = DECIMAL.divide(2 * pages + 2, 2 * frequency + 1)
    return float(DECIMAL.multiply(DECIMAL.ln(ratio), SCALE))
