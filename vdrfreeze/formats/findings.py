"""Findings: counted facts about the data that a reader of its scores should know."""

from msgspec.structs import replace

from vdrfreeze import private
from vdrfreeze.formats.base import Count, Record

MAX_EXAMPLES = 20


class Finding(Record, frozen=True):
    """One kind of oddity, such as repeated queries. The examples are ids, never content."""

    kind: str
    count: Count
    message: str
    examples: list[str] = []

    def public(self) -> "Finding":
        """Return the finding as it may be signed. A table may cite a file by its full path."""
        return replace(self, examples=list(map(private.scrub, self.examples)))


class Findings:
    """Collects cases one by one, and gives one finding for each kind that had any."""

    def __init__(self, messages: dict[str, str]) -> None:
        self._messages = messages
        self._cases: dict[str, list[str]] = {kind: [] for kind in messages}

    def add(self, kind: str, *examples: str) -> None:
        """Count one case of this kind for each example."""
        self._cases[kind].extend(examples)

    def summarise(self) -> list[Finding]:
        """Return the findings, in the order in which their messages were given."""
        return [
            Finding(kind, len(cases), self._messages[kind], cases[:MAX_EXAMPLES])
            for kind, cases in self._cases.items()
            if cases
        ]
