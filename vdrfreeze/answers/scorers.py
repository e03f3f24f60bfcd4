"""Lists the scorers by name, and grades one prediction with the chosen one."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

from vdrfreeze.answers import counting, mmlongbench, tokens, visrag
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.answers import QuestionScore
from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.task import Prediction, Question

PASSING_GRADE = 4  # of a judge's grades from 1 to 5
PARSING_LIBRARIES = ("apted", "lxml", "pylatexenc", "scipy")


class Scorer(NamedTuple):
    """Pairs a grading function with the benchmark layouts whose references it can read."""

    grade: Callable[[Question, Prediction], Metrics]
    layouts: tuple[str, ...] = ("documents", "paired", "beir")


def _take_judges_grade(_: Question, prediction: Prediction) -> Metrics:
    """Take over a judge's grade from 1 to 5, as in ViDoSeek. A missing grade counts as 1.

    Such grades can be signed, but not reproduced.
    """
    given = prediction.grade or 1
    return {"accuracy": float(given >= PASSING_GRADE), "mean_grade": given}


def _grade_parsed_page(question: Question, prediction: Prediction) -> Metrics:
    """Grade a page of Markdown, and add its imported CDM score if it has display formulas."""
    if not all(map(find_spec, PARSING_LIBRARIES)):
        advice = "Install it with `uv sync --extra parsing`, or `pip install 'vdrfreeze[parsing]'`."
        raise Unavailable("scoring parsed pages needs the extra `parsing`", advice)
    from vdrfreeze.answers.parsing import page

    values = page.grade(question.reference, prediction.answer or "")
    has_formulas = any(block.kind == page.FORMULA for block in question.reference)
    if has_formulas and prediction.grade is not None:
        values["cdm"] = prediction.grade
    return values


# `metrics.answers.FIGURES` says how the values of each of these are averaged.
SCORERS = {
    "tokens": Scorer(tokens.grade),
    "mmlongbench": Scorer(mmlongbench.grade),
    **{
        f"visrag-{name}": Scorer(partial(visrag.grade, rule)) for name, rule in visrag.RULES.items()
    },
    "judge": Scorer(_take_judges_grade),
    "unicbench": Scorer(partial(counting.grade, counting.strict), layouts=("counting",)),
    "unicbench-lenient": Scorer(partial(counting.grade, counting.lenient), layouts=("counting",)),
    "omnidocbench": Scorer(_grade_parsed_page, layouts=("parsing",)),
}


def require_fitting(name: str, layout: str) -> None:
    """Raise BadInput unless there is a scorer of this name for benchmarks of this layout."""
    fitting = [known for known, scorer in SCORERS.items() if layout in scorer.layouts]
    if name not in fitting:
        raise BadInput(
            f"there is no scorer {name!r} for this benchmark", f"Use {', '.join(fitting)}."
        )


def grade(job: tuple[str, Question, Prediction]) -> QuestionScore:
    """Grade one prediction with the named scorer.

    The arguments come as one tuple, so that a pool of processes can map over them. Raises
    Unavailable if the scorer needs an extra that is not installed.
    """
    name, question, prediction = job
    facets = sorted((facet, value) for facet, values in question.facets.items() for value in values)
    given = prediction.grade if name == "judge" else prediction.answer
    is_missing = given is None
    return QuestionScore(facets, question.id, is_missing, SCORERS[name].grade(question, prediction))
