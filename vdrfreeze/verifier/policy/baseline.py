"""The rule that a result must not fall behind an earlier one, in any task or in their mean."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from math import fsum
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import scenes
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.manifest import Manifest, Metrics, Score, TaskResult
from vdrfreeze.formats.policy import Baseline
from vdrfreeze.formats.ranking import Judgment
from vdrfreeze.metrics import query, significance, units
from vdrfreeze.metrics.units import Judged
from vdrfreeze.verifier import measuring
from vdrfreeze.verifier.mismatch import require_none
from vdrfreeze.verifier.policy.found import Proved, ScoreKey
from vdrfreeze.verifier.signed_result import SignedResult

FULL = "full"
Paired = tuple[list[Metrics], list[Metrics]]  # each query's metrics, in the baseline and now


class Comparison(NamedTuple):
    """One metric of a task or of a mean, in the baseline and now."""

    where: str
    before: float
    after: float
    changes: list[float]  # each independent unit's share of the difference

    def __str__(self) -> str:
        return f"{self.where} fell from {self.before:.4f} to {self.after:.4f}"


def regressions(
    rule: Baseline,
    shipped: Sequence[str],
    baseline: SignedResult,
    result: SignedResult,
    found: Mapping[ScoreKey, Proved],
) -> Iterator[str]:
    """Yield each fall that the rule forbids. `shipped` has the indexes that the policy names.

    Raises CheckFailed if the two results cannot be compared.
    """
    old, new = baseline.retrieval(), result.retrieval()
    if unknown := [metric for metric in rule.metrics if not query.is_metric(metric)]:
        raise CheckFailed(f"there is no metric {unknown[0]}")
    if baseline.folder.samefile(result.folder):
        raise CheckFailed(f"{rule.result} is the result itself, and cannot be its baseline")
    if rule.id is not None and old.result_id != f"sha256:{rule.id.removeprefix('sha256:')}":
        raise CheckFailed(f"{rule.result} has the id {old.result_id}, and not {rule.id}")

    comparisons: list[Comparison] = []
    for before, now in _index_pairs(rule, shipped, old, new):
        label = now if now == before else f"{now} against the baseline's {before}"
        for protocol, tasks in _score_pairs(old, before, new, now, baseline.folder).items():
            judged = {
                task.name: (task, score, baseline.lines(score.digests.judgments, Judgment))
                for task in old.tasks
                for score in tasks.get(task.name, ())[:1]
            }
            for metric in rule.metrics:
                paired = {
                    name: (
                        measuring.by_query(baseline, theirs, [metric]),
                        _worse(
                            measuring.by_query(result, ours, [metric]),
                            found.get((name, now, protocol)),
                            metric,
                        ),
                    )
                    for name, (theirs, ours) in tasks.items()
                }
                comparisons += [
                    _compare(
                        f"{name}, {label}, {protocol}: {metric}", parts, paired, judged, metric
                    )
                    for name, parts in _subjects(old, list(tasks)).items()
                ]
    for one in comparisons:
        if rule.max_regression is not None and one.before - one.after > rule.max_regression:
            yield f"{one}, by more than {rule.max_regression}"
    if rule.significance is not None:
        yield from _significant(comparisons, rule.significance, rule.max_regression is None)


def _index_pairs(
    rule: Baseline, shipped: Sequence[str], old: Manifest, new: Manifest
) -> list[tuple[str, str]]:
    """Pair each index that ships with the baseline's: its namesake, its only one, or `full`.

    If the policy names none, all of the baseline's are compared, unless each side has just one.
    """
    theirs, ours = _indexes(old), _indexes(new)
    if rule.index:
        shipped = [rule.index]
    elif not shipped:
        shipped = ours if len(ours) == len(theirs) == 1 else theirs
    otherwise = theirs[0] if len(theirs) == 1 else FULL
    return [(rule.against or (name if name in theirs else otherwise), name) for name in shipped]


def _indexes(manifest: Manifest) -> list[str]:
    return list(dict.fromkeys(score.index for task in manifest.tasks for score in task.results))


def _score_pairs(
    old: Manifest, before: str, new: Manifest, now: str, folder: Path
) -> dict[str, dict[str, tuple[Score, Score]]]:
    """Pair the baseline's scores of one index with the result's, by protocol and then by task."""
    if before not in _indexes(old):
        problem = f"the baseline has no index {before} to compare {now} with"
        raise CheckFailed(problem, "Name one of these with `against`.", _indexes(old))
    ours = {(t.name, s.protocol): (t, s) for t in new.tasks for s in t.results if s.index == now}
    pairs: dict[str, dict[str, tuple[Score, Score]]] = {}
    problems = []
    for task, theirs in ((t, s) for t in old.tasks for s in t.results if s.index == before):
        where = f"{task.name}, {now}, {theirs.protocol}"
        if (task.name, theirs.protocol) not in ours:
            problems.append(f"{where} is in the baseline, and missing here")
            continue
        new_task, score = ours[task.name, theirs.protocol]
        if _data(task, theirs) != _data(new_task, score):
            bench = (
                f"./{source.folder}" if (source := new_task.spec.source).folder else task.spec.name
            )
            again = shlex.join(
                ["vdrfreeze", "rerun", str(folder), "--on", bench, "--out", str(folder)]
            )
            problems.append(
                f"{where} has other data than the baseline; `{again}` scores that on it, "
                "with the --key that signed it"
            )
        elif _scene(task) != _scene(new_task):
            problems.append(f"{where} has another scene or seed than the baseline")
        pairs.setdefault(theirs.protocol, {})[task.name] = theirs, score
    require_none("the result cannot be compared with the baseline", problems)
    return pairs


def _data(task: TaskResult, score: Score) -> tuple[str, str]:
    return data_id(task.spec, task.files), score.digests.judgments


def _scene(task: TaskResult) -> object:
    return task.change if (task.variant or "").startswith(scenes.PREFIX) else None


def _worse(signed: list[Metrics], found: Proved | None, metric: str) -> list[Metrics]:
    if found is None:
        return signed
    return min(signed, found.by_query, key=lambda rows: fsum(row[metric] for row in rows))


def _subjects(old: Manifest, names: list[str]) -> dict[str, list[list[str]]]:
    """Return what is compared, each with its parts: the tasks, their averages, and all together."""
    subjects = {name: [[name]] for name in names}
    for label, mean in old.summary.items():
        if len(mean.members) > 1 and set(mean.members) <= set(names):
            subjects[f"the mean of {label}"] = mean.parts
    originals = [task.name for task in old.tasks if not task.variant and task.name in names]
    averaged = ({name for part in parts for name in part} for parts in subjects.values())
    if originals and set(originals) not in averaged:
        subjects["the mean of all tasks"] = [originals]
    return subjects


def _compare(
    where: str,
    parts: Sequence[Sequence[str]],
    paired: Mapping[str, Paired],
    judged: Mapping[str, Judged],
    metric: str,
) -> Comparison:
    """Average over each task's queries, then over each part's tasks, and then over the parts."""
    before, after, changes = [], [], []
    for part in parts:
        share = 1 / (len(parts) * len(part))
        for theirs, ours in map(paired.__getitem__, part):
            before.append(share * (fsum(row[metric] for row in theirs) / len(theirs)))
            after.append(share * (fsum(row[metric] for row in ours) / len(ours)))
            by_query = zip(theirs, ours, strict=True)
            changes.append(
                [share / len(ours) * (new[metric] - old[metric]) for old, new in by_query]
            )
    independent = units.of([judged[name] for part in parts for name in part])
    return Comparison(where, fsum(before), fsum(after), independent.sums(changes))


def _significant(
    comparisons: Sequence[Comparison], level: float, is_only_rule: bool
) -> Iterator[str]:
    """Yield the falls that the paired test finds, after Holm's correction for all comparisons.

    A fall that the test could not have found, even if every query had fallen, is not let through
    unless another rule or the test of a mean can stop it.
    """
    fell = [one.after < one.before for one in comparisons]
    p_values = [
        significance.p_value(one.changes) if has_fallen else 1.0
        for one, has_fallen in zip(comparisons, fell, strict=True)
    ]
    most = max(len(one.changes) for one in comparisons)
    can_fire = len(comparisons) * 2.0 ** (1 - most) <= level
    for one, has_fallen, p in zip(comparisons, fell, significance.holm(p_values), strict=True):
        if has_fallen and p <= level:
            yield f"{one}, which is significant by the paired test (p = {p:.2g})"
        elif has_fallen and is_only_rule and not can_fire:
            yield f"{one}, and no fall can be significant on so little ({most}); set max_regression"
