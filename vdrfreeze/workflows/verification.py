"""`verify`: checks a result level by level, and lists everything that differs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from vdrfreeze import files, limits
from vdrfreeze.attest import envelope, keys
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats import answers, leakage, manifest
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.policy import DEPTHS
from vdrfreeze.workflows import (
    audit_answers,
    audit_encoder,
    audit_inputs,
    audit_scores,
    recomputing,
    signed,
)
from vdrfreeze.workflows.audit import Audit, Means
from vdrfreeze.workflows.leaks import audits
from vdrfreeze.workflows.signed import Signed
from vdrfreeze.workflows.signing import Signer

# By depth: a call that says what it showed, or raises CheckFailed or Unavailable.
Checks = dict[str, Callable[[], str]]


class Level(Record, frozen=True):
    depth: str
    status: Literal["passed", "failed", "not checked"]
    problems: list[str] = []
    detail: str = ""

    def as_check(self) -> manifest.Check:
        return manifest.Check(self.depth, self.status, self.problems, self.detail)


class Verdict(Record, frozen=True):
    path: str
    ok: bool  # every level that was asked for passed
    result_id: str | None  # known only from a manifest that a trusted key signed
    signers: list[str]
    levels: list[Level]

    @property
    def failed(self) -> bool:
        return any(level.status == "failed" for level in self.levels)

    def require_ok(self) -> None:
        problems = [f"{level.depth}: {line}" for level in self.levels for line in level.problems]
        if self.failed:
            raise CheckFailed(f"{self.path} does not verify", evidence=problems)
        if not self.ok:
            raise Unavailable(f"{self.path} could not be checked", evidence=problems)


def verify(
    result: Path,
    trusted: Sequence[keys.PublicKey],
    depth: str,
    means: Means,
    gate: Callable[[Signed], str] | None = None,
) -> Verdict:
    """`gate` is a policy's check, which is shown as one more level."""
    if depth not in DEPTHS:
        raise BadInput(f"there is no depth {depth!r}", f"Use one of {', '.join(DEPTHS)}.")
    path, asked = str(signed.folder_of(result)), DEPTHS[: DEPTHS.index(depth) + 1]
    try:
        opened = signed.read(result, trusted)
        identity, checks = _checks(opened, means)
    except (CheckFailed, Unavailable) as error:
        rest = [Level(name, "not checked") for name in DEPTHS[1:]]
        return Verdict(path, False, None, [], [_stopped("signature", error), *rest])

    levels = [Level("signature", "passed", [], "a trusted key signed it, and no file was changed")]
    levels += _levels(checks, asked)
    levels += [_level("policy", partial(gate, opened))] if gate else []
    ok = all(level.status == "passed" for level in levels if level.depth in (*asked, "policy"))
    return Verdict(path, ok, identity, opened.signers, levels)


def countersign(result: Path, signer: Signer, means: Means) -> int:
    """Add a signature to a result whose files and metrics hold. Returns how many it now has."""
    path = signed.folder_of(result) / manifest.FILE_NAME
    before = files.read(path, limits.MANIFEST_BYTES) if path.is_file() else b""
    _, checks = _checks(signed.read(result, None), means)
    checks["metrics"]()
    if files.read(path, limits.MANIFEST_BYTES) != before:
        raise Unavailable(f"{path} changed while it was being checked", "Run again.")
    files.write(path, sealed := envelope.countersign(before, signer.key))
    return len(envelope.parse(sealed).signatures)


def _checks(opened: Signed, means: Means) -> tuple[str, Checks]:
    if (kind := opened.statement.predicate_type) == leakage.PREDICATE_TYPE:
        return opened.claims(leakage.Audit).result_id, {"metrics": partial(audits.check, opened)}
    if kind == answers.PREDICATE_TYPE:
        return opened.claims(answers.Answers).result_id, {
            "metrics": partial(audit_answers.check_metrics, opened),
            "inputs": partial(audit_answers.check_inputs, opened, means),
        }
    if kind != manifest.PREDICATE_TYPE:
        raise CheckFailed(f"what was signed is a {kind}, which this vdrfreeze does not know")
    audit = Audit(opened, means)
    return audit.claims.result_id, {
        "metrics": partial(recomputing.check, opened, audit.claims),
        "inputs": partial(audit_inputs.check, audit),
        "scores": partial(audit_scores.check, audit),
        "encoder": partial(audit_encoder.check, audit),
    }


def _levels(checks: Checks, asked: Sequence[str]) -> Iterator[Level]:
    """The last two levels stand on the tasks that `inputs` read."""
    has_tasks = True
    for depth in DEPTHS[1:]:
        if depth not in asked:
            yield Level(depth, "not checked")
        elif depth not in checks:
            yield Level(depth, "not checked", ["this kind of result has no such level"])
        elif not has_tasks:
            yield Level(depth, "not checked", detail="it needs the inputs")
        else:
            yield (level := _level(depth, checks[depth]))
            if depth == "inputs" and level.status != "passed":
                has_tasks = level.problems[0].startswith(audit_inputs.DRIFT)


def _level(depth: str, check: Callable[[], str]) -> Level:
    try:
        return Level(depth, "passed", [], check())
    except VdrfreezeError as error:
        return _stopped(depth, error)


def _stopped(depth: str, error: VdrfreezeError) -> Level:
    """Bad input fails too: the signer claimed that these files and settings gave a result."""
    lines = [error.problem, *error.evidence, *filter(None, [error.advice])]
    return Level(depth, "not checked" if isinstance(error, Unavailable) else "failed", lines)
