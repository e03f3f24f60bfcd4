"""A page's ground truth, for scoring a parser."""

from vdrfreeze.formats.base import Record


class GoldBlock(Record, frozen=True):
    kind: str  # OmniDocBench's category
    content: str  # text, LaTeX or HTML
    order: int | None  # in reading
