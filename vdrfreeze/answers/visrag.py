"""VisRAG's accuracy, which has a rule for each set. It normalises as the VQA benchmark does."""

import re
from collections.abc import Callable
from typing import Any

from vdrfreeze.formats.answers import Prediction, Question
from vdrfreeze.formats.manifest import Metrics

PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'  # in the order in which they are dealt with
NUMBERS = "zero one two three four five six seven eight nine ten"
CONTRACTIONS = """
    'twas ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's
    how'd how'll how's isn't it'd it'll ma'am might've mightn't must've mustn't needn't not've
    o'clock oughtn't shan't should've shouldn't somebody'd somebody'll somebody's someone'd
    someone'll someone's something'd something'll that's there'd there're there's they'd they'll
    they're they've wasn't we've weren't what'll what're what's what've when's where'd where's
    where've who'd who'll who's who've why'll why're why's won't would've wouldn't y'all you'd
    you'll you're you've
    'ow's'at couldn't've hadn't've he'd've it'd've mightn't've she'd've shouldn't've somebody'd've
    someone'd've something'd've there'd've they'd've we'd've who'd've wouldn't've y'all'd've
    y'all'll you'd've
"""
# One lost apostrophe is restored.
SPELLINGS = {
    word[:at] + word[at + 1 :]: word
    for word in CONTRACTIONS.split()
    for at in range(len(word))
    if word[at] == "'"
} | {"none": "0", **{word: str(n) for n, word in enumerate(NUMBERS.split())}}


def mark(rule: Callable[[Any, str], bool], question: Question, given: Prediction) -> Metrics:
    return {"accuracy": float(given.answer is not None and rule(question.gold, str(given.answer)))}


def normalise(value: object) -> str:
    """Minus signs vanish, so -5 equals 5."""
    text = re.sub("[\n\t]", " ", str(value)).strip()
    for sign in PUNCTUATION:
        vanishes = f"{sign} " in text or f" {sign}" in text or re.search(r"\d,\d", text)
        text = text.replace(sign, "" if vanishes else " ")
    words = re.sub(r"\.(?!\d)", "", text, count=32).lower().split()
    return " ".join(SPELLINGS.get(word, word) for word in words if word not in ("a", "an", "the"))


def _compared(gold: Any, answer: str) -> tuple[list[str], str]:
    golds, answer = [*map(normalise, gold if isinstance(gold, list) else [gold])], normalise(answer)
    if "%" not in golds[0]:
        return golds, answer.replace("%", "")
    return golds if "%" in answer else [text.replace("%", "") for text in golds], answer


def _choice(gold: Any, answer: str) -> bool:
    return answer[:1].upper() == str(gold)[:1].upper() != ""


def _equal(gold: Any, answer: str) -> bool:
    golds, answer = _compared(gold, answer)
    return answer in golds


def _within_5_percent(gold: Any, answer: str) -> bool:
    golds, answer = _compared(gold, answer)
    try:
        return (
            answer in golds or abs((float(answer) - float(golds[0])) / float(golds[0])) * 100 <= 5
        )
    except (ValueError, ZeroDivisionError):
        return False


def _plot(gold: Any, answer: str) -> bool:
    return (_equal if isinstance(gold, str) else _within_5_percent)(gold, answer)


RULES = {
    "arxivqa": _choice,
    "chartqa": _within_5_percent,
    "infovqa": _equal,
    "mp-docvqa": _equal,
    "plotqa": _plot,
    "slidevqa": _equal,
}
