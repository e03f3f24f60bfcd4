"""The rules on what a result scores: floors, ceilings, and what the depth `encoder` proved."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.manifest import Costs, MeanScore, RunMetadata, Score, TaskResult
from vdrfreeze.formats.policy import Ceiling, Floor, Policy
from vdrfreeze.formats.verdict import EncoderSample
from vdrfreeze.metrics import means
from vdrfreeze.verifier.policy.coverage import Coverage

Rule = tuple[str, Callable[[], Iterable[str]]]  # its name, and its violations


def below_floor(floor: Floor, coverage: Coverage) -> Iterator[str]:
    """Yield each score that is missing or under the floor. An average is worked out anew.

    If the floor names no protocol, it applies under the task's own.
    """
    for name, scores, own in _floor_subjects(floor, coverage):
        protocol = floor.protocol or own
        values = [
            score.metrics[floor.metric]
            for score in scores
            if (score.index, score.protocol) == (floor.index, protocol)
            if floor.metric in score.metrics
        ]
        if not values:
            has = ", ".join(dict.fromkeys(f"{s.index} ({s.protocol})" for s in scores))
            lacks = f"{floor.metric} for {floor.index} under the protocol {protocol}"
            yield f"{name} has no {lacks}; it has {has or 'no score'}"
        elif not min(values) >= floor.at_least:
            yield f"{name}, {floor.index}: {floor.metric} {min(values):.4f} < {floor.at_least}"


def ceiling_rules(ceiling: Ceiling, coverage: Coverage, run: RunMetadata) -> Iterator[Rule]:
    """Yield a ceiling's rules on size and on time."""
    name = f"ceiling: {ceiling.task or 'every task'}, {ceiling.index}"
    if (size := ceiling.at_most) is not None:
        yield f"{name} <= {size:,g} bytes a page", partial(_too_large, ceiling, size, coverage)
    if (seconds := ceiling.seconds_per_query) is not None:
        check = partial(_too_slow, ceiling, seconds, coverage, run)
        yield f"{name} <= {seconds:g} s a query, as stated", check


def _too_large(ceiling: Ceiling, limit: float, coverage: Coverage) -> Iterator[str]:
    for task in _ceiling_subjects(ceiling, coverage):
        sizes = [score.bytes_per_page for score in task.results if score.index == ceiling.index]
        if not sizes or None in sizes:
            yield f"{task.name} has no size for {ceiling.index}"
        elif not (size := max(size or 0 for size in sizes)) <= limit:
            yield f"{task.name}, {ceiling.index}: {size:,.0f} bytes a page > {limit:,g}"


def _too_slow(
    ceiling: Ceiling, limit: float, coverage: Coverage, run: RunMetadata
) -> Iterator[str]:
    for task in _ceiling_subjects(ceiling, coverage):
        seconds = run.costs.get(task.name, {}).get(ceiling.index, Costs()).seconds_per_query
        if seconds is None:
            yield f"{task.name} has no time for {ceiling.index}"
        elif seconds > limit:
            yield f"{task.name}, {ceiling.index}: {seconds:g} s > {limit:g}, on {run.machine}"


def _ceiling_subjects(ceiling: Ceiling, coverage: Coverage) -> list[TaskResult]:
    if ceiling.task is None:
        return coverage.originals
    group = coverage.average(ceiling.task)
    return [coverage.task(name) for name in (group.tasks if group else [ceiling.task])]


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


def sample_rules(policy: Policy, sample: EncoderSample | None) -> Iterator[Rule]:
    """Yield those that the policy has. `sample` is None unless the depth `encoder` passed."""
    if (limit := policy.max_inflation) is not None:
        yield f"max_inflation = {limit}", partial(_inflated, sample, limit)
    if policy.exact_vectors:
        yield "exact_vectors", partial(_inexact, sample)


def _inflated(sample: EncoderSample | None, limit: float) -> Iterator[str]:
    for task in _passed(sample).tasks:
        if task.max_inflation > limit:
            yield f"{task}: nDCG@10 is signed as {task.signed:.4f}, and is proved {task.proof}"


def _inexact(sample: EncoderSample | None) -> Iterator[str]:
    if differing := _passed(sample).encoded - _passed(sample).exact:
        yield f"{differing:,} of the pages, queries and pairs made again are not equal to the bit"


def _passed(sample: EncoderSample | None) -> EncoderSample:
    if sample is None:
        raise Unavailable("the depth encoder did not pass")
    return sample
