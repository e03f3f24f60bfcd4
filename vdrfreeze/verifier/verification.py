"""Verifies results: opens each, runs the levels and the policy, and puts the verdict together."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol

from msgspec.structs import replace

from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats.manifest import FILE_NAME, SUPERSEDED, Level, Manifest
from vdrfreeze.formats.verdict import EncoderSample, Verdict
from vdrfreeze.verifier import claims, kinds, levels, signed_result, stated, text_modes
from vdrfreeze.verifier.keys import PublicKey, trusted_keys
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.verify_options import VerifyOptions, as_number

if TYPE_CHECKING:  # without a policy, `verify` does not load its rules
    from vdrfreeze.verifier.policy.found import Proved, ScoreKey
    from vdrfreeze.verifier.policy.gate import Gate
    from vdrfreeze.verifier.policy.scores import Rule


class Deeper(Protocol):
    """One result's deeper levels, from `vdrfreeze.reproduce`, and what they found once run."""

    sample: EncoderSample | None  # what `encoder` showed, if it passed
    found: "dict[ScoreKey, Proved]"
    matches_copies: bool  # `inputs` found each task to be what --from describes

    def only_tasks(self) -> list[str] | None:
        """Return the tasks that --task leaves, or None for all."""

    def lacked(self, with_findings: bool) -> list[str]:
        """Return a line for each correction, and each finding, that an earlier result lacks."""

    def finish(self) -> None:
        """Remove the work that they did."""


OpenDeeper = Callable[[SignedResult, VerifyOptions], tuple[Deeper, Mapping[str, levels.DeepCheck]]]


class Verification:
    """Verifies results under one set of options. `own_keys` count unless a policy names keys."""

    def __init__(
        self, options: VerifyOptions, deeper: OpenDeeper | None, own_keys: Sequence[PublicKey] = ()
    ) -> None:
        self._gate: Gate | None = None
        if options.policy:
            from vdrfreeze.verifier.policy import policy_file

            self._gate = policy_file.read(options.policy, options.keys)
        self._trusted = self._gate.trusted if self._gate else trusted_keys(options.keys)
        if not (self._gate and self._gate.policy.keys):
            self._trusted.extend(own_keys)
        if self._gate:
            options = _raised_to(self._gate, options)
        if options.tasks and options.depth in DEPTHS[:2]:
            problem = "--task limits the deeper levels, and none was asked for"
            raise BadInput(problem, "Add --depth inputs, scores or encoder.")
        self._options = options
        self._deeper = deeper

    def verify(self, path: Path) -> tuple[Verdict, SignedResult | None]:
        """Verify a result's folder, and return the result too if it opens.

        Raises BadInput if it is from a later release.
        """
        try:
            result = signed_result.read(path, self._trusted)
            kinds.of(result).manifest(result)
        except (CheckFailed, Unavailable) as error:
            return self._verify_untrusted(path, error)
        return self._verify_trusted(result), result

    def _verify_trusted(self, result: SignedResult) -> Verdict:
        kind = kinds.of(result)
        manifest = kind.manifest(result)
        depth = self._options.depth
        context = None
        only_tasks = None
        deep: Mapping[str, levels.DeepCheck] = dict.fromkeys(DEPTHS[2:], needs_full_program)
        if depth in DEPTHS[2:] and self._deeper:
            context, deep = self._deeper(result, self._options)
            only_tasks = context.only_tasks()

        outcomes = levels.run(result, depth, deep)
        passed = {level.name for level in outcomes if level.status == "passed"}
        lacked = context.lacked(with_findings=True) if context else []
        verdict = Verdict(
            path=str(result.folder),
            ok=passed.issuperset(levels.down_to(depth)),
            result_id=manifest.result_id,
            signers=result.signers,
            levels=outcomes,
            claims=claims.describe(result),
            only_tasks=only_tasks,
            sample=context.sample if context else None,
            warnings=list(dict.fromkeys([*_unused_flags(self._options), *lacked])),
            extra_files=_extra_files(result),
        )
        # What was shown for only some of the tasks has not been shown for the result.
        checked_by = passed - set(DEPTHS[2:]) if only_tasks else passed
        if context and context.matches_copies and "inputs" in checked_by:
            checked_by.add("copy")
        if gate := self._gate:
            found = context.found if context and context.sample else {}
            deep_rules = _deep_rules(gate, context, manifest)
            level, rules = levels.apply_policy(gate, result, checked_by, deep_rules, found)
            is_met = level.status == "passed"
            verdict = replace(
                verdict, ok=verdict.ok and is_met, levels=[*outcomes, level], rules=rules
            )
            if is_met and isinstance(manifest, Manifest):
                checked_by.update(gate.vouches_for(manifest))
        if context:
            context.finish()
        return replace(verdict, stated=stated.stated(kind.name, manifest, checked_by))

    def _verify_untrusted(
        self, path: Path, error: VdrfreezeError
    ) -> tuple[Verdict, SignedResult | None]:
        """Fail a result at `signature`, and still check its arithmetic if its files are whole."""
        verdict = unopened(path, error)
        with suppress(VdrfreezeError):
            result = signed_result.read(path)
            claimed = claims.describe(result)
            if self._options.depth != "signature":
                verdict.levels[1] = levels.run(result, "metrics", {})[1]
            everything = ["everything else, by a signer who is not trusted"]
            return replace(verdict, claims=claimed, stated=everything), result
        return verdict, None


