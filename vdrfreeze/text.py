"""Keeping users' text as text."""

import re

UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA = re.compile(r"'*\s*[-=+@]")  # or what would become one, if it lost an apostrophe


def visible(words: str) -> str:
    """Spell out control characters, so that none acts on a terminal or turns text around."""
    return UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), words)


def cell(words: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and runs no formula."""
    return "'" * bool(FORMULA.match(words)) + visible(words)


def guarded(words: str) -> str:
    """Return a cell that runs no formula, and that `unguarded` reads back exactly."""
    return "'" * bool(FORMULA.match(words)) + words


def unguarded(words: str) -> str:
    """Take off the apostrophe that keeps a cell from being a formula."""
    return words.removeprefix("'") if FORMULA.match(words) else words
