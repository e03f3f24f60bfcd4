"""Matches the columns that a reader wants to the names that a file gives them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from vdrfreeze.benchmarks.tables.sheet import Sheet
from vdrfreeze.errors import BadInput

Spellings = Mapping[str, Sequence[str]]  # our name for a column -> what files call it, best first


class OtherTable(BadInput):
    """A file does not have the columns that were asked for, so it may hold something else."""


class Columns(NamedTuple):
    """The columns to read from a table, each with the names that a file may give it."""

    required: Spellings
    optional: Spellings
    # Turns a JSON object that wraps no list into records, if it can.
    other_form: Callable[[Any], list[dict[str, Any]] | None] = lambda content: None
    # Reads text that has no header, given with its file's name, if it can.
    headerless: Callable[[str, str], Sheet | None] = lambda content, name: None

    # Takes this table out of a JSON object that holds several, if it is one.
    part_of: Callable[[Any], list[dict[str, Any]] | None] = lambda content: None

    def known(self, header: Sequence[str]) -> int:
        """Count the required columns that a header has."""
        return len(match_columns(header, self.required))


class Header(NamedTuple):
    """The columns that one file has."""

    found: dict[str, str]  # our name for each that was read -> the file's
    others: list[str]


def plain(header: str) -> str:
    """Reduce a column's name to lower-case letters and digits, so "Page No." equals "page_no"."""
    return re.sub(r"[\W_]+", "", header.casefold())


def match_columns(header: Sequence[str], spellings: Spellings) -> dict[str, str]:
    """Map our name for each column that the header has to the header's name for it."""
    present = {plain(name): name for name in header}
    found = {}
    for key, accepted in spellings.items():
        for spelling in accepted:
            if name := present.get(plain(spelling)):
                found[key] = name
                break
    return found


def require_columns(file: str, header: Sequence[str], columns: Columns) -> dict[str, str]:
    """Match the columns to a header, refusing a missing required one or a repeated one."""
    found = match_columns(header, {**columns.optional, **columns.required})
    if missing := [key for key in columns.required if key not in found]:
        raise OtherTable(
            f"{file} has no column for: {', '.join(missing)}",
            "Give each column one of the expected names, in a header row.",
            [f"expected {' or '.join(columns.required[key][:6])}" for key in missing]
            + [f"found {', '.join(name[:40] for name in header[:30])}"],
        )
    for name in found.values():
        if sum(plain(other) == plain(name) for other in header) > 1:
            raise BadInput(
                f"{file} has several columns named {name}", "Rename or remove all but one."
            )
    return found
