"""Finds where to break a line for a terminal: between words, never in a path or a command."""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

Span = tuple[int, int]  # where some characters start and end
QUOTED_COMMAND = "`[^`]+`"


def lines(words: str, width: int, hang: int, whole: Sequence[Span]) -> Iterator[tuple[int, Span]]:
    """Yield the indent and the characters of each line. Later lines are indented by `hang`.

    Nothing within `whole` is broken. What is too long for a line is left for the terminal to
    fold, which keeps it in one piece when it is copied.
    """
    indent = start = end = 0
    for first, last in _unbreakable(words, whole):
        has_words = end > start + hang - indent  # more than a label
        size = cell_len(words[first:last])
        overflows = indent + cell_len(words[start:last]) > width
        if overflows and words[start:end].strip() and (has_words or size <= width):
            yield indent, (start, end)
            indent = min(hang, width - size) if size <= width else hang
            start = first
        end = last
    yield indent, (start, end)


def _unbreakable(words: str, whole: Sequence[Span]) -> Iterator[Span]:
    """Yield each word. A command in backticks is one word, and so is a path that the user typed."""
    typed = [re.escape(arg) for arg in sys.argv[1:] if " " in arg and _is_path(arg)]
    kept = re.finditer("|".join([QUOTED_COMMAND, *typed]), words)
    glued = words
    for first, last in (*whole, *(match.span() for match in kept)):
        glued = glued[:first] + "_" * (last - first) + glued[last:]
    return (match.span() for match in re.finditer("[^ ]+", glued))


def _is_path(argument: str) -> bool:
    return os.sep in argument or os.path.exists(argument)  # noqa: PTH110 - it may be too long
