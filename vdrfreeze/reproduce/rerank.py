"""The depths `scores` and `encoder` of a reranking, once its parent has passed them.

The `metrics` depth has already ranked again, from the parent's rankings and the signed pair scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from vdrfreeze.errors import CheckFailed, RendererDrift
from vdrfreeze.metrics.reranking import Reranking
from vdrfreeze.models import pairs
from vdrfreeze.models.base import PIXELS, Model
from vdrfreeze.models.packages.cross_encoder import TOLERANCES
from vdrfreeze.models.pairs import Content, Pixels
from vdrfreeze.reproduce import derived, drift
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder import bound, effect, sample, text
from vdrfreeze.reproduce.encoder.check import model_of
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.systems import rerank

BFLOAT16_TOLERANCE = 0.25  # four steps of a logit between 8 and 16


class Rescored(NamedTuple):
    """What came of scoring one task's pairs again."""

    differences: dict[tuple[str, str], int]  # signed less fresh, by the query's and the page's id
    exact: int  # the pairs with the signed score, whose page also has the signed text
    rankings: Rankings  # from fresh scores of the text as read here, and the parent's fresh ranking


def scores(context: ReproduceContext) -> str:
    """Check the stored text that the reranker read, if it read any."""
    if context.manifest.system.traits.reads_text:
        text.require_counts(context)
    checked = "the parent's sizes and rankings follow from its stored vectors or text"
    return f"{checked}; only the depth encoder checks the pair scores"


def encoder(context: ReproduceContext) -> str:
    """Score every reranked pair again, and measure the reranking again."""
    model = _model(context)
    rescored = [_rescore(context, model, row) for row in range(len(context.checks))]
    tolerance = TOLERANCES.get(model.precision or "", BFLOAT16_TOLERANCE)
    if faults := list(_faults(context, rescored, tolerance)):
        if _has_other_pixels(context):
            raise RendererDrift(
                "the pages render differently here, and so score otherwise", drift.ADVICE
            )
        problem = f"the pair scores are not this reranker's (seed {context.seed})"
        raise CheckFailed(problem, evidence=faults)
    scored = sum(len(one.differences) for one in rescored)
    exact = sum(one.exact for one in rescored)
    proved = derived.conclude(context, [one.rankings for one in rescored], scored, exact)
    return f"the parent passed; {scored:,} pairs were scored again, {exact:,} to the bit; {proved}"


def _model(context: ReproduceContext) -> Model:
    """Rebuild the model that the result names, from its files."""
    system = context.manifest.system
    model = model_of(context)
    if (model.reads == PIXELS) != system.traits.renders:
        raise CheckFailed(f"it is signed as {system.kind}, and its model reads {min(model.reads)}")
    return model


def _rescore(context: ReproduceContext, model: Model, number: int) -> Rescored:
    """Score the pairs of one of the context's `checks`."""
    one = context.checks[number]
    task = one.task
    model.for_task(task.base)  # which may refuse it
    rule = msgspec.convert(context.manifest.system.settings, Reranking)
    signed = context.signed_rankings(one.scores[0]).main
    parent = context.parents[0].fresh_rankings[str(one)]
    as_signed = {row: ranking.pages[: rule.top] for row, ranking in enumerate(signed)}
    anew = {row: ranking.pages[: rule.top] for row, ranking in enumerate(parent)}

    check = None
    misread: Mapping[int, Content] = {}
    if context.manifest.system.traits.renders:
        requests = context.rendered_pages[number]
        read: list[Content] = [Pixels(r, context.renderer.for_worker(r)) for r in requests]
    else:
        check = text.TextCheck(context, one)
        read = [*check.signed.refs]
        paired = {page for pages in (*as_signed.values(), *anew.values()) for page in pages}
        misread = check.read_by_ocr(paired, sample.contests(task, [signed]))
    scoring = context.ws, model, task
    # In the parent's order, as a reranker that reads the whole list had them
    in_order = {
        row: list(dict.fromkeys([*filter(pages.__contains__, anew.get(row, ())), *pages]))
        for row, pages in ((row, list(own)) for row, own in as_signed.items())
    }
    checked = rerank.score_pages(*scoring, read, in_order)
    differences = {
        (ranking.query, page): int(score or 0) - checked[row][page]
        for row, ranking in enumerate(signed)
        for page, score in zip(as_signed[row], ranking.scores, strict=False)
    }
    reranked = list(as_signed.values())
    text.require_cut_as_signed(
        context, one, lambda own: rerank.cut_findings(*scoring, own, reranked)
    )
    misread_ids = {task.pages[row].id for row in misread}
    exact = sum(not off and page not in misread_ids for (_, page), off in differences.items())
    read_anew = [misread.get(row, content) for row, content in enumerate(read)]
    fresh = rerank.score_pages(*scoring, read_anew, anew)
    rankings = rerank.rank(task, rule, parent, list(fresh.values()))
    if check:
        check.require_small_gain(bound.gains(context, one, one.scores[0], rankings), misread)
    return Rescored(differences, exact, rankings)


def _faults(
    context: ReproduceContext, rescored: Sequence[Rescored], tolerance: float
) -> Iterator[str]:
    for one, found in zip(context.checks, rescored, strict=True):
        for (query, page), difference in found.differences.items():
            if abs(difference) > tolerance * pairs.UNIT:
                gap = f"{difference / pairs.UNIT:+.6f}, and {tolerance} is allowed"
                yield f"{one}: the score of query {query} and page {page} is off by {gap}"
        gains = bound.gains(context, one, one.scores[0], found.rankings)
        if line := effect.one_sided_gains(gains, effect.FALSE_ALARM / len(rescored)):
            yield f"{one}: {line}"


def _has_other_pixels(context: ReproduceContext) -> bool:
    """Say whether any page renders otherwise than it was signed, as after a renderer's drift."""
    if not context.manifest.system.traits.renders:
        return False
    return any(
        context.signed_pixels(one) != [context.renderer.rendered[r].pixels for r in requests]
        for one, requests in zip(context.checks, context.rendered_pages, strict=True)
    )
