"""Says how deep a policy makes `verify` go, and checks each of its rules."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.lockfile import Lockfile
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.policy import Baseline, Policy
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.metrics import query
from vdrfreeze.verifier import keys, leakage, measuring, retrieval, signed_result
from vdrfreeze.verifier.envelope import Untrusted
from vdrfreeze.verifier.policy import baseline, scores
from vdrfreeze.verifier.policy.coverage import Coverage
from vdrfreeze.verifier.policy.found import Proved, ScoreKey, judged
from vdrfreeze.verifier.policy.scores import Rule
from vdrfreeze.verifier.signed_result import SignedResult


class Gate(NamedTuple):
    """A policy with its keys and lockfiles. The baseline and audits lie relative to `folder`."""

    policy: Policy
    trusted: list[keys.PublicKey]
    lockfiles: dict[str, Lockfile]
    folder: Path

    @property
    def depth(self) -> str:
        """The depth without which some rule would rest on the signer's word."""
        rules = self.policy
        runs_encoder = rules.encoder is not None and not rules.allow_stated_encoder
        bounds_sample = rules.sample or rules.max_inflation is not None or rules.exact_vectors
        if runs_encoder or bounds_sample or rules.text:
            return "encoder"
        bounds_size = any(ceiling.at_most is not None for ceiling in rules.ceilings)
        return max(rules.depth, "scores" if bounds_size else "metrics", key=DEPTHS.index)

    @property
    def metrics(self) -> list[str]:
        """The metrics that a floor or the baseline looks at."""
        rules = self.policy
        metrics = [floor.metric for floor in rules.floors]
        metrics += rules.baseline.metrics if rules.baseline else ()
        return list(filter(query.is_metric, metrics))

    def rules(self, result: SignedResult, found: Mapping[ScoreKey, Proved]) -> Iterator[Rule]:
        """Yield the rules for a result whose metrics hold, but those on the sample and the text."""
        rules = self.policy
        manifest = measuring.with_metrics(result, result.retrieval(), self.metrics)
        coverage = self.coverage(judged(manifest, found))
        yield f"threshold = {rules.threshold}", partial(_too_few_signers, result, rules.threshold)
        yield from self._task_rules(coverage)
        if not rules.allow_imported:
            yield "not imported", partial(_imported, manifest.system)
        if not rules.allow_served:
            yield "not served", partial(_served, manifest)
        if not rules.allow_model_labels:
            yield "no model's labels", partial(_model_labelled, manifest)
        if rules.encoder is not None:
            yield "encoder", partial(_other_encoder, manifest.system, rules.encoder)
        for floor in rules.floors:
            name = f"floor: {floor.task or 'every task'}, {floor.index}, {floor.metric}"
            check = partial(scores.below_floor, floor, coverage)
            yield f"{name} >= {floor.at_least}", check
        for ceiling in rules.ceilings:
            yield from scores.ceiling_rules(ceiling, coverage, manifest.run)
        if rules.baseline:
            check = partial(self._regressions, rules.baseline, result, found)
            yield f"baseline: {rules.baseline.result}", check
        for name in rules.clean_audits:
            yield f"clean audit: {name}", partial(self._leaks, name, coverage)
        if rules.leakage_audits or leakage.unleaked_tasks(manifest):
            yield "leakage_audits", partial(self._unleaked, manifest)

    def coverage(self, manifest: Manifest) -> Coverage:
        """Return a result's tasks as this policy's lockfiles see them."""
        return Coverage(manifest, list(self.lockfiles.values()))

    def vouches_for(self, manifest: Manifest) -> list[str]:
        """Return what a result that meets the policy was compared with, as `fields.toml` says."""
        return ["audit"] if any(self.coverage(manifest).unpinned()) else ["audit", "lockfile"]

    def _task_rules(self, coverage: Coverage) -> Iterator[Rule]:
        rules = self.policy
        for name in rules.tasks:
            yield f"tasks: {name}", partial(coverage.missing, name)
        for name, locked in self.lockfiles.items():
            yield f"lockfile: {name}", partial(coverage.lockfile_mismatches, locked)
        if not rules.allow_unpinned:
            yield "only pinned tasks", coverage.unpinned
        if not rules.allow_partial:
            yield "no partial run", partial(coverage.partial, rules.tasks)

    def _open(self, name: str, threshold: int | None) -> SignedResult:
        """Open a baseline or an audit. By default it needs as many signers as the result."""
        if not signed_result.is_signed(self.folder / name):
            problem = f"the policy names {name}, and there is no result in {self.folder / name}"
            raise Unavailable(problem, "Its paths are relative to the policy's file.")
        try:
            opened = signed_result.read(self.folder / name, self.trusted)
        except CheckFailed as error:
            signing = "If it is yours, add a trusted key's signature with `vdrfreeze sign`."
            advice = signing if isinstance(error, Untrusted) else error.advice
            problem = f"{name}, which the policy names: {error.problem}"
            raise CheckFailed(problem, advice, error.evidence) from error
        for problem in _too_few_signers(opened, threshold or self.policy.threshold):
            raise CheckFailed(f"{name}: {problem}")
        return opened

    def _audit(self, name: str) -> Audit:
        return leakage.read(self._open(name, self.policy.audit_threshold))

    def _regressions(
        self, rule: Baseline, result: SignedResult, found: Mapping[ScoreKey, Proved]
    ) -> Iterator[str]:
        earlier = self._open(rule.result, rule.threshold)
        retrieval.check(earlier)
        named = [floor.index for floor in self.policy.floors]
        named += [ceiling.index for ceiling in self.policy.ceilings]
        return baseline.regressions(rule, list(dict.fromkeys(named)), earlier, result, found)

    def _leaks(self, name: str, coverage: Coverage) -> Iterator[str]:
        audit = self._audit(name)
        covered = {task.data for task in audit.tasks}
        for task in coverage.originals:
            if data_id(task.spec, task.files) not in covered:
                yield f"{name} does not cover {task.name}"
        if rows := audit.counts["leak"].train_rows:
            yield f"{name}: {rows:,} of the training rows leaked"
        if audit.against == "blocklist" and (rows := audit.counts["candidate"].train_rows):
            yield f"{name}: {rows:,} of the training rows may leak, which a blocklist cannot settle"
        yield from (f"{name}: not checked: {line}" for line in audit.training.unread)

    def _unleaked(self, manifest: Manifest) -> Iterator[str]:
        audits = list(map(self._audit, self.policy.leakage_audits + self.policy.clean_audits))
        if not leakage.unleaked_tasks(manifest):
            yield "the result has no +unleaked task"
        for name in leakage.without_audit(manifest, audits):
            yield f"{name} was made from an audit that the policy's leakage_audits does not name"
        yield from leakage.unleaked_mismatches(manifest, audits)


def _too_few_signers(result: SignedResult, threshold: int) -> Iterator[str]:
    if len(result.signers) < threshold:
        yield f"{threshold} trusted keys must sign, and {len(result.signers)} did"


def _imported(system: SystemRecord) -> Iterator[str]:
    if system.is_imported:
        yield f"the result is imported ({system.kind})"


def _served(manifest: Manifest) -> Iterator[str]:
    for one in manifest.lineage:
        if one.system.is_served:
            yield f"{one.system.name} is served, and can change under its name; see allow_served"


def _model_labelled(manifest: Manifest) -> Iterator[str]:
    for task in manifest.tasks:
        if task.model_judges:
            yield f"{task.name} has grades by {task.model_judges[0]}; see allow_model_labels"


def _other_encoder(system: SystemRecord, required: str) -> Iterator[str]:
    if system.id != required:
        yield f"the encoder is {system.id}, not {required or 'the empty string'}"
