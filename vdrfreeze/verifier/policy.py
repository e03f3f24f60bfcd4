"""The release gate. A rule that matches nothing fails, so a misspelling lets nothing through."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vdrfreeze import catalog
from vdrfreeze.attest import keys
from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import index, lockfile, policy
from vdrfreeze.formats.benchmark import TaskSpec, data_id
from vdrfreeze.formats.manifest import Manifest, MeanScore, Score
from vdrfreeze.formats.policy import Baseline, Floor
from vdrfreeze.progress import counted
from vdrfreeze.verifier import leakage, retrieval, signed_result
from vdrfreeze.verifier.signed_result import SignedResult


class Gate:
    def __init__(self, path: Path, given_keys: Sequence[Path]) -> None:
        self._policy, self._folder = policy.read(path), path.parent
        if self._policy.keys and given_keys:
            raise BadInput(f"{path} names the trusted keys", "Leave out --key.")
        self.trusted = [self._key(entry) for entry in self._policy.keys] or keys.trusted(given_keys)
        self._locked = [
            t for name in self._policy.lockfiles for t in lockfile.read(self._folder / name).tasks
        ]
        self._floors = [(floor, _spellings(floor.index)) for floor in self._policy.floors]

    def depth(self, asked: str | None) -> str:
        """Rules on metrics mean nothing unless these were recomputed."""
        return max(asked or "metrics", self._policy.depth, "metrics", key=DEPTHS.index)

    def __call__(self, result: SignedResult) -> str:
        manifest, rules = result.retrieval(), self._policy
        problems = [*self._of_origin(result, manifest), *self._of_tasks(manifest)]
        problems += [] if rules.allow_partial else self._partial(manifest)
        for floor, indexes in self._floors:
            problems += [line for name in indexes for line in _below(floor, name, manifest)]
        if rules.baseline:
            problems += self._regressions(rules.baseline, manifest)
        problems += [
            f"{name}: {line}" for name in rules.clean_audits for line in self._leaks(name, manifest)
        ]
        if problems:
            raise CheckFailed("the policy is not met", evidence=problems)
        return "every rule is met"

    def _key(self, entry: str) -> keys.PublicKey:
        if entry.lstrip().startswith(("-----BEGIN", "ssh-ed25519 ", "ecdsa-sha2-")):
            return keys.parse_public(entry.encode(), "a key in the policy")
        return keys.load_public(self._folder / entry)

    def _of_origin(self, result: SignedResult, manifest: Manifest) -> Iterator[str]:
        rules = self._policy
        if len(result.signers) < rules.threshold:
            yield f"{rules.threshold} trusted keys must sign, and {len(result.signers)} did"
        if rules.encoder and manifest.system.id != rules.encoder:
            yield f"the encoder is {manifest.system.id}, not {rules.encoder}"
        if manifest.system.traits.is_imported and not rules.allow_imported:
            yield f"the result is imported ({manifest.system.kind})"

    def _of_tasks(self, manifest: Manifest) -> Iterator[str]:
        tasks = {task.name: task for task in manifest.tasks}
        required = [name for entry in self._policy.tasks for name in _members(entry, manifest)]
        for name in dict.fromkeys([*required, *(locked.spec.name for locked in self._locked)]):
            if name not in tasks:
                yield f"the task {name} is missing"
        for locked in self._locked:
            if task := tasks.get(locked.spec.name):
                ours = _reading(task.spec), task.variant, task.files, task.counts.local
                if ours != (_reading(locked.spec), None, locked.files, locked.counts):
                    yield f"{task.name} has other files, counts or settings than its lockfile"

    def _partial(self, manifest: Manifest) -> Iterator[str]:
        for task in manifest.tasks:
            if unranked := max(score.unranked for score in task.results):
                yield f"the run is partial: {unranked:,} queries of {task.name} have no ranking"
        if self._policy.tasks or self._locked:  # which say what whole means
            return
        present = {task.name for task in manifest.tasks}
        families = {task.name.partition("/")[0] for task in manifest.tasks if task.spec.source.hub}
        for family in sorted(families):
            if not present.issuperset(_members(family, manifest)):
                yield f"the run is partial: it has only some of {family}"
        yield from (
            f"the run is partial: {n}" for n, m in manifest.summary.items() if m.tasks < m.expected
        )

    def _leaks(self, name: str, manifest: Manifest) -> Iterator[str]:
        audit = leakage.read(signed_result.read(self._folder / name, self.trusted))
        covered = {task.data for task in audit.tasks}
        for task in manifest.tasks:
            if not task.variant and data_id(task.spec, task.files) not in covered:
                yield f"it does not cover {task.name}"
        if rows := audit.counts["leak"].train_rows:
            yield f"{counted(rows, 'training row')} leaked"
        if audit.against == "blocklist" and (rows := audit.counts["candidate"].train_rows):
            yield f"{counted(rows, 'training row')} could not be verified against a blocklist"
        yield from (f"not checked: {line}" for line in audit.training.unread)

    def _regressions(self, rule: Baseline, manifest: Manifest) -> Iterator[str]:
        opened = signed_result.read(self._folder / rule.result, self.trusted)
        retrieval.check(opened)
        before = opened.retrieval()
        tasks = {task.name: task for task in manifest.tasks}
        now = {(t.name, s.index, s.protocol): s for t in manifest.tasks for s in t.results}
        for task in before.tasks:
            for old in task.results:
                where, new = (
                    f"{task.name}, {old.index}, {old.protocol}",
                    now.get((task.name, old.index, old.protocol)),
                )
                if new is None:
                    yield f"{where} is in the baseline, and missing here"
                elif (tasks[task.name].files, new.digests.judgments) != (
                    task.files,
                    old.digests.judgments,
                ):
                    yield f"{where} has other data than the baseline"
                else:
                    yield from (f"{where}: {line}" for line in _falls(rule, old, new))


def _falls(rule: Baseline, old: Score, new: Score) -> Iterator[str]:
    for metric in rule.metrics:
        if metric not in old.metrics or metric not in new.metrics:
            yield f"there is no metric {metric}"
        elif old.metrics[metric] - new.metrics[metric] > rule.max_regression:
            fall = f"{old.metrics[metric]:.4f} to {new.metrics[metric]:.4f}"
            yield f"{metric} fell from {fall}, by more than {rule.max_regression}"


def _below(floor: Floor, index_name: str, manifest: Manifest) -> Iterator[str]:
    subjects: dict[str, Sequence[Score | MeanScore]] = {t.name: t.results for t in manifest.tasks}
    if floor.task is None:
        subjects = {task.name: task.results for task in manifest.tasks if not task.variant}
    elif floor.task in subjects:
        subjects = {floor.task: subjects[floor.task]}
    else:
        mean = manifest.summary.get(floor.task)
        averaged = {name for part in mean.parts for name in part} if mean else set()
        is_whole = averaged == set(_members(floor.task, manifest))
        subjects = {floor.task: mean.results if mean and is_whole else []}
    for name, scores in (subjects or {"the result": []}).items():
        fitting = [
            s for s in scores if s.index == index_name and floor.protocol in (None, s.protocol)
        ]
        values = [score.metrics[floor.metric] for score in fitting if floor.metric in score.metrics]
        if not values:
            yield f"{name} has no {floor.metric} for {index_name} {floor.protocol or ''}".rstrip()
        elif not min(values) >= floor.at_least:
            yield f"{name}, {index_name}: {floor.metric} {min(values):.4f} < {floor.at_least}"


def _members(name: str, manifest: Manifest) -> list[str]:
    """The tasks that a name stands for. The catalog decides, and else the result's own names."""
    if name in catalog.suites():
        return [task.name for choice in catalog.suite_tasks(name)[0] for task in choice.tasks]
    family = name.partition("/")[0]
    if known := catalog.choose(family):
        groups = {group.name: group.tasks for group in known.benchmark.groups}
        return (
            groups.get(name)
            or [t.name for t in known.tasks if catalog.is_within(t.name, name)]
            or [name]
        )
    return [
        t.name for t in manifest.tasks if not t.variant and catalog.is_within(t.name, name)
    ] or [name]


def _reading(spec: TaskSpec) -> tuple[object, ...]:
    return spec.layout, spec.where, spec.render


def _spellings(text: str) -> list[str]:
    return [text] if text == "imported" else [str(spec) for spec in index.parse(text)]
