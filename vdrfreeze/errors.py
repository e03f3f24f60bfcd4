"""The errors that users see, grouped by whose fault they are. Each group is one exit code."""

from collections.abc import Sequence
from typing import Self

MAX_EVIDENCE = 50


class VdrfreezeError(Exception):
    """Says what failed (`problem`), shows the `evidence`, and offers the next step (`advice`)."""

    exit_code = 3

    def __init__(self, problem: str, advice: str = "", evidence: Sequence[str] = ()) -> None:
        super().__init__(problem, advice, evidence)
        self.problem = problem
        self.advice = advice
        self.evidence = list(evidence)

    @classmethod
    def gather(cls, errors: Sequence[Self], what: str) -> Self:
        """Make one error of several, so that the user can fix them all at once."""
        if len(errors) == 1:
            return errors[0]
        advice = " ".join(dict.fromkeys(error.advice for error in errors))
        return cls(f"{len(errors):,} {what}", advice, [error.problem for error in errors])

    def lines(self) -> list[str]:
        """Return the message, with at most MAX_EVIDENCE lines of evidence."""
        shown = [f"  {item}" for item in self.evidence[:MAX_EVIDENCE]]
        if len(self.evidence) > MAX_EVIDENCE:
            shown.append(f"  and {len(self.evidence) - MAX_EVIDENCE:,} more")
        return [self.problem, *shown, *([self.advice] if self.advice else [])]

    def __str__(self) -> str:
        return "\n".join(self.lines())


class CheckFailed(VdrfreezeError):
    """Something does not match: a signature, a hash, a count or a metric."""

    exit_code = 1


class BadInput(VdrfreezeError):
    """An argument or a file cannot be used as it is."""

    exit_code = 2


class Unavailable(VdrfreezeError):
    """The work could not be done: a file, a device, the network or disk space is missing."""

    exit_code = 3


class RendererDrift(Unavailable):
    """A result's files are as pinned, but another version of the renderer gives other pixels."""
