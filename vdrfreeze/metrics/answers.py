"""Averages the scores of single predictions into a task's figures, for `score` and `verify`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import fsum

from vdrfreeze.formats.answers import AnsweredTask, AnswerTally, QuestionScore, ScorerResult
from vdrfreeze.formats.manifest import Metrics, Slice


def _with_f1(means: Metrics) -> Metrics:
    """Return MMLongBench-Doc's figures. Recall is over the answerable questions, and precision
    over those that the system tried to answer."""
    recall = means["earned"] / means["answerable"] if means["answerable"] else 0.0
    precision = means["earned"] / means["attempted"] if means["attempted"] else 0.0
    f1 = 2 * recall * precision / (recall + precision) if recall and precision else 0.0
    return {"accuracy": means["accuracy"], "f1": f1, "precision": precision, "recall": recall}


def _with_overall(means: Metrics) -> Metrics:
    """Add OmniDocBench's Overall, from 0 to 100, if CDM was given. It rounds as the makers do."""
    if not {"text_edit", "teds", "cdm"} <= means.keys():
        return means
    text = 100 * (1 - round(means["text_edit"], 3))
    parts = [text, round(100 * means["teds"], 3), round(100 * means["cdm"], 3)]
    return means | {"overall": fsum(parts) / 3}


VISRAG_SETS = ("arxivqa", "chartqa", "infovqa", "mp-docvqa", "plotqa", "slidevqa")
# By scorer: how the means of its values become its figures. Most show the means themselves.
FIGURES: dict[str, Callable[[Metrics], Metrics]] = {
    **dict.fromkeys(("tokens", "judge", "unicbench", "unicbench-lenient"), dict),
    **{f"visrag-{name}": dict for name in VISRAG_SETS},
    "mmlongbench": _with_f1,
    "omnidocbench": _with_overall,
}


def over_questions(scorer: str, scores: Sequence[QuestionScore], digest: str) -> ScorerResult:
    """Return one scorer's figures, whole and by facet. `digest` names the file of `scores`."""

    def figures(part: Sequence[QuestionScore]) -> Metrics:
        return FIGURES[scorer](_means([score.values for score in part]))

    slices: dict[str, dict[str, list[QuestionScore]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        for facet, value in score.facets:
            slices[facet][value].append(score)
    facets = {
        facet: {value: Slice(len(part), figures(part)) for value, part in sorted(values.items())}
        for facet, values in sorted(slices.items())
    }
    missing = sum(score.missing for score in scores)
    counts = AnswerTally(len(scores), len(scores) - missing, missing)
    return ScorerResult(scorer, counts, figures(scores), facets, digest)


def over_tasks(tasks: Sequence[AnsweredTask]) -> Metrics:
    """Return the mean of each figure that every task reports under its first scorer."""
    rows = [task.results[0].metrics for task in tasks]
    return {name: mean for name, mean in _means(rows).items() if all(name in row for row in rows)}


def _means(rows: Sequence[Metrics]) -> Metrics:
    """Return each value's mean over the rows that have it."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {name: fsum(values) / len(values) for name, values in sorted(columns.items())}
