"""Every scorer by name, and the figures that follow from its marks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from math import fsum
from typing import NamedTuple

from vdrfreeze.answers import counting, mmlongbench, tokens, visrag
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.answers import Mark, Marked, Prediction, Question, Tally
from vdrfreeze.formats.manifest import Metrics, Slice

PASSING_GRADE = 4
PARSING_LIBRARIES = ("apted", "lxml", "pylatexenc", "scipy")


class Scorer(NamedTuple):
    mark: Callable[[Question, Prediction], Metrics]
    conclude: Callable[[Metrics], Metrics] = dict  # from the marks' means to the figures
    layouts: tuple[str, ...] = ("documents", "paired", "beir")


def _judged(_: Question, given: Prediction) -> Metrics:
    """ViDoSeek's grades from 1 to 5. We can sign them, and cannot reproduce them."""
    grade = given.grade or 1
    return {"accuracy": float(grade >= PASSING_GRADE), "mean_grade": grade}


def _parsed(question: Question, given: Prediction) -> Metrics:
    if not all(map(find_spec, PARSING_LIBRARIES)):
        advice = "Install it with `uv sync --extra parsing`, or `pip install 'vdrfreeze[parsing]'`."
        raise Unavailable("scoring parsed pages needs the extra `parsing`", advice)
    from vdrfreeze.answers.parsing import page

    marks = page.mark(question.gold, given.answer or "")
    has_formulas = any(block.kind == "equation_isolated" for block in question.gold)
    return marks | ({"cdm": given.grade} if has_formulas and given.grade is not None else {})


def _with_overall(means: Metrics) -> Metrics:
    """The makers' Overall, from 0 to 100. Without CDM there is none."""
    if not {"text_edit", "teds", "cdm"} <= means.keys():
        return means
    parts = [
        100 * (1 - round(means["text_edit"], 3)),
        *(round(100 * means[m], 3) for m in ("teds", "cdm")),
    ]
    return means | {"overall": fsum(parts) / 3}


SCORERS = {
    "tokens": Scorer(tokens.mark),
    "mmlongbench": Scorer(mmlongbench.mark, mmlongbench.conclude),
    **{f"visrag-{name}": Scorer(partial(visrag.mark, rule)) for name, rule in visrag.RULES.items()},
    "judge": Scorer(_judged),
    "unicbench": Scorer(partial(counting.mark, counting.strict), layouts=("counting",)),
    "unicbench-lenient": Scorer(partial(counting.mark, counting.lenient), layouts=("counting",)),
    "omnidocbench": Scorer(_parsed, _with_overall, ("parsing",)),
}


def require_fitting(name: str, layout: str) -> None:
    if name not in (fitting := [n for n, scorer in SCORERS.items() if layout in scorer.layouts]):
        raise BadInput(
            f"there is no scorer {name!r} for this benchmark", f"Use {', '.join(fitting)}."
        )


def mark(job: tuple[str, Question, Prediction]) -> Mark:
    name, question, given = job
    facets = sorted((facet, v) for facet, values in question.facets.items() for v in values)
    missing = (given.grade if name == "judge" else given.answer) is None
    return Mark(facets, question.id, missing, SCORERS[name].mark(question, given))


def summarise(name: str, marks: Sequence[Mark], digest: str) -> Marked:
    def figures(part: Sequence[Mark]) -> Metrics:
        return SCORERS[name].conclude(means([mark.values for mark in part]))

    slices: dict[str, dict[str, list[Mark]]] = defaultdict(lambda: defaultdict(list))
    for one in marks:
        for facet, value in one.facets:
            slices[facet][value].append(one)
    missing = sum(one.missing for one in marks)
    facets = {
        facet: {value: Slice(len(part), figures(part)) for value, part in sorted(values.items())}
        for facet, values in sorted(slices.items())
    }
    return Marked(
        name, Tally(len(marks), len(marks) - missing, missing), figures(marks), facets, digest
    )


def means(rows: Sequence[Metrics]) -> Metrics:
    """Each value's mean over the rows that have it."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {name: fsum(values) / len(values) for name, values in sorted(columns.items())}
