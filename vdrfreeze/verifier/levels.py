"""Runs the levels of `verify` in order, and records the outcome of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from vdrfreeze.attest import keys
from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import BadInput, CheckFailed, RendererDrift, Unavailable, VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Check
from vdrfreeze.verifier import kinds, signed_result
from vdrfreeze.verifier.policy import Gate
from vdrfreeze.verifier.signed_result import SignedResult

# Gives a result's checks below `metrics`, by depth. Each says what it showed, or raises.
DeepChecks = Callable[[SignedResult], Mapping[str, Callable[[], str]]]


class Level(Check, frozen=True):
    """The outcome of one depth, or of the policy."""

    name: str = msgspec.field(name="depth")


class Verdict(Record, frozen=True):
    """All that `verify` found out about one result."""

    path: str
    ok: bool  # every level that was asked for passed
    result_id: str | None  # known only from a manifest that a trusted key signed
    signers: list[str]
    levels: list[Level]

    @property
    def failed(self) -> bool:
        """Whether something is false, and not merely unchecked."""
        return any(level.status == "failed" for level in self.levels)

    def passed(self, name: str) -> bool:
        """Say whether this depth, or the policy, was checked and holds."""
        return any(level.name == name and level.status == "passed" for level in self.levels)

    def require_ok(self) -> None:
        """Raise CheckFailed if a level failed, and Unavailable if one could not be checked."""
        problems = [f"{level.name}: {line}" for level in self.levels for line in level.problems]
        if self.failed:
            raise CheckFailed(f"{self.path} does not verify", evidence=problems)
        if not self.ok:
            raise Unavailable(f"{self.path} could not be checked", evidence=problems)


def verify(
    path: Path,
    trusted: Sequence[keys.PublicKey],
    depth: str,
    deep_checks: DeepChecks,
    gate: Gate | None = None,
) -> Verdict:
    """Check a result down to `depth`, and then against a policy.

    Raises BadInput if the result is from a later release.
    """
    asked = DEPTHS[: DEPTHS.index(depth) + 1]
    try:
        result = signed_result.read(path, trusted)
        result_id = kinds.of(result).manifest(result).result_id
    except (CheckFailed, Unavailable) as error:
        return unopened(path, error)

    levels = [Level("signature", "passed", [], "a trusted key signed it, and no file was changed")]
    levels += _levels(result, asked, deep_checks)
    if gate:
        levels.append(_run("policy", lambda: gate(result))[0])
    ok = all(level.status == "passed" for level in levels if level.name in (*asked, "policy"))
    return Verdict(str(result.folder), ok, result_id, result.signers, levels)


def unopened(path: Path, error: VdrfreezeError) -> Verdict:
    """Return the verdict on a result that `error` kept from being opened."""
    first = _stopped("signature", error, is_failure=isinstance(error, CheckFailed))
    rest = [Level(name, "not checked") for name in DEPTHS[1:]]
    return Verdict(str(signed_result.folder_of(path)), False, None, [], [first, *rest])


def _levels(result: SignedResult, asked: Sequence[str], deep_checks: DeepChecks) -> Iterator[Level]:
    """Yield the levels below `signature`. The last two run only on inputs that hold."""
    checks = {"metrics": lambda: kinds.of(result).check_metrics(result)}
    if "inputs" in asked:
        checks |= deep_checks(result)
    has_inputs = True
    for depth in DEPTHS[1:]:
        if depth not in asked:
            yield Level(depth, "not checked")
        elif depth not in checks:
            yield Level(depth, "not checked", ["this kind of result has no such level"])
        elif not has_inputs:
            yield Level(depth, "not checked", detail="it needs the inputs")
        else:
            level, error = _run(depth, checks[depth])
            yield level
            if depth == "inputs":
                has_inputs = error is None or isinstance(error, RendererDrift)


def _run(name: str, check: Callable[[], str]) -> tuple[Level, VdrfreezeError | None]:
    """Run one check. BadInput is a failure too: the signer said that these inputs gave a result."""
    try:
        return Level(name, "passed", [], check()), None
    except VdrfreezeError as error:
        return _stopped(name, error, is_failure=isinstance(error, CheckFailed | BadInput)), error


def _stopped(name: str, error: VdrfreezeError, is_failure: bool) -> Level:
    lines = [error.problem, *error.evidence, *filter(None, [error.advice])]
    return Level(name, "failed" if is_failure else "not checked", lines)
