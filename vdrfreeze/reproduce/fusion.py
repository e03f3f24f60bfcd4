"""The depths `scores` and `encoder` of a fusion, once its parents have passed them.

The `metrics` depth has already fused the parents' signed rankings again.
"""

import msgspec

from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.metrics.fusion import Fusion
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.reproduce import derived
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck


def scores(context: ReproduceContext) -> str:
    """Say what the parents' checks have shown."""
    return "each parent's sizes and rankings follow from its stored vectors or text"


def encoder(context: ReproduceContext) -> str:
    """Fuse the parents' fresh rankings of the sampled queries, and bound the fused score."""
    fresh = [_fuse_fresh_rankings(context, one) for one in context.checks]
    found = derived.bound_sample(context, fresh)
    worst = max(task.max_inflation for task in found.tasks)
    escaped = f"the fusion's nDCG@10 could be inflated by at most {worst:.4f} in any one task"
    confidence = f"at {found.confidence:.0%} confidence"
    return f"each parent passed; {escaped}, {confidence}; seed {context.seed}"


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
