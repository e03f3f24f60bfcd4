"""Cuts a text that is too long for a model into windows, and joins the windows' outputs.

Every way of running a text model shares these rules, so an exported package and its library read
the same windows. The setting `pages.windows` says how many are read: "all", or the first few.
A record that lacks it reads one, which the model's tokenizer cuts off at its limit.
"""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from math import ceil
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from vdrfreeze import parallel
from vdrfreeze.formats.vectors import Embedding

Windows = Annotated[int, msgspec.Meta(ge=1, lt=2**31)] | Literal["all"]
Span = tuple[int, int]  # of characters, from the first to the one after the last
Input = TypeVar("Input")
Output = TypeVar("Output")

MOST_OVERLAP = 64  # in tokens, which hold a sentence or two
MOST_SLACK = 8  # the tokens that a window may gain when it is tokenized by itself


class Tokenized(NamedTuple):
    """Holds a page's text, the span of each of its tokens, and how many of them fit in one pass."""

    text: str
    offsets: Sequence[Span]
    room: int

    def spans(self, windows: Windows | None, overlaps: bool) -> list[Span]:
        """Return the parts of the text to give the model. A text that fits is given whole.

        Windows are about equally long, and end between words where the text has any. They should
        overlap if each is scored by itself, so that one of them holds a sentence at their border.
        """
        if windows in (None, 1) or len(self.offsets) <= self.room:
            return [(0, len(self.text))]
        return [
            (self.offsets[first][0], self.offsets[after - 1][1])
            for first, after in self._windows(windows, overlaps)
        ]

    def unread(self, windows: Windows | None, overlaps: bool) -> int:
        """Return the number of tokens that are in none of those parts."""
        if windows in (None, 1) or len(self.offsets) <= self.room:
            return max(0, len(self.offsets) - self.room)
        return len(self.offsets) - self._windows(windows, overlaps)[-1][1]

    def _windows(self, windows: Windows | None, overlaps: bool) -> list[tuple[int, int]]:
        """Return the first token of each window that is read, and the one after its last."""
        size = max(1, self.room - min(MOST_SLACK, self.room // 8))
        overlap = min(MOST_OVERLAP, size // 8) if overlaps else 0
        total = len(self.offsets)
        ranges = []
        first = 0
        while total - first > size:
            fresh = total - first - overlap
            even = first + overlap + ceil(fresh / ceil(fresh / (size - overlap)))
            after = self._border(even, range(first + (even - first + 1) // 2, first + size + 1))
            ranges.append((first, after))
            first = self._border(after - overlap, range(after - 2 * overlap, after + 1))
            first = max(first, ranges[-1][0] + 1)
        ranges.append((first, total))
        return ranges[:windows] if isinstance(windows, int) else ranges

    def _border(self, wanted: int, allowed: range) -> int:
        """Return the nearest token that starts a word, or failing that a character."""
        nearest = sorted(allowed, key=lambda token: abs(token - wanted))
        whole = [t for t in nearest if t > 0 and self.offsets[t][0] >= self.offsets[t - 1][1]]
        return next(chain(filter(self._follows_space, whole), whole), wanted)

    def _follows_space(self, token: int) -> bool:
        """Say whether a space comes before a token. Some tokenizers count it as the token's own."""
        start = self.offsets[token][0]
        return any(map(str.isspace, self.text[max(0, start - 1) : start + 1]))


def room_for_page(tokens: int, query_tokens: int) -> int:
    """Return how many of a pair's tokens are the page's. A long query is cut to half of them."""
    return max(1, tokens - query_tokens, tokens // 2)


def run_by_page(
    run: Callable[[Sequence[Input]], Sequence[Output]], pages: Sequence[Sequence[Input]]
) -> list[list[Output]]:
    """Run every window of each page, in batches that have as many windows as there are pages."""
    batches = parallel.batches(chain.from_iterable(pages), max(1, len(pages)))
    outputs = chain.from_iterable(map(run, batches))
    return [list(islice(outputs, len(windows))) for windows in pages]


def joined(windows: Sequence[Embedding]) -> Embedding:
    """Return a page's vectors from those of its windows. MaxSim then takes the best of them."""
    if len(windows) == 1:
        return windows[0]
    positions = [window.positions for window in windows if window.positions is not None]
    vectors = np.concatenate([window.vectors for window in windows])
    return Embedding(vectors, np.concatenate(positions) if positions else None)
