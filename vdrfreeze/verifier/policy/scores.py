"""The rules on what a result scores: floors, ceilings, and regressions against a baseline."""

from collections.abc import Iterator, Sequence

from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.manifest import MeanScore, Score
from vdrfreeze.formats.policy import Baseline, Ceiling, Floor
from vdrfreeze.formats.protocol import named
from vdrfreeze.formats.ranking import Judgment, Ranking
from vdrfreeze.metrics import means, query, significance
from vdrfreeze.verifier.policy.coverage import Coverage
from vdrfreeze.verifier.signed_result import SignedResult


def below_floor(floor: Floor, coverage: Coverage, own_protocol: bool) -> Iterator[str]:
    """Yield each score that is missing or under the floor. An average is worked out anew.

    If the floor names no protocol, it applies under the task's `own_protocol`, or else under
    every one that the result has.
    """
    for name, scores, own in _floor_subjects(floor, coverage):
        protocol = own if floor.protocol is None and own_protocol else floor.protocol
        values = [
            score.metrics[floor.metric]
            for score in scores
            if score.index == floor.index and protocol in (None, score.protocol)
            if floor.metric in score.metrics
        ]
        if not values:
            under = "" if protocol is None else f" under the protocol {protocol}"
            yield f"{name} has no {floor.metric} for {floor.index}{under}"
        elif not min(values) >= floor.at_least:
            yield f"{name}, {floor.index}: {floor.metric} {min(values):.4f} < {floor.at_least}"


def above_ceiling(ceiling: Ceiling, coverage: Coverage) -> Iterator[str]:
    """Yield each task whose index is missing, or takes more bytes a page than the ceiling."""
    tasks = coverage.originals
    if ceiling.task is not None:
        group = coverage.average(ceiling.task)
        tasks = [coverage.task(name) for name in (group.tasks if group else [ceiling.task])]
    for task in tasks:
        sizes = [score.bytes_per_page for score in task.results if score.index == ceiling.index]
        if not sizes or None in sizes:
            yield f"{task.name} has no size for {ceiling.index}"
        elif not (size := max(size or 0 for size in sizes)) <= ceiling.at_most:
            yield f"{task.name}, {ceiling.index}: {size:,.0f} bytes a page > {ceiling.at_most:,g}"


def regressions(rule: Baseline, baseline: SignedResult, result: SignedResult) -> Iterator[str]:
    """Yield each of the baseline's scores that the result lacks, or falls too far behind."""
    if unknown := [metric for metric in rule.metrics if metric not in query.NAMES]:
        yield f"there is no metric {unknown[0]}"
        return
    now = {
        (t.name, s.index, s.protocol): (t, s) for t in result.retrieval().tasks for s in t.results
    }
    tests = {}  # the p-value of each comparison, by its description and whether it fell
    for task, old in ((t, s) for t in baseline.retrieval().tasks for s in t.results):
        where = f"{task.name}, {old.index}, {old.protocol}"
        if (task.name, old.index, old.protocol) not in now:
            yield f"{where} is in the baseline, and missing here"
            continue
        new_task, new = now[task.name, old.index, old.protocol]
        has_same_data = data_id(task.spec, task.files) == data_id(new_task.spec, new_task.files)
        if not has_same_data or new.digests.judgments != old.digests.judgments:
            yield f"{where} has other data than the baseline"
            continue
        for metric in rule.metrics:
            fall = old.metrics[metric] - new.metrics[metric]
            change = f"{old.metrics[metric]:.4f} to {new.metrics[metric]:.4f}"
            line = f"{where}: {metric} fell from {change}"
            if rule.max_regression is not None and fall > rule.max_regression:
                yield f"{line}, by more than {rule.max_regression}"
            if rule.significance is not None:
                pairs = zip(
                    _by_query(baseline, old, metric), _by_query(result, new, metric), strict=True
                )
                tests[line, fall > 0] = significance.p_value([b - a for a, b in pairs])
    for (line, fell), p in zip(tests, significance.holm(list(tests.values())), strict=True):
        if fell and p <= (rule.significance or 0):
            yield f"{line}, which is significant by the paired test (p = {p:.4f})"


def _floor_subjects(
    floor: Floor, coverage: Coverage
) -> list[tuple[str, Sequence[Score | MeanScore], str]]:
    """Return the name, the scores and the own protocol of all that a floor applies to."""
    if floor.task is not None and (group := coverage.average(floor.task)):
        members = [coverage.task(name) for name in group.tasks]
        scores = means.over_tasks(group.parts, coverage.tasks, group.protocol)
        return [(group.name, scores, group.protocol or coverage.own_protocol(members[0]))]
    tasks = coverage.originals if floor.task is None else [coverage.task(floor.task)]
    return [(task.name, task.results, coverage.own_protocol(task)) for task in tasks]


def _by_query(result: SignedResult, score: Score, metric: str) -> list[float]:
    digests = score.digests
    judgments = result.lines(digests.judgments, Judgment)
    for_mrr = result.lines(digests.mrr_rankings, Ranking) if digests.mrr_rankings else None
    rankings = result.lines(digests.rankings, Ranking)
    return [
        row[metric] for row in means.by_query(judgments, rankings, for_mrr, named(score.protocol))
    ]
