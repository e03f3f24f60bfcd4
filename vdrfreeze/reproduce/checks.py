"""The table of the deeper levels that each kind of result has."""

from collections.abc import Callable, Sequence
from functools import partial

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.system import KindName
from vdrfreeze.reproduce import answers, bm25, derived, inputs, rerank, scores
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder import bound
from vdrfreeze.reproduce.encoder import check as encoder
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.systems.kinds import from_result
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.levels import DeepCheck
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verifier.policy.found import Sizes

Checks = dict[str, Callable[[ReproduceContext], str]]  # by depth

DEEP_CHECKS: dict[kinds.ResultKind, Checks] = {
    kinds.RETRIEVAL: {"inputs": inputs.check, "scores": scores.check, "encoder": encoder.check},
    kinds.ANSWERS: {"inputs": answers.check},
    kinds.LEAKAGE: {},
}
# Those of a retrieval result whose system does not rank by MaxSim. One with no row is run again.
BY_SYSTEM: dict[KindName, Checks] = {
    "bm25": {"scores": bm25.scores, "encoder": bm25.encoder},
    "fusion": {"scores": derived.fusion_scores, "encoder": derived.fusion_encoder},
    "rerank": {"scores": rerank.scores, "encoder": rerank.encoder},
    "visual-rerank": {"scores": rerank.scores, "encoder": rerank.encoder},
}


def deep_checks(context: ReproduceContext) -> dict[str, DeepCheck]:
    """Return a result's deeper checks, by depth."""
    kind = kinds.of(context.result)
    checks = DEEP_CHECKS[kind]
    if kind is kinds.RETRIEVAL:
        system = context.manifest.system
        if not system.traits.has_vectors and (context.parents or not system.is_imported):
            checks = checks | BY_SYSTEM.get(
                system.kind, {"scores": _ranks_again, "encoder": _all_again}
            )
        if context.parents:
            parents = [(one.manifest.system.name, deep_checks(one)) for one in context.parents]
            return {
                depth: partial(
                    derived.after_parents, context, depth, parents, partial(check, context)
                )
                for depth, check in checks.items()
            }
    return {depth: partial(check, context) for depth, check in checks.items()}


def _ranks_again(context: ReproduceContext) -> str:
    """Run the system from the pinned files, and demand the very rankings that were signed."""
    result = Result.of(context.result)
    system = from_result(context.ws, result, context.options.copies)
    problems = []
    for one in context.checks:
        scored = Scored(result, one.signed, one.scores[0])
        parents = [source.rankings() for source in scored.sources()]
        runs = {run.label: run for run in system.retrieve([one.task], partial(_given, parents))}
        for score in one.scores:
            if (run := runs.get(score.index)) is None:
                raise CheckFailed(f"{one}: the system has no index {score.index}")
            found = [*compare("text", score.text or None, run.text)]
            found += compare("bytes", score.bytes, score.bytes if parents else run.size)
            found += scores.ranking_mismatches(context.result, score, run.rankings, "it gives")
            problems += [f"{one}: {line}" for line in found]
    record = system.describe(context.manifest.parents).record
    problems += compare("the system's id", context.manifest.system.id, record.id)
    require_none("the rankings do not follow from the system", problems)
    return "the system gives the same sizes and rankings again"


def _all_again(context: ReproduceContext) -> str:
    """Note that `_ranks_again` has proved every score, since it took nothing from the signer."""
    tasks = [
        bound.record(context, one, score, context.signed_rankings(score), Sizes())
        for one in context.checks
        for score in one.scores
    ]
    return bound.conclude(context, tasks, 0, 0)


def _given(parents: Sequence[list[Ranking]], _: ProtocolTask) -> Sequence[list[Ranking]]:
    return parents
