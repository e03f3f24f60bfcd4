"""Chooses the queries and pages to encode again: where a lie would pay, and at random."""

from collections.abc import Iterable, Sequence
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


class Sample(NamedTuple):
    """What to encode again for one task."""

    contests: dict[int, Contest]  # by the query's row
    random_pages: list[str]  # chosen from the pages that are in no contest
    unsampled_pages: int
    pages: set[str]  # all that are chosen


def choose(task: ProtocolTask, by_index: Sequence[list[Ranking]], size: int, seed: int) -> Sample:
    """Choose `size` queries with their contests, and `size` more pages, or the few that are left.

    `by_index` has the signed rankings of each index. The order comes from hashes of the seed and
    the ids, so a task's protocols and variants mostly share one sample.
    """
    row_of = {query.id: row for row, query in enumerate(task.queries)}
    rows = sorted(row_of[query_id] for query_id in _shuffled(row_of, seed)[:size])
    contests = {
        row: _contest(task.queries[row], [rankings[row] for rankings in by_index]) for row in rows
    }
    contested = {page for one in contests.values() for page in (*one.relevant, *one.rivals)}
    others = _shuffled({page.id for page in task.pages} - contested, seed)
    if len(others[size:]) <= (len(contested) + size) // 2:
        size = len(others)  # for half as much work again, no page is left to doubt
    return Sample(contests, others[:size], len(others[size:]), contested.union(others[:size]))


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


def _shuffled(ids: Iterable[str], seed: int) -> list[str]:
    return sorted(ids, key=lambda name: digests.of_bytes(ascii((seed, name)).encode()))
