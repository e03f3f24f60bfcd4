"""Compares the findings that were signed with those that the work gives when it is redone."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from vdrfreeze.formats.findings import Finding
from vdrfreeze.workspace.sources import listing


def mismatches(
    signed: Iterable[Finding], found: Iterable[Finding], ignored: Collection[str] = ()
) -> Iterator[str]:
    """Yield each kind of finding, apart from the `ignored`, whose count is not as signed.

    The files that lay beside the pinned ones are known only to the signer.
    """
    theirs, ours = _counts(signed), _counts(found)
    for kind in dict.fromkeys([*theirs, *ours]):
        if theirs[kind] != ours[kind] and kind not in (*ignored, *listing.FINDINGS):
            yield f"the finding {kind} is signed with {theirs[kind]:,}, and has {ours[kind]:,}"


def _counts(findings: Iterable[Finding]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for finding in findings:
        counts[finding.kind] += finding.count
    return counts
