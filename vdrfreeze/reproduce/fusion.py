"""The depths `scores` and `encoder` of a fusion, once its parents have passed them.

The `metrics` depth has already fused the parents' signed rankings again.
"""

import msgspec

from vdrfreeze.metrics.fusion import Fusion
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.pipeline.ranking_rules import Rankings
from vdrfreeze.reproduce import derived
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck


def scores(context: ReproduceContext) -> str:
    """Say what the parents' checks have shown."""
    return "each parent's sizes and rankings follow from its stored vectors or text"


def encoder(context: ReproduceContext) -> str:
    """Fuse the parents' fresh rankings, and measure the fusion again."""
    fresh = [_fuse_fresh_rankings(context, one) for one in context.checks]
    return f"each parent passed; {derived.conclude(context, fresh)}"


def _fuse_fresh_rankings(context: ReproduceContext, one: TaskCheck) -> Rankings:
    fusion = msgspec.convert(context.manifest.system.settings, Fusion)
    by_parent = [parent.fresh_rankings[str(one)] for parent in context.parents]
    by_query = zip(one.task.queries, *by_parent, strict=True)
    fused = {query.id: fusion.scores(rankings) for query, *rankings in by_query}
    return ranking_rules.rank_scores(one.task, fused)
