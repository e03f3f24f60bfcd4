"""The deeper levels of a derived result, which is verified no deeper than its parents are."""

from collections.abc import Mapping, Sequence

import msgspec

from vdrfreeze.errors import BadInput, CheckFailed, RendererDrift, VdrfreezeError
from vdrfreeze.metrics.fusion import Fusion
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound
from vdrfreeze.retrieval import ranking_rules
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.verifier import parents
from vdrfreeze.verifier.levels import DeepCheck
from vdrfreeze.verifier.policy.found import Sizes

Parent = tuple[str, Mapping[str, DeepCheck]]  # its name, and its checks by depth


def after_parents(
    context: ReproduceContext, depth: str, named: Sequence[Parent], own: DeepCheck
) -> str:
    """Run one level for each parent, and then for the derived result itself.

    Every parent is checked, so that one which cannot be does not hide another that fails.
    """
    for one in context.checks if depth == "encoder" else ():
        context.note_every_page(one, context.manifest.system.description)
    errors = []
    for name, checks in named:
        try:
            checks[depth]()
        except VdrfreezeError as error:
            problem = f"parent {name}: {error.problem}"
            errors.append(type(error)(problem, error.advice, error.evidence))
    # `inputs` needs nothing from the parents, and deeper levels go on after drift and rely on it.
    detail = own() if depth == "inputs" or not errors else ""
    if errors:
        raise max(errors, key=_severity)
    return detail


def conclude(
    context: ReproduceContext, fresh: Sequence[Rankings], encoded: int = 0, exact: int = 0
) -> str:
    """Note what the depth `encoder` found of a derived result, and say it.

    `fresh` has the rankings that were derived anew for each of the context's checks. `encoded` and
    `exact` count what a model of the result's own did again, beside its parents'.
    """
    samples = [parent.sample for parent in context.parents if parent.sample]
    tasks = [
        bound.record(context, one, one.scores[0], rankings, _excess(context, one))
        for one, rankings in zip(context.checks, fresh, strict=True)
    ]
    encoded += sum(sample.encoded for sample in samples)
    exact += sum(sample.exact for sample in samples)
    return bound.conclude(context, tasks, encoded, exact)


def _excess(context: ReproduceContext, one: TaskCheck) -> Sizes:
    """Return the bytes that the parents' indexes were found to have beyond those signed."""
    total = 0
    for parent in context.parents:
        task, score = parents.source(parent.manifest, one.signed.name, one.task.protocol.name)
        excess = parent.found[task.name, score.index, score.protocol].excess
        total += excess.indexed + (excess.full if "rescore=" in score.index else 0)
    return Sizes(total)


def _severity(error: VdrfreezeError) -> int:
    """Rank a failure above what could not be checked, and that above the renderer's drift."""
    if isinstance(error, CheckFailed | BadInput):
        return 2
    return 0 if isinstance(error, RendererDrift) else 1


def fusion_scores(context: ReproduceContext) -> str:
    """Say what the parents' checks have shown."""
    return "each parent's sizes and rankings follow from its stored vectors or text"


def fusion_encoder(context: ReproduceContext) -> str:
    """Fuse the parents' fresh rankings, and measure the fusion again."""
    fresh = [_fuse_fresh_rankings(context, one) for one in context.checks]
    return f"each parent passed; {conclude(context, fresh)}"


def _fuse_fresh_rankings(context: ReproduceContext, one: TaskCheck) -> Rankings:
    fusion = msgspec.convert(context.manifest.system.settings, Fusion)
    by_parent = [parent.fresh_rankings[str(one)] for parent in context.parents]
    by_query = zip(one.task.queries, *by_parent, strict=True)
    fused = {query.id: fusion.scores(rankings) for query, *rankings in by_query}
    return ranking_rules.rank_scores(one.task, fused)
