"""The depths `scores` and `encoder` of a reranking, once its parent has passed them.

The `metrics` depth has already ranked again, from the parent's rankings and the signed pair scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from vdrfreeze.encoders.cross_encoder import TOLERANCES
from vdrfreeze.errors import CheckFailed, RendererDrift
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.metrics.reranking import Reranking
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.onnx_package import PackageModel
from vdrfreeze.pipeline.models import pairs, records
from vdrfreeze.pipeline.models.pairs import Content, CrossEncoder, Pixels
from vdrfreeze.reproduce import derived
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import sample, text
from vdrfreeze.reproduce.encoder.check import rebuilt_library
from vdrfreeze.systems import rerank
from vdrfreeze.verify_options import sample_size

BFLOAT16_TOLERANCE = 0.25  # four steps of a logit between 8 and 16


class Rescored(NamedTuple):
    """What came of scoring one task's sampled pairs again."""

    differences: dict[tuple[str, str], int]  # signed less fresh, by the query's and the page's id
    rankings: dict[int, Ranking]  # from fresh scores and the parent's fresh ranking, by row


def scores(context: ReproduceContext) -> str:
    """Check the stored text that the reranker read, if it read any."""
    if context.manifest.system.traits.reads_text:
        text.require_counts(context)
    checked = "the parent's sizes and rankings follow from its stored vectors or text"
    return f"{checked}; only the depth encoder checks the pair scores"


def encoder(context: ReproduceContext) -> str:
    """Score every reranked pair of the sampled queries again, and bound the reranked score."""
    model = _model(context)
    rescored = [_rescore(context, model, row) for row in range(len(context.checks))]
    if faults := list(_faults(context, rescored, _tolerance(model))):
        if _has_other_pixels(context):
            advice = "Verify with the signer's release of vdrfreeze."
            raise RendererDrift("the pages render differently here, and so score otherwise", advice)
        problem = f"the pair scores are not this reranker's (seed {context.seed})"
        raise CheckFailed(problem, evidence=faults)
    differences = [difference for one in rescored for difference in one.differences.values()]
    exact = differences.count(0)
    fresh = [one.rankings for one in rescored]
    found = derived.bound_sample(context, fresh, len(differences), exact)
    worst = max(task.max_inflation for task in found.tasks)
    escaped = f"the reranked nDCG@10 could be inflated by at most {worst:.4f} in any one task"
    again = f"{len(differences):,} pairs were scored again, {exact:,} to the bit"
    confidence = f"at {found.confidence:.0%} confidence"
    return f"the parent passed; {again}; {escaped}, {confidence}; seed {context.seed}"


def _model(context: ReproduceContext) -> CrossEncoder:
    """Rebuild the model that the result names, from its files."""
    system = context.manifest.system
    record = records.model_of(system)
    model: CrossEncoder
    if record.traits.is_library:
        model = rebuilt_library(context, record)
    else:
        reload.obtain(context.scratch, find_package.sourced_files(record), context.options.copies)
        model = find_package.recorded(context.scratch, record)
    if (model.reads == "pixels") != system.traits.renders:
        raise CheckFailed(f"it is signed as {system.kind}, and its model reads {model.reads}")
    return pairs.require_cross_encoder(model)


def _tolerance(model: CrossEncoder) -> float:
    """Return how far an honest second scoring of a pair may lie from the first."""
    precision = model.spec.precision if isinstance(model, PackageModel) else model.settings.dtype
    return TOLERANCES.get(precision or "", BFLOAT16_TOLERANCE)


def _rescore(context: ReproduceContext, model: CrossEncoder, number: int) -> Rescored:
    """Score the sampled queries of one of the context's `checks`."""
    one = context.checks[number]
    task = one.task
    rule = msgspec.convert(context.manifest.system.settings, Reranking)
    signed = context.result.lines(one.scores[0].digests.rankings, Ranking)
    parent = context.parents[0].fresh_rankings[str(one)]
    chosen = sample.choose(task, [signed], sample_size(context.options.sample), context.seed)
    rows = [row for row in chosen.contests if row in parent]
    as_signed = {row: signed[row].pages[: rule.top] for row in rows}
    anew = {row: parent[row].pages[: rule.top] for row in rows}

    if context.manifest.system.traits.renders:
        requests = context.rendered_pages[number]
        read: list[Content] = [Pixels(r, context.renderer.for_worker(r)) for r in requests]
        read_anew = read
    else:
        read, read_anew = _texts(context, one, [*as_signed.values(), *anew.values()], chosen)
    scoring = context.scratch, context.executor, model, task
    checked = rerank.score_pages(*scoring, read, as_signed)
    differences = {
        (signed[row].query, page): int(score or 0) - checked[row][page]
        for row in rows
        for page, score in zip(as_signed[row], signed[row].scores, strict=False)
    }
    fresh = rerank.score_pages(*scoring, read_anew, anew)
    rankings = rerank.rank(task, rule, [parent[row] for row in rows], list(fresh.values())).main
    return Rescored(differences, dict(zip(rows, rankings, strict=True)))


def _texts(
    context: ReproduceContext, one: TaskCheck, pages: Sequence[Sequence[str]], chosen: sample.Sample
) -> tuple[list[Content], list[Content]]:
    """Return the pool's text as it was signed, and with these `pages` as OCR reads them here."""
    check = text.TextCheck(context, one)
    differing: Mapping[int, Content] = check.read_by_ocr(
        {page for listed in pages for page in listed}, chosen.contests
    )
    refs = check.signed.refs
    return [*refs], [differing.get(row, ref) for row, ref in enumerate(refs)]


def _faults(
    context: ReproduceContext, rescored: Sequence[Rescored], tolerance: float
) -> Iterator[str]:
    for one, found in zip(context.checks, rescored, strict=True):
        for (query, page), difference in found.differences.items():
            if abs(difference) > tolerance * pairs.UNIT:
                gap = f"{difference / pairs.UNIT:+.6f}, and {tolerance} is allowed"
                yield f"{one}: the score of query {query} and page {page} is off by {gap}"


def _has_other_pixels(context: ReproduceContext) -> bool:
    """Say whether any page renders otherwise than it was signed, as after a renderer's drift."""
    if not context.manifest.system.traits.renders:
        return False
    return any(
        context.signed_pixels(one) != [context.renderer.rendered[r].pixels for r in requests]
        for one, requests in zip(context.checks, context.rendered_pages, strict=True)
    )
