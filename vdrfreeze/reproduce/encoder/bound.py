"""Bounds how far a signed nDCG@10 can exceed the true one, given a sample that passed.

It assumes nothing about the signer or the model, and takes the worst case at each step:

- The random pages limit how many of the other pages can be false. Each of those may really outrank
  every page, for every query. The rest may score higher by the largest difference that was seen.
- A sampled query is ranked again under that worst case.
- The sampled queries limit how many of the others can be inflated. Those may be the ones with the
  highest scores, and really score 0.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from math import exp, fsum, inf

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.metrics import query
from vdrfreeze.reproduce.encoder.effect import log_choose
from vdrfreeze.reproduce.encoder.sample import CUTOFF

CONFIDENCE = 0.95
UNKNOWN = None  # stands in a ranking for a page that was not encoded again
Pages = Sequence[str | None]


def ndcg(task: ProtocolTask, row: int, pages: Pages, hidden: int = 0) -> float:
    """Return the nDCG@10 of one query's ranking, with `hidden` irrelevant pages put before it."""
    top = [*[UNKNOWN] * min(hidden, CUTOFF), *pages[:CUTOFF]][:CUTOFF]
    return query.measure(top, task.queries[row].grades, task.protocol)[f"ndcg@{CUTOFF}"]


def worst_ranking(fresh: Ranking, encoded: Collection[str], slack: float | None) -> Pages:
    """Rank again, with each page that was not `encoded` as irrelevant and `slack` higher.

    None means that every page was encoded.
    """
    if slack is None:
        return fresh.pages
    scored: list[tuple[float, str | None]] = []
    for page, score in zip(fresh.pages, fresh.scores, strict=True):
        value = -inf if score is None else score
        if page in encoded:
            scored.append((value, page))
        else:
            scored.append((value + slack if slack < inf else inf, UNKNOWN))
    if len(scored) == TOP and (last := fresh.scores[-1]) is not None:
        scored += [(last + slack, UNKNOWN)] * CUTOFF  # the pages that just missed the ranking
    return [page for _, page in sorted(scored, key=lambda entry: -entry[0])]


def max_inflation(
    task: ProtocolTask,
    signed: Sequence[Ranking],
    worst: Mapping[int, Pages],
    hidden: int,
    risk: float,
) -> float:
    """Return the bound. `worst` has the sampled queries by row, and `hidden` pages may be false."""
    rows = range(len(signed))
    as_signed = [ndcg(task, row, signed[row].pages) for row in rows]
    if_honest = (
        [ndcg(task, row, signed[row].pages, hidden) for row in rows] if hidden else as_signed
    )
    sampled = {row: ndcg(task, row, pages, hidden) for row, pages in worst.items()}
    inflated = sum(value < if_honest[row] for row, value in sampled.items())
    unseen = max_unseen(inflated, len(sampled), len(signed), risk)
    others = sorted((if_honest[row] for row in rows if row not in sampled), reverse=True)
    lowest_total = fsum([*sampled.values(), *others[unseen:]])
    return max(0.0, fsum(as_signed) - lowest_total) / len(signed)


def max_unseen(seen: int, sample: int, total: int, risk: float) -> int:
    """Return how many false items can lie outside a random sample that held `seen` of them.

    With any more, a sample would hold so few with a probability of at most `risk`.
    """

    def is_ruled_out(unseen: int) -> bool:
        false = seen + unseen
        counts = range(max(0, sample - (total - false)), seen + 1)
        ways = (log_choose(false, k) + log_choose(total - false, sample - k) for k in counts)
        return fsum(exp(way - log_choose(total, sample)) for way in ways) <= risk

    return bisect_left(range(total - sample + 1), True, key=is_ruled_out) - 1
