"""Matches paths against globs, and names the kinds of file that the layouts read."""

import re
from collections.abc import Sequence

from vdrfreeze.pages.images import SUFFIXES

# Globs of file extensions, in the syntax of `matching`.
TABLE = "{parquet,csv,tsv,json,jsonl,txt}{,.gz}"
WORKBOOK = "{xlsx,xlsm,ods}"  # tried after TABLE, since a CSV file beside one is its export
IMAGE = "{" + ",".join(suffix[1:] for suffix in SUFFIXES) + "}"
DOCUMENT = "{pdf,zip," + IMAGE[1:]
MAX_PATHS_SHOWN = 12


def matching(pattern: str, paths: Sequence[str]) -> list[str]:
    """Return the paths that match a glob in any letter case, in their given order.

    `*` and `?` stay within a folder, `**` does not, `{a,b}` is either, and `[0-9]` is a class.
    """
    translations = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(token: str) -> str:
        if token.startswith("{") and len(token) > 1:
            return f"(?:{'|'.join(map(to_regex, token[1:-1].split(',')))})"
        if token.startswith("[") and len(token) > 1:
            return token
        return translations.get(token, re.escape(token))

    def to_regex(text: str) -> str:
        tokens = re.findall(r"\{[^{}]*\}|\[(?:0-9|a-z|\w)+\]|\*\*/?|.", text, re.DOTALL)
        return "".join(map(translate, tokens))

    regex = re.compile(to_regex(pattern), re.IGNORECASE | re.DOTALL)
    return [path for path in paths if regex.fullmatch(path)]


def first_match(patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Return the paths that match the first pattern that matches any."""
    for pattern in patterns:
        if found := matching(pattern, paths):
            return found
    return []


def describe_found(paths: Sequence[str]) -> list[str]:
    """Return an error's evidence: one line that names the first few paths."""
    line = f"found {', '.join(paths[:MAX_PATHS_SHOWN]) or 'nothing'}"
    if len(paths) > MAX_PATHS_SHOWN:
        line += f" and {len(paths) - MAX_PATHS_SHOWN:,} more"
    return [line]
