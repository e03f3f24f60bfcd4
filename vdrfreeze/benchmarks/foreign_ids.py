"""Decides how a result names an id that an imported file has, and the benchmark lacks.

Such an "id" may be anything: a broken import is often keyed by a question's text, a chunk's text
or a full path. So it is signed as it is only if it plainly is an id, and otherwise by its hash.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property

from vdrfreeze import digests, private
from vdrfreeze.formats.task import Task

DIGITS = re.compile(r"\d+")
SPACE = re.compile(r"\s")
PLAIN_ID = re.compile(r"[a-z0-9_.-]{1,8}|[^/\\]{1,100}\.(?i:pdf|png|jpe?g|tiff?)(#page=\d+)?")


def judged_name(given: str) -> str:
    """Name a page that the benchmark's own judgments have and its pool lacks.

    That is seldom anything but an id, so only a sentence or a full path is hashed.
    """
    is_private = SPACE.search(given) or private.scrub(given) != given
    return _hashed(given) if is_private and not PLAIN_ID.fullmatch(given) else given


class ForeignIds:
    """Names foreign ids, beside a benchmark's own ids and the texts of its queries."""

    def __init__(self, own: Iterable[str], texts: Iterable[str] = ()) -> None:
        self._own = set(own)
        self._texts = set(texts)

    @classmethod
    def of(cls, task: Task) -> "ForeignIds":
        """Take a task's queries, its pool, and any other pages that it has judgments of."""
        queries = [*task.queries, *task.unjudged_queries]
        own = [page.id for page in task.pages]
        own += [name for query in queries for name in (query.id, *query.grades)]
        return cls(own, (query.text for query in queries))

    def name(self, given: str) -> str:
        """Keep an id that is known, differs from one only in digits, is short, or is a file's."""
        if given in self._own:
            return given
        if (judged := judged_name(given)) in self._own:
            return judged
        is_plain = PLAIN_ID.fullmatch(given) or DIGITS.sub("0", given) in self._shapes
        if is_plain and given not in self._texts:
            return given
        return _hashed(given)

    def name_in_order(self, given: str) -> str:
        """Return a name that sorts among the known ids as `given` does, since ids break ties."""
        name = self.name(given)
        if name == given or name in self._own:
            return name
        place = bisect_left(self._in_order, given)
        return f"{self._in_order[place - 1] if place else ''}!{name}"

    @cached_property
    def _shapes(self) -> set[str]:
        return {DIGITS.sub("0", name) for name in self._own}

    @cached_property
    def _in_order(self) -> list[str]:
        return sorted(self._own)


def _hashed(given: str) -> str:
    return f"unknown-{digests.of_bytes(ascii(given).encode())[:12]}"
