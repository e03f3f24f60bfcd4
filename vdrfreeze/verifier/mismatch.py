"""Words the differences between what was signed and what was recomputed."""

from collections.abc import Iterable, Iterator

from vdrfreeze import differences
from vdrfreeze.errors import CheckFailed


def compare(name: str, signed: object, recomputed: object) -> Iterator[str]:
    """Yield a line for each innermost value that differs. Equal means equal to the bit."""
    for path, theirs, ours in differences.between(signed, recomputed):
        yield f"{' '.join(map(str, (name, *path)))} is signed as {theirs}, and works out as {ours}"


def require_none(problem: str, mismatches: Iterable[str], advice: str = "") -> None:
    """Raise CheckFailed, with all of the mismatches as evidence, if there is any."""
    if evidence := list(mismatches):
        raise CheckFailed(problem, advice, evidence)
