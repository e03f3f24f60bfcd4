"""Keeps account of what a result lacks, because an earlier revision of the rules made it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import revisions
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.revisions import Correction

FIRST_PARSER = (
    "The first release made this result, and its parser of tables is gone. If the tables have odd "
    "cells, verify it with that release."
)


class Lacking:
    """The corrections and the findings that one result's revision did not have, and would need."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self._corrections: dict[str, None] = {}  # in order, and each once
        self._findings: dict[str, None] = {}

    @property
    def corrections(self) -> list[str]:
        """A line for each correction that would change the result."""
        return list(self._corrections)

    @property
    def warnings(self) -> list[str]:
        """Those lines, and one for each finding that the result lacks."""
        return [*self._corrections, *self._findings]

    @property
    def advice(self) -> str:
        """What to add to a failure to read a task as it was signed."""
        return FIRST_PARSER if self.revision == 1 else ""

    def note_corrections(self, task: str, concerned: Iterable[str]) -> None:
        """Note those of the corrections that concern a task's files which the result lacks."""
        names = set(concerned)
        lacked: dict[Correction, str] = revisions.lacked_by(self.revision)
        for name, words in lacked.items():
            if name in names:
                line = f"{task} was made before a correction: vdrfreeze now {words}"
                self._corrections[f"{line}; evaluate it again"] = None

    def known(
        self, task: str, signed: Iterable[Finding], found: Iterable[Finding]
    ) -> list[Finding]:
        """Return those of the findings `found` that the result must have, and note the others."""
        excused = revisions.findings_after(self.revision) - {finding.kind for finding in signed}
        known = []
        for finding in found:
            if finding.kind in excused:
                self.note(
                    f"{task}: the result lacks a finding that its release did not make", finding
                )
            else:
                known.append(finding)
        return known

    def note(self, why: str, finding: Finding) -> None:
        """Add a warning about a finding that the result lacks."""
        example = "".join(f", such as {example}" for example in finding.examples[:1])
        self._findings[f"{why}: {finding.message}: {finding.count:,}{example}"] = None

    @contextmanager
    def rereading(self) -> Iterator[None]:
        """Turn our refusal of files, which the first release may have read, into Unavailable."""
        try:
            yield
        except BadInput as error:
            if not self.advice:
                raise
            problem = "the files are as pinned, but vdrfreeze now refuses one of them"
            raise Unavailable(problem, self.advice, [error.problem, *error.evidence]) from error
