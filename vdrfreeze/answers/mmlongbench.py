"""MMLongBench-Doc's rules for short answers, with their quirks. Nothing is evaluated as code."""

import ast
import math
import re
import warnings
from typing import Any

from rapidfuzz.distance import Levenshtein

from vdrfreeze.formats.answers import Prediction, Question
from vdrfreeze.formats.manifest import Metrics

ABSTAINS = "Not answerable"
NEEDS_EXACT_MATCH = re.compile(
    r".*(https://|[ap]\.m\.).*|.*(\.py|ipynb)|page.*"
    r"|\d+([-\s]\d+)?|\d{4}[-\s]\d\d[-\s]\d\d|[a-z0-9._%+-]+@[a-z0-9.-]+\.[a-z]{2,}",
    re.DOTALL,
)


def mark(question: Question, given: Prediction) -> Metrics:
    """A missing prediction is a wrong attempt, and not an abstention."""
    value = (
        0.0 if given.answer is None else score(question.gold, given.answer, question.answer_format)
    )
    answerable = question.gold != ABSTAINS
    return {
        "accuracy": value,
        "answerable": float(answerable),
        "attempted": float(given.answer != ABSTAINS),
        "earned": value * answerable,
    }


def score(gold: Any, answer: Any, answer_format: str | None) -> float:
    """Whatever makes the makers' code raise scores 0."""
    try:
        if answer_format == "Int":
            return float(int(gold) == int(float(answer)))
        if answer_format == "Float":
            return float(_is_close(float(_clean(gold)), float(_clean(answer))))
        if answer_format == "List":
            return _of_lists(_items(gold), _items(answer))
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        return 0.0
    gold, answer = _clean(gold), _clean(answer)
    return float(gold == answer) if NEEDS_EXACT_MATCH.fullmatch(gold) else _anls(gold, answer)


def _clean(value: object) -> str:
    head, bracket, tail = str(value).lower().strip().rpartition(")")
    text = (re.sub(r"(?<!\s)\s*\([^)]*\)", "", head + bracket) + tail).strip()
    text = re.sub("^['\"]|['\"]$", "", text)
    return text.strip().lstrip("$").strip().rstrip("%").strip()


def _anls(gold: str, answer: str) -> float:
    longer = max(len(gold.upper()), len(answer.upper()), 1)
    similarity: float = 1 - Levenshtein.distance(gold, answer) / longer
    return similarity if similarity > 0.5 else 0.0


def _is_close(gold: float, answer: float) -> bool:
    """The gold may be a percentage or a fraction. Rounding makes 0 right for any gold below 0.5."""

    def decimals(number: float) -> int:
        _, point, rest = str(number).partition(".")
        return len(rest) if point else 3

    def agrees(target: float) -> bool:
        places = max(2, min(decimals(target), decimals(answer)))
        return math.isclose(target, answer, rel_tol=0.01) or round(target, places) == round(
            answer, places
        )

    return any(map(agrees, (gold / 100, gold, gold * 100)))


def _items(value: Any) -> list[str]:
    if isinstance(value, str) and value.startswith("["):
        with warnings.catch_warnings(action="ignore"):  # of odd escapes
            value = ast.literal_eval(value)
    return sorted(map(_clean, value if isinstance(value, list) else [value]))


def _of_lists(gold: list[str], answer: list[str]) -> float:
    if len(gold) != len(answer) or not gold:
        return 0.0
    if _is_number(gold[0]) or NEEDS_EXACT_MATCH.fullmatch(gold[0]):
        return float("-".join(gold) == "-".join(answer))
    return min(map(_anls, gold, answer))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
