"""A page's text, and the file that holds the text of a pool.

The file is JSON Lines: a header, and then a line for each page, or for each of its chunks, in the
pool's order. Fields are declared in alphabetical order and numbers are integers, so the same text
has the same bytes.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from io import StringIO
from itertools import pairwise
from math import nan
from typing import Annotated

import msgspec
from msgspec.structs import replace

from vdrfreeze import digests
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.ranking import TextSource
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import known

HEADER = b'{"format":"vdrfreeze-text","version":1}\n'
HEADER_WITH_JOINS = b'{"format":"vdrfreeze-text","version":2}\n'  # some page has `joins`
HEADER_WITH_CHUNKS = b'{"format":"vdrfreeze-text","version":3}\n'  # it may have `more` or `span`
HEADERS = (HEADER, HEADER_WITH_JOINS, HEADER_WITH_CHUNKS)
GRID = 10_000  # a position is in these parts of the page's width or height


class PageText(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The text of one page, and where it came from.

    Text that has `positions` is words with one space between them, and each has an x and a y. At
    each offset in `joins` a word starts with no space: the rest of a broken one, or Chinese.
    """

    joins: list[int] | msgspec.UnsetType = msgspec.UNSET
    more: bool | msgspec.UnsetType = msgspec.UNSET  # a further chunk of the last line's page
    positions: list[Annotated[int, msgspec.Meta(ge=0, le=GRID)]] | None = None
    source: TextSource
    span: int | msgspec.UnsetType = msgspec.UNSET  # the pages that have this chunk, if several do
    text: str

    def __post_init__(self) -> None:
        joins = self.joins or []
        if not all(a < b for a, b in pairwise([0, *joins, len(self.text)])) and joins:
            raise ValueError("the joins must lie within the text, in order")
        words = self.text.count(" ") + 1 + len(joins)
        if self.positions is not None and len(self.positions) != 2 * words:
            raise ValueError("each word needs an x and a y")

    @classmethod
    def of_words(
        cls, source: TextSource, words: Iterable[Word], joined: Collection[int] = ()
    ) -> "PageText":
        """Return the text that these words make, or NO_TEXT if all are blank.

        No space comes before the words whose numbers are `joined`.
        """
        text = StringIO()
        joins = []
        positions: list[int] = []
        for number, word in enumerate(words):
            for place, part in enumerate(word.text.split()):
                if positions and place == 0 and number in joined:
                    joins.append(text.tell())
                elif positions:
                    text.write(" ")
                text.write(part)
                positions += [round(word.x * GRID), round(word.y * GRID)]
        if not positions:
            return NO_TEXT
        return cls(
            joins=joins or msgspec.UNSET, positions=positions, source=source, text=text.getvalue()
        )

    @property
    def searched(self) -> str:
        """The text, and then the parts of each word that was broken, since it may be a compound."""
        parts = []
        for join in self.joins or ():
            if not known.is_unspaced(self.text[join - 1]) and not known.is_unspaced(
                self.text[join]
            ):
                parts += [self.text[:join].rpartition(" ")[2], self.text[join:].partition(" ")[0]]
        return " ".join([self.text, *parts])

    @property
    def digest(self) -> str:
        """The SHA-256 of this page's line in the file."""
        return digests.of_bytes(self.line())

    def line(self) -> bytes:
        """Return this page's line in the file."""
        return msgspec.json.encode(self) + b"\n"

    def words(self) -> list[Word]:
        """Return the words, each with its centre. Without positions, x and y are NaN."""
        if self.positions is None:
            return [Word(text, nan, nan) for text in self.text.split()]
        texts = (self.text[a:b].strip(" ") for a, b in pairwise([*self._starts(), len(self.text)]))
        placed = zip(texts, self.positions[::2], self.positions[1::2], strict=True)
        return [Word(text, x / GRID, y / GRID) for text, x, y in placed]

    def chunks(self, size: int, overlap: int) -> list["PageText"]:
        """Cut the text into chunks of so many words. A character of Chinese or Thai is a word."""
        starts = self._starts() if self.positions is not None else list(_word_starts(self.text))
        if len(starts) <= size:
            return [self]
        ends = [*starts[1:], len(self.text)]
        chunks = []
        for first in range(0, len(starts) - overlap, size - overlap):
            after = min(first + size, len(starts))
            start, end = starts[first], ends[after - 1]
            joins = [join - start for join in self.joins or () if start < join < end]
            positions = self.positions and self.positions[2 * first : 2 * after]
            text = self.text[start:end].rstrip()
            chunks.append(
                replace(self, joins=joins or msgspec.UNSET, positions=positions, text=text)
            )
        return chunks

    def centres_at(self, offsets: Iterable[int]) -> list[tuple[float, float]]:
        """Return the centre of the word that each of these characters of the text belongs to."""
        starts = self._starts()
        centres = [(word.x, word.y) for word in self.words()]
        return [centres[max(0, bisect_right(starts, offset) - 1)] for offset in offsets]

    def _starts(self) -> list[int]:
        spaced = (space.end() for space in re.finditer(" ", self.text))
        return sorted([0, *spaced, *(self.joins or ())])


def _word_starts(text: str) -> Iterator[int]:
    for word in re.finditer(r"\S+", text):
        yield word.start()
        for place in () if word[0].isascii() else range(word.start() + 1, word.end()):
            is_border = known.is_unspaced(text[place]) or known.is_unspaced(text[place - 1])
            if is_border and text[place].isalnum():
                yield place


NO_TEXT = PageText(source="none", text="")
