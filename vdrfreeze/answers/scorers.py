"""Every scorer by name."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

from vdrfreeze.answers import counting, mmlongbench, tokens, visrag
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.answers import Prediction, Question, QuestionScore
from vdrfreeze.formats.manifest import Metrics

PASSING_GRADE = 4
PARSING_LIBRARIES = ("apted", "lxml", "pylatexenc", "scipy")


class Scorer(NamedTuple):
    mark: Callable[[Question, Prediction], Metrics]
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


SCORERS = {
    "tokens": Scorer(tokens.mark),
    "mmlongbench": Scorer(mmlongbench.mark),
    **{f"visrag-{name}": Scorer(partial(visrag.mark, rule)) for name, rule in visrag.RULES.items()},
    "judge": Scorer(_judged),
    "unicbench": Scorer(partial(counting.mark, counting.strict), layouts=("counting",)),
    "unicbench-lenient": Scorer(partial(counting.mark, counting.lenient), layouts=("counting",)),
    "omnidocbench": Scorer(_parsed, layouts=("parsing",)),
}


def require_fitting(name: str, layout: str) -> None:
    if name not in (fitting := [n for n, scorer in SCORERS.items() if layout in scorer.layouts]):
        raise BadInput(
            f"there is no scorer {name!r} for this benchmark", f"Use {', '.join(fitting)}."
        )


def mark(job: tuple[str, Question, Prediction]) -> QuestionScore:
    name, question, given = job
    facets = sorted((facet, v) for facet, values in question.facets.items() for v in values)
    missing = (given.grade if name == "judge" else given.answer) is None
    return QuestionScore(facets, question.id, missing, SCORERS[name].mark(question, given))
