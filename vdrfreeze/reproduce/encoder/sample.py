"""Chooses the pages to encode again. Every query is, since queries are short.

Three lies raise a one-stage score. False queries and promoted relevant pages are ruled out by
encoding all of them. A hidden rival can be any page, so the other pages are drawn at random.
"""

from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze import digests
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.task import Query

CUTOFF = 10  # of the nDCG that the sample is about
RIVALS_ABOVE = 2
RIVALS_BELOW = 3  # a rival that was pushed down lies just below


class Contest(NamedTuple):
    """The ids of the pages that decide one query's score."""

    relevant: list[str]
    rivals: list[str]


class PageSample(NamedTuple):
    """The ids of one task's pages to encode again."""

    pages: set[str]  # all that are chosen
    random_pages: list[str]  # those of them that were drawn from the others
    unsampled_pages: int


def choose(
    task: ProtocolTask, by_index: Sequence[list[Ranking]], size: int, seed: int, cutoff: int
) -> PageSample:
    """Choose the relevant pages that some index ranks within `cutoff`, and `size` other pages.

    `by_index` has the signed rankings of each index. The draw comes from hashes of the seed, the
    task's name and the ids, so each task has its own, which its protocols and variants share.
    """
    relevant = {
        page
        for rankings in by_index
        for query, ranking in zip(task.queries, rankings, strict=True)
        for page in ranking.pages[:cutoff]
        if query.grades.get(page, 0) > 0
    }
    others = sorted(
        {page.id for page in task.pages} - relevant,
        key=lambda page: digests.of_bytes(ascii((seed, task.base.spec.name, page)).encode()),
    )
    return PageSample(relevant.union(others[:size]), others[:size], len(others[size:]))


def contests(task: ProtocolTask, by_index: Sequence[list[Ranking]]) -> list[Contest]:
    """Return each query's contest, given the signed rankings of each index."""
    by_query = zip(task.queries, *by_index, strict=True)
    return [_contest(query, rankings) for query, *rankings in by_query]


def _contest(query: Query, rankings: Sequence[Ranking]) -> Contest:
    """Return the relevant pages that score under any index, and their neighbours in the first.

    If none is in the top 10, the best-ranked one stands for them.
    """

    def is_relevant(page: str) -> bool:
        return query.grades.get(page, 0) > 0

    ranked = rankings[0].pages
    scoring = [page for one in rankings for page in one.pages[:CUTOFF] if is_relevant(page)]
    relevant = list(dict.fromkeys([*list(filter(is_relevant, ranked))[:1], *scoring]))
    rivals: list[str] = []
    for page in (page for page in relevant if page in ranked):
        rank = ranked.index(page)
        above = [other for other in ranked[:rank] if not is_relevant(other)]
        below = [other for other in ranked[rank:] if not is_relevant(other)]
        rivals += below[:1] if rivals else above[-RIVALS_ABOVE:] + below[:RIVALS_BELOW]
    return Contest(relevant, list(dict.fromkeys(rivals)))
