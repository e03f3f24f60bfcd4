"""The table of the deeper levels that each kind of result has."""

from collections.abc import Callable
from functools import partial

from vdrfreeze.catalog.lookup import is_within
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.system import KindName
from vdrfreeze.reproduce import answers, bm25, derived, fusion, inputs, rerank, scores
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder import check as encoder
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.levels import DeepCheck

Checks = dict[str, Callable[[ReproduceContext], str]]  # by depth

DEEP_CHECKS: dict[kinds.ResultKind, Checks] = {
    kinds.RETRIEVAL: {"inputs": inputs.check, "scores": scores.check, "encoder": encoder.check},
    kinds.ANSWERS: {"inputs": answers.check},
    kinds.LEAKAGE: {},
}
# Those of a retrieval result whose system does not rank by MaxSim
BY_SYSTEM: dict[KindName, Checks] = {
    "bm25": {"scores": bm25.scores, "encoder": bm25.encoder},
    "fusion": {"scores": fusion.scores, "encoder": fusion.encoder},
    "rerank": {"scores": rerank.scores, "encoder": rerank.encoder},
    "visual-rerank": {"scores": rerank.scores, "encoder": rerank.encoder},
}


def deep_checks(context: ReproduceContext) -> dict[str, DeepCheck]:
    """Return a result's deeper checks, by depth."""
    kind = kinds.of(context.result)
    checks = DEEP_CHECKS[kind]
    if kind is kinds.RETRIEVAL:
        checks = checks | BY_SYSTEM.get(context.manifest.system.kind, {})
        if context.parents:
            parents = [(one.manifest.system.name, deep_checks(one)) for one in context.parents]
            return {
                depth: partial(
                    derived.after_parents, context, depth, parents, partial(check, context)
                )
                for depth, check in checks.items()
            }
    return {depth: partial(check, context) for depth, check in checks.items()}


def only_tasks(context: ReproduceContext) -> list[str] | None:
    """Return the tasks that --task leaves, or None for all. Raises BadInput for an unknown one."""
    if not context.options.tasks:
        return None
    for name in context.options.tasks:
        if not any(name == task.name or is_within(task.spec.name, name) for task in context.tasks):
            known = [task.name for task in context.manifest.tasks]
            problem = f"{context.result.folder} has no task {name}"
            raise BadInput(problem, "Use one of these.", known)
    is_part = len(context.tasks) < len(context.manifest.tasks)
    return [task.name for task in context.tasks] if is_part else None
