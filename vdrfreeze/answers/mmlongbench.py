"""Grades short answers by MMLongBench-Doc's rules, with their quirks.

Unlike the official scorer, it evaluates nothing as code.
"""

import ast
import math
import re
import warnings
from typing import Any

from rapidfuzz.distance import Levenshtein

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.task import Prediction, Question

NOT_ANSWERABLE = "Not answerable"
# URLs, times of day, code files, page references, numbers, dates and email addresses.
NEEDS_EXACT_MATCH = re.compile(
    r".*(https://|[ap]\.m\.).*|.*(\.py|ipynb)|page.*"
    r"|\d+([-\s]\d+)?|\d{4}[-\s]\d\d[-\s]\d\d|[a-z0-9._%+-]+@[a-z0-9.-]+\.[a-z]{2,}",
    re.DOTALL,
)


def grade(question: Question, prediction: Prediction) -> Metrics:
    """Return a prediction's accuracy, and the terms from which precision and recall are averaged.

    A missing prediction is a wrong attempt, and not an abstention.
    """
    accuracy = 0.0
    if prediction.answer is not None:
        accuracy = score(question.reference, prediction.answer, question.answer_format)
    is_answerable = question.reference != NOT_ANSWERABLE
    return {
        "accuracy": accuracy,
        "answerable": float(is_answerable),
        "attempted": float(prediction.answer != NOT_ANSWERABLE),
        "earned": accuracy if is_answerable else 0.0,
    }


def score(reference: Any, answer: Any, answer_format: str | None) -> float:
    """Score an answer from 0 to 1 by the rule for its format: Int, Float, List, or else text.

    Whatever makes the official scorer raise an exception scores 0.
    """
    try:
        if answer_format == "Int":
            return float(int(reference) == int(float(answer)))
        if answer_format == "Float":
            return float(_is_close(float(_clean(reference)), float(_clean(answer))))
        if answer_format == "List":
            return _score_list(_sorted_items(reference), _sorted_items(answer))
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        return 0.0
    reference = _clean(reference)
    answer = _clean(answer)
    if NEEDS_EXACT_MATCH.fullmatch(reference):
        return float(reference == answer)
    return _anls(reference, answer)


def _clean(value: object) -> str:
    """Drop a value's case, its parentheses, the quotes around it, a leading $ and a trailing %."""
    # Nothing after the last ")" can match, and searching there could take quadratic time.
    head, bracket, tail = str(value).lower().strip().rpartition(")")
    text = (re.sub(r"(?<!\s)\s*\([^)]*\)", "", head + bracket) + tail).strip()
    text = re.sub("^['\"]|['\"]$", "", text)
    return text.strip().lstrip("$").strip().rstrip("%").strip()


def _anls(reference: str, answer: str) -> float:
    """Return the normalised Levenshtein similarity of two texts, or 0 if it is 0.5 or less."""
    longer = max(len(reference.upper()), len(answer.upper()), 1)
    similarity: float = 1 - Levenshtein.distance(reference, answer) / longer
    return similarity if similarity > 0.5 else 0.0


def _is_close(reference: float, answer: float) -> bool:
    """Say whether two numbers agree within 1% or after rounding, if need be scaled by 100.

    The scaling allows for a percentage given as a fraction, or the reverse. Together with the
    rounding, it makes 0 a right answer for any reference below 0.5.
    """

    def count_decimals(number: float) -> int:
        _, point, rest = str(number).partition(".")
        return len(rest) if point else 3

    def agrees(target: float) -> bool:
        if math.isclose(target, answer, rel_tol=0.01):
            return True
        decimals = max(2, min(count_decimals(target), count_decimals(answer)))
        return round(target, decimals) == round(answer, decimals)

    return any(map(agrees, (reference / 100, reference, reference * 100)))


def _sorted_items(value: Any) -> list[str]:
    """Return the cleaned items of a list, of a Python list literal, or of one lone value."""
    if isinstance(value, str) and value.startswith("["):
        with warnings.catch_warnings(action="ignore"):  # about invalid escape sequences
            value = ast.literal_eval(value)
    return sorted(map(_clean, value if isinstance(value, list) else [value]))


def _score_list(reference: list[str], answer: list[str]) -> float:
    """Score two sorted lists by their worst pair. The first reference item chooses the rule."""
    if len(reference) != len(answer) or not reference:
        return 0.0
    if _is_number(reference[0]) or NEEDS_EXACT_MATCH.fullmatch(reference[0]):
        return float("-".join(reference) == "-".join(answer))
    return min(map(_anls, reference, answer))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
