"""Matches a name as someone typed it to the name that a file, page or query really has."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from vdrfreeze.errors import BadInput

Normaliser = Callable[[str], str]


def folded(name: str) -> str:
    """Remove differences of case, spacing, Unicode form and path separator from a name."""
    spaced = " ".join(unicodedata.normalize("NFKC", name).split())
    return spaced.casefold().replace("\\", "/").removeprefix("./")


def _below_documents(name: str) -> str:
    """Return the part of a folded path after its last "documents/", or all of it."""
    return folded(name).rpartition("documents/")[2]


def _file_name(name: str) -> str:
    return folded(name).rpartition("/")[2]


def stem(name: str) -> str:
    """Return a file's folded name without its folders and its PDF or image extension."""
    return re.sub(r"\.(pdf|png|jpe?g|webp|tiff?|bmp|gif|avif)$", "", _file_name(name))


def _as_number(name: str) -> str:
    """Reduce 007 and 7.0 to 7, since spreadsheets drop zeros and data frames add ".0"."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", folded(name))


# The looser forms in which to compare each kind of name, strictest first.
FILE_NAMES: tuple[Normaliser, ...] = (folded, _below_documents, _file_name)
IDS: tuple[Normaliser, ...] = (folded, _as_number)


class Names:
    """Finds which of a set of real names a typed name means.

    It tries the exact name, then each of `forms` in turn, and last the real names without their
    extensions. With no `forms`, only the exact name matches.
    """

    def __init__(self, names: Iterable[str], forms: Sequence[Normaliser]) -> None:
        self._names = set(names)
        self._forms = forms

    def find(self, typed: str, origin: str) -> str | None:
        """Return the real name that `typed` means, or None if there is none.

        Raises BadInput if several match equally well. `origin` says where the name was typed.
        """
        if typed in self._names:
            return typed
        if not self._forms:
            return None
        attempts = [(form, form(typed)) for form in self._forms]
        # The typed name keeps its extension here, so "a" finds a.pdf and "a.png" does not.
        attempts.append((stem, _file_name(typed)))
        for form, key in attempts:
            matches = self._indexes[form].get(key, [])
            if len(matches) > 1:
                problem = f"{origin}: {typed} could mean any of several names"
                raise BadInput(problem, "Write the name in full.", sorted(matches))
            if matches:
                return matches[0]
        return None

    @cached_property
    def _indexes(self) -> dict[Normaliser, dict[str, list[str]]]:
        """Group the real names, for each form, by what they reduce to."""
        indexes = {}
        for form in (*self._forms, stem):
            index = defaultdict(list)
            for name in self._names:
                index[form(name)].append(name)
            indexes[form] = dict(index)
        return indexes
