"""What an encoder is given of a page, when it does not take pixels."""

from typing import NamedTuple


class Word(NamedTuple):
    """A word and its centre, from (0, 0) at the page's top left to (1, 1) at its bottom right."""

    text: str
    x: float
    y: float
