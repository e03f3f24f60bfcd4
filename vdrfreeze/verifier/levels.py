"""Runs the levels of `verify` in order, and then the policy's rules."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import BadInput, CheckFailed, RendererDrift, VdrfreezeError
from vdrfreeze.formats.manifest import Check, Level
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.signed_result import SignedResult

if TYPE_CHECKING:  # without a policy, `verify` does not load its rules
    from vdrfreeze.verifier.policy.found import Proved, ScoreKey
    from vdrfreeze.verifier.policy.gate import Gate
    from vdrfreeze.verifier.policy.scores import Rule

DeepCheck = Callable[[], str]  # it says what it showed, or raises


def down_to(depth: str) -> Sequence[str]:
    """Return this depth, after all those above it."""
    return DEPTHS[: DEPTHS.index(depth) + 1]


def run(result: SignedResult, depth: str, deep: Mapping[str, DeepCheck]) -> list[Level]:
    """Return every level of a result whose signature holds. Each builds on those above it."""
    checks = {"metrics": lambda: kinds.of(result).check_metrics(result), **deep}
    levels = [Level("signature", "passed", [], "a trusted key signed it, and no file was changed")]
    blocked_by = None
    for name in DEPTHS[1:]:
        if name not in down_to(depth):
            levels.append(Level(name, "not checked"))
        elif name not in checks:
            levels.append(Level(name, "not checked", ["this kind of result has no such level"]))
        elif blocked_by:
            levels.append(Level(name, "not checked", detail=f"it needs the {blocked_by}"))
        else:
            try:
                levels.append(Level(name, "passed", [], checks[name]()))
            except VdrfreezeError as error:
                levels.append(stopped(name, error))
                if not isinstance(error, RendererDrift):
                    blocked_by = name
    return levels


def apply_policy(
    gate: "Gate",
    result: SignedResult,
    reached: Collection[str],
    deep_rules: Iterable["Rule"],
    found: Mapping["ScoreKey", "Proved"],
) -> tuple[Level, list[Check]]:
    """Return the policy's level and its rules. It passes only if its depth was `reached`."""
    rules = [Check(f"depth = {gate.depth}", "passed")]
    if not set(down_to(gate.depth)) <= set(reached):
        needs = f"the policy needs the depth {gate.depth} for every task, and that was not reached"
        rules = [Check(rules[0].name, "not checked", [needs])]
    if kinds.of(result) is not kinds.RETRIEVAL:
        rules.append(Check.of("kind", ["a policy needs a result of eval or score --run"]))
    elif "metrics" in reached:
        rules += map(_run_rule, [*gate.rules(result, found), *deep_rules])

    on_what = ", on the worse of what was signed and what was proved" if found else ""
    problems = [line for rule in rules for line in rule.problems]
    if any(rule.status == "failed" for rule in rules):
        return Level("policy", "failed", [f"the policy is not met{on_what}", *problems]), rules
    if problems:
        return Level("policy", "not checked", problems), rules
    return Level("policy", "passed", [], f"every rule is met{on_what}"), rules


def stopped(name: str, error: VdrfreezeError) -> Level:
    """Return the level that an error ended. BadInput fails it: the signer said the input works."""
    lines = [error.problem, *error.evidence, *filter(None, [error.advice])]
    is_failure = isinstance(error, CheckFailed | BadInput)
    return Level(name, "failed" if is_failure else "not checked", lines)


def _run_rule(rule: "Rule") -> Check:
    name, violations = rule
    try:
        return Check.of(name, list(violations()))
    except VdrfreezeError as error:
        level = stopped(name, error)
        return Check(name, level.status, level.problems)