def unopened(path: Path, error: VdrfreezeError) -> Verdict:
    """Return the verdict on a result that `error` kept from being opened."""
    first = levels.stopped("signature", error)
    if not isinstance(error, CheckFailed):
        first = replace(first, status="not checked")
    rest = [Level(name, "not checked") for name in DEPTHS[1:]]
    return Verdict(str(signed_result.folder_of(path)), False, None, [], [first, *rest])


def _raised_to(gate: "Gate", options: VerifyOptions) -> VerifyOptions:
    """Return the options at least as thorough as a policy, which by default encodes everything."""
    depth = max(options.depth, gate.depth, key=DEPTHS.index)
    sample = options.sample
    if gate.depth == "encoder":
        sample = max(gate.policy.sample or "all", sample or 1, key=as_number)
    elif depth == "encoder":
        sample = sample or "all"
    return dataclasses.replace(options, depth=depth, sample=sample, metrics=gate.metrics)


def _deep_rules(gate: "Gate", context: Deeper | None, manifest: object) -> list["Rule"]:
    """Return the policy's rules on what the deeper levels found, if they ran."""
    if context is None or not isinstance(manifest, Manifest):
        return []
    from vdrfreeze.verifier.policy.scores import sample_rules

    rules = list(sample_rules(gate.policy, context.sample))
    if lacked := context.lacked(with_findings=False):
        rules.append(("today's rules", lambda: dict.fromkeys(lacked)))
    if mode := gate.policy.text:
        rules.append((f"text = {mode}", lambda: text_modes.mismatches(manifest, mode)))
    return rules


def _unused_flags(options: VerifyOptions) -> Iterator[str]:
    """Yield a warning for each flag that only a deeper level would have used."""
    if options.copies and options.depth in DEPTHS[:2]:
        yield "--from was not used: it needs --depth inputs, scores or encoder"
    if options.sample and options.depth != "encoder":
        yield "--sample was not used: it needs --depth encoder"


def _extra_files(result: SignedResult) -> list[str]:
    expected = {
        FILE_NAME,
        ".gitattributes",
        SUPERSEDED,
        *(subject.name for subject in result.statement.subject),
    }
    return sorted(path.name for path in result.folder.iterdir() if path.name not in expected)


def needs_full_program() -> NoReturn:
    """Refuse what the binary vdrfreeze-verify leaves out."""
    problem = "vdrfreeze-verify checks only the signature and the metrics of a result's folder"
    raise Unavailable(problem, "Use `vdrfreeze verify` for a bundle, or for the deeper levels.")
