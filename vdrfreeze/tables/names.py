"""Matching a name as someone typed it to the name that a file, page or query really has."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from vdrfreeze.errors import BadInput

Simplify = Callable[[str], str]


def _folded(name: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", name).split())
    return spaced.casefold().replace("\\", "/").removeprefix("./")


def _below_documents(name: str) -> str:
    return _folded(name).rpartition("documents/")[2]


def _file_name(name: str) -> str:
    return _folded(name).rpartition("/")[2]


def _stem(name: str) -> str:
    return re.sub(r"\.(pdf|png|jpe?g|webp|tiff?|bmp|gif|avif)$", "", _file_name(name))


def _as_number(name: str) -> str:
    """A spreadsheet drops the zeros of 007, and a data frame writes 7 as 7.0."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", _folded(name))


FILE_NAMES: tuple[Simplify, ...] = (_folded, _below_documents, _file_name)
IDS: tuple[Simplify, ...] = (_folded, _as_number)


class Names:
    """Tries the exact name, then each looser form. Two equally good matches are an error."""

    def __init__(self, names: Iterable[str], forms: Sequence[Simplify]) -> None:
        self._names = set(names)
        self._forms = forms

    def find(self, typed: str, place: str) -> str | None:
        if typed in self._names:
            return typed
        attempts = [(table, form(typed)) for form, table in self._tables[:-1]]
        if self._forms:  # a name without its ending, but never with another ending
            attempts.append((self._tables[-1][1], _file_name(typed)))
        for table, key in attempts:
            if len(matches := table.get(key, [])) > 1:
                problem = f"{place}: {typed} could mean any of several"
                raise BadInput(problem, "Write the name in full.", sorted(matches))
            if matches:
                return matches[0]
        return None

    @cached_property
    def _tables(self) -> list[tuple[Simplify, dict[str, list[str]]]]:
        tables = []
        for form in (*self._forms, _stem):
            table = defaultdict(list)
            for name in self._names:
                table[form(name)].append(name)
            tables.append((form, dict(table)))
        return tables
