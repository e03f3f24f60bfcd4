"""Keeping users' text as text."""

import re

UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(words: str) -> str:
    """Spell out control characters, so that none acts on a terminal or turns text around."""
    return UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), words)


def cell(words: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and runs no formula."""
    return "'" * words.lstrip().startswith(("=", "+", "-", "@")) + visible(words)
