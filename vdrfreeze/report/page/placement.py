"""Finds room for the names of a plot's points, so that none covers another or a point."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from vdrfreeze.text import visible

LINE_HEIGHT = 14
CHARACTER_WIDTH = 7.2  # at least the average of common fonts, since the reader's is not known
DOT_RADIUS = 6
NEAR = 12  # a name that is further from its point gets a line to it
GAPS = (9, 26)  # between a point and its name, sideways
MAX_LINES_AWAY = 6


class LabelBox(NamedTuple):
    """A rectangle, in coordinates that grow to the right and downwards."""

    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "LabelBox") -> bool:
        """Say whether the two share more than an edge."""
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def holds(self, other: "LabelBox") -> bool:
        """Say whether the other lies wholly within this one."""
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom

    def nearest(self, x: float, y: float) -> tuple[float, float]:
        """Return the point on the box's middle line that is nearest to this one."""
        return min(max(x, self.left), self.right), round((self.top + self.bottom) / 2, 1)


class Labels:
    """Places names one by one, each in the nearest free place."""

    def __init__(self, dots: Sequence[tuple[float, float]], area: LabelBox) -> None:
        self._area = area
        self._taken = [
            LabelBox(x - DOT_RADIUS, y - DOT_RADIUS, x + DOT_RADIUS, y + DOT_RADIUS)
            for x, y in dots
        ]

    def place(self, name: str, dot: tuple[float, float]) -> LabelBox | None:
        """Reserve a place for the name of this dot, or return None if there is no room nearby."""
        for box in _candidates(text_width(name), *dot):
            if self._area.holds(box) and not any(map(box.overlaps, self._taken)):
                self._taken.append(box)
                return box
        return None


def text_width(words: str) -> float:
    """Estimate how wide a text is drawn."""
    cells = sum(2 if east_asian_width(one) in "WF" else 1 for one in visible(words))
    return round(CHARACTER_WIDTH * cells, 1)


def shorten(words: str, width: float) -> str:
    """Cut the middle out of a text that is too wide. Names tend to differ at their ends."""
    if text_width(words) <= width:
        return words
    kept = max(2, int(len(words) * width / text_width(words)) - 1)
    return f"{words[: kept // 3]}\u2026{words[kept // 3 - kept :]}"


def _candidates(width: float, x: float, y: float) -> Iterator[LabelBox]:
    """Yield places to the right and to the left of a dot, from the nearest to the furthest."""
    steps = range(-2 * MAX_LINES_AWAY, 2 * MAX_LINES_AWAY + 1)
    for step in sorted(steps, key=abs):
        top = round(y + (step - 1) * LINE_HEIGHT / 2, 1)
        for gap in GAPS if abs(step) < 2 else GAPS[1:]:
            for left in (round(x + gap, 1), round(x - gap - width, 1)):
                yield LabelBox(left, top, round(left + width, 1), round(top + LINE_HEIGHT, 1))
