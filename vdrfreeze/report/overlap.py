"""Measures how much of the top 10 of `full` an index keeps. That needs no judgments.

The figure follows from signed rankings, so it is shown with a result and is not part of its id.
"""

from collections.abc import Iterable, Mapping
from statistics import fmean

from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.verifier.signed_result import SignedResult

CUTOFF = 10
TITLE = f"overlap@{CUTOFF}"
FULL = "full"

TopPages = Mapping[str, list[str]]  # by query id


class RankedPages(Record, frozen=True):
    """A line of a result's rankings, without the scores, which take long to parse."""

    pages: list[str]
    query: str


def top_pages(rankings: Iterable[Ranking | RankedPages]) -> TopPages:
    """Return each query's top 10."""
    return {ranking.query: ranking.pages[:CUTOFF] for ranking in rankings}


def between(own: TopPages, full: TopPages) -> float | None:
    """Return the share of a query's top pages under `full` that `own` has too, on average."""
    shares = [
        len(set(pages).intersection(own.get(query, ()))) / len(pages)
        for query, pages in full.items()
        if pages
    ]
    return fmean(shares) if shares else None


def of_score(
    signed: SignedResult, manifest: Manifest, task: TaskResult, score: Score
) -> float | None:
    """Return a score's overlap, or None if the result has no index `full` over the same vectors."""
    same_protocol = {one.index: one for one in task.results if one.protocol == score.protocol}
    if not manifest.system.traits.has_vectors or FULL not in same_protocol:
        return None
    digests = (score.digests.rankings, same_protocol[FULL].digests.rankings)
    if digests[0] == digests[1]:
        return 1.0
    return between(*(top_pages(signed.lines(digest, RankedPages)) for digest in digests))
