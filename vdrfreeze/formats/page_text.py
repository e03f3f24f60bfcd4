"""A page's text, and the file that holds the text of a pool.

The file is JSON Lines: a header, and then a line for each page in the pool's order. Fields are
declared in alphabetical order and numbers are integers, so the same text has the same bytes.
"""

from collections.abc import Iterable
from math import nan
from typing import Annotated

import msgspec

from vdrfreeze import digests
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.ranking import TextSource
from vdrfreeze.formats.task import Word

HEADER = b'{"format":"vdrfreeze-text","version":1}\n'
GRID = 10_000  # a position is in these parts of the page's width or height


class PageText(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The text of one page, and where it came from.

    Text that has `positions` is words with one space between them, and each has an x and a y.
    """

    positions: list[Annotated[int, msgspec.Meta(ge=0, le=GRID)]] | None = None
    source: TextSource
    text: str

    def __post_init__(self) -> None:
        if self.positions is not None and len(self.positions) != 2 * (self.text.count(" ") + 1):
            raise ValueError("each word needs an x and a y")

    @classmethod
    def of_words(cls, source: TextSource, words: Iterable[Word]) -> "PageText":
        """Return the text that these words make, or NO_TEXT if all are blank."""
        parts = [(part, word) for word in words for part in word.text.split()]
        if not parts:
            return NO_TEXT
        positions = [round(value * GRID) for _, word in parts for value in (word.x, word.y)]
        return cls(positions=positions, source=source, text=" ".join(part for part, _ in parts))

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
        placed = zip(self.text.split(" "), self.positions[::2], self.positions[1::2], strict=True)
        return [Word(text, x / GRID, y / GRID) for text, x, y in placed]


NO_TEXT = PageText(source="none", text="")
