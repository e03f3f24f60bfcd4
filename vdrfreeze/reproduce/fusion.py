"""The depths `scores` and `encoder` of a fusion, once its parents have passed them.

The `metrics` depth has already fused the parents' signed rankings again.
"""

from statistics import fmean

import msgspec

from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.verdict import EncoderSample, TaskSample
from vdrfreeze.metrics.fusion import Fusion
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound


def scores(context: ReproduceContext) -> str:
    """Say what the parents' checks have shown."""
    return "each parent's sizes and rankings follow from its stored vectors or text"


def encoder(context: ReproduceContext) -> str:
    """Fuse the parents' fresh rankings of the sampled queries, and bound the fused score."""
    samples = [parent.sample for parent in context.parents if parent.sample]
    context.sample = EncoderSample(
        size=context.options.sample,
        seed=context.seed,
        confidence=bound.CONFIDENCE,
        encoded=sum(sample.encoded for sample in samples),
        exact=sum(sample.exact for sample in samples),
        tasks=[_bound(context, one, samples) for one in context.checks],
    )
    worst = max(task.max_inflation for task in context.sample.tasks)
    escaped = f"the fusion's nDCG@10 could be inflated by at most {worst:.4f} in any one task"
    confidence = f"at {bound.CONFIDENCE:.0%} confidence"
    return f"each parent passed; {escaped}, {confidence}; seed {context.seed}"


def _bound(context: ReproduceContext, one: TaskCheck, samples: list[EncoderSample]) -> TaskSample:
    """Bound one fused score. A page that some parent did not encode again could change any rank."""
    task = one.task
    score = one.scores[0]
    signed = context.result.lines(score.digests.rankings, Ranking)
    fresh = _fuse_fresh_rankings(context, one)
    context.fresh_rankings[str(one)] = fresh
    ranked = {row: ranking.pages for row, ranking in fresh.items()}
    if_pages_true = bound.max_inflation(task, signed, ranked, 0, 1 - bound.CONFIDENCE)
    encoded_pages = min(
        theirs.pages[0]
        for sample in samples
        for theirs in sample.tasks
        if (theirs.task, theirs.protocol) == (one.signed.name, score.protocol)
    )
    is_whole_pool = encoded_pages == score.counts.pages
    return TaskSample(
        task=one.signed.name,
        index=score.index,
        protocol=score.protocol,
        queries=(len(fresh), len(signed)),
        pages=(encoded_pages, score.counts.pages),
        signed=fmean(bound.ndcg(task, row, signed[row].pages) for row in fresh),
        fresh=fmean(bound.ndcg(task, row, pages) for row, pages in ranked.items()),
        max_inflation=if_pages_true if is_whole_pool else score.metrics["ndcg@10"],
        max_inflation_if_pages_true=if_pages_true,
    )


def _fuse_fresh_rankings(context: ReproduceContext, one: TaskCheck) -> dict[int, Ranking]:
    """Return the fusion for each query that every parent ranked again, by its row."""
    fusion = msgspec.convert(context.manifest.system.settings, Fusion)
    by_parent = [parent.fresh_rankings[str(one)] for parent in context.parents]
    rows = [row for row in by_parent[0] if all(row in fresh for fresh in by_parent)]
    queries = [one.task.queries[row] for row in rows]
    fused = {
        query.id: fusion.scores([fresh[row] for fresh in by_parent])
        for row, query in zip(rows, queries, strict=True)
    }
    rankings = ranking_rules.rank_scores(one.task._replace(queries=queries), fused).main
    return dict(zip(rows, rankings, strict=True))
