"""The deeper levels of a derived result, which is verified no deeper than its parents are."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from vdrfreeze.errors import BadInput, CheckFailed, RendererDrift, VdrfreezeError
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.verdict import EncoderSample, TaskSample
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound
from vdrfreeze.verifier.levels import DeepCheck

Parent = tuple[str, Mapping[str, DeepCheck]]  # its name, and its checks by depth


def after_parents(depth: str, parents: Sequence[Parent], own: DeepCheck) -> str:
    """Run one level for each parent, and then for the derived result itself.

    Every parent is checked, so that one which cannot be does not hide another that fails.
    """
    errors = []
    for name, checks in parents:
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


def bound_sample(
    context: ReproduceContext,
    fresh: Sequence[dict[int, Ranking]],
    encoded: int = 0,
    exact: int = 0,
) -> EncoderSample:
    """Bound a derived result's scores, and note in the context what the depth `encoder` showed.

    `fresh` has, for each of the context's checks, the rankings that were derived anew, by row.
    `encoded` and `exact` count what a model of the result's own did again, beside its parents'.
    """
    samples = [parent.sample for parent in context.parents if parent.sample]
    by_check = zip(context.checks, fresh, strict=True)
    context.sample = EncoderSample(
        size=context.options.sample,
        seed=context.seed,
        confidence=bound.CONFIDENCE,
        encoded=encoded + sum(sample.encoded for sample in samples),
        exact=exact + sum(sample.exact for sample in samples),
        tasks=[_bound(context, one, rankings, samples) for one, rankings in by_check],
    )
    return context.sample


def _bound(
    context: ReproduceContext,
    one: TaskCheck,
    fresh: dict[int, Ranking],
    samples: list[EncoderSample],
) -> TaskSample:
    """Bound one score. A page that some parent did not encode again could change any rank."""
    task = one.task
    score = one.scores[0]
    signed = context.result.lines(score.digests.rankings, Ranking)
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


def _severity(error: VdrfreezeError) -> int:
    """Rank a failure above what could not be checked, and that above the renderer's drift."""
    if isinstance(error, CheckFailed | BadInput):
        return 2
    return 0 if isinstance(error, RendererDrift) else 1
