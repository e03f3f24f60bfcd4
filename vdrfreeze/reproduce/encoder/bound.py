"""Works out what a sample proves: "the model scores at least X, with at most h pages taken out".

No cheap sample can prove more, since one page that was not encoded may outrank all others. The
statement assumes nothing about the signer or the model:

- Call a page false if its true vectors lie further from the signed ones than those of any page
  that was drawn. If more than h pages were false, the draw would most likely have held one.
- With the false pages taken out, each page that was not encoded scores at most a known `slack`
  higher than it was signed to. It is ranked so, and is counted as not relevant.
"""

from bisect import bisect_left
from collections.abc import Collection
from math import exp, inf

from vdrfreeze.formats.manifest import Metrics, Score
from vdrfreeze.formats.ranking import TOP, Ranking
from vdrfreeze.formats.verdict import EncoderSample, TaskSample
from vdrfreeze.metrics import means, query
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder.effect import log_choose
from vdrfreeze.reproduce.encoder.sample import CUTOFF, PageSample
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.verifier.policy.found import Proved, Sizes

CONFIDENCE = 0.95
METRIC = f"ndcg@{CUTOFF}"
UNKNOWN = ""  # stands in a ranking for a page that was not encoded again; no id is empty


def pages_taken_out(sample: PageSample) -> int:
    """Return h: the most false pages that a draw misses with a probability above 1 - CONFIDENCE.

    For n drawn of N it is about 3N/n.
    """
    drawn = len(sample.random_pages)
    total = drawn + sample.unsampled_pages

    def is_ruled_out(false: int) -> bool:
        missed = exp(log_choose(total - false, drawn) - log_choose(total, drawn))
        return missed <= 1 - CONFIDENCE

    return bisect_left(range(sample.unsampled_pages + 1), True, key=is_ruled_out) - 1


def worst_ranking(fresh: Ranking, encoded: Collection[str], slack: float) -> Ranking:
    """Rank again, with each page that was not `encoded` as irrelevant and `slack` higher."""
    scored = []
    for page, score in zip(fresh.pages, fresh.scores, strict=True):
        value = -inf if score is None else score
        if page in encoded:
            scored.append((value, page))
        else:
            scored.append((value + slack if slack < inf else inf, UNKNOWN))
    if len(scored) == TOP:  # the pages that just missed the ranking
        last = fresh.scores[-1]
        scored += [(inf if slack == inf else -inf if last is None else last + slack, UNKNOWN)] * TOP
    best = sorted(scored, key=lambda entry: -entry[0])[:TOP]
    return Ranking([page for _, page in best], fresh.query, [value for value, _ in best])


def by_query(context: ReproduceContext, one: TaskCheck, rankings: Rankings) -> list[Metrics]:
    """Measure each query's ranking."""
    metrics = (*query.SIGNED, *context.options.metrics)
    return means.by_query(one.task.judgments(), *rankings, one.task.protocol, metrics)


def gains(context: ReproduceContext, one: TaskCheck, score: Score, fresh: Rankings) -> list[float]:
    """Return how much higher each query's nDCG@10 is as signed than from the `fresh` rankings."""
    both = zip(
        by_query(context, one, context.signed_rankings(score)),
        by_query(context, one, fresh),
        strict=True,
    )
    return [signed[METRIC] - anew[METRIC] for signed, anew in both]


def record(
    context: ReproduceContext,
    one: TaskCheck,
    score: Score,
    fresh: Rankings,
    excess: Sizes,
    part: tuple[PageSample, Rankings] | None = None,
) -> TaskSample:
    """Note in the context what was found of a score, and return it for the verdict.

    `part` has the sample and the worst rankings, if some pages were not encoded.
    """
    anew = by_query(context, one, fresh)
    proved = by_query(context, one, part[1]) if part else anew
    context.found[one.signed.name, score.index, score.protocol] = Proved(proved, excess)
    # A derived result takes the first task's first index, however this task's are ordered.
    if score.index == context.manifest.tasks[0].results[0].index:
        context.fresh_rankings[str(one)] = fresh.main
    pages = score.counts.pages
    at_least = means.mean(proved)[METRIC]
    return TaskSample(
        task=one.signed.name,
        index=score.index,
        protocol=score.protocol,
        queries=(len(anew), len(anew)),
        pages=(len(part[0].pages) if part else pages, pages),
        signed=score.metrics[METRIC],
        fresh=means.mean(anew)[METRIC],
        at_least=at_least,
        pages_taken_out=pages_taken_out(part[0]) if part else 0,
        max_inflation=max(0.0, score.metrics[METRIC] - at_least),
    )


def conclude(context: ReproduceContext, tasks: list[TaskSample], encoded: int, exact: int) -> str:
    """Note in the context that the depth `encoder` passed, and say what it proved."""
    size = context.options.sample_size if any(task.is_partial for task in tasks) else "all"
    context.sample = EncoderSample(size, context.seed, CONFIDENCE, encoded, exact, tasks)
    return context.sample.statement
