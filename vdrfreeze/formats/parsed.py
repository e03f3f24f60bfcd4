"""A page's ground truth, for scoring a parser."""

from vdrfreeze.formats.base import Record


class GoldBlock(Record, frozen=True):
    kind: str  # OmniDocBench's category
    content: str  # text, LaTeX or HTML
    orders: list[int]  # in reading order; several if the layout had cut it into parts
