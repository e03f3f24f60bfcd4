"""Grades answers by VisRAG's accuracy, which has a rule for each of its data sets."""

import re
from collections.abc import Callable
from typing import Any

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.task import Prediction, Question

PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'  # in the order in which they are removed
ARTICLES = ("a", "an", "the")
NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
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
# Maps a contraction that has lost one apostrophe to its right spelling.
RESTORED_CONTRACTIONS = {
    word[:index] + word[index + 1 :]: word
    for word in CONTRACTIONS.split()
    for index, character in enumerate(word)
    if character == "'"
}
DIGITS = {"none": "0"} | {word: str(number) for number, word in enumerate(NUMBER_WORDS.split())}
SPELLINGS = RESTORED_CONTRACTIONS | DIGITS

Rule = Callable[[Any, str], bool]  # takes the reference, or a list of them, and the answer


def grade(rule: Rule, question: Question, prediction: Prediction) -> Metrics:
    """Return an accuracy of 1 if the rule accepts the prediction, and otherwise of 0."""
    is_right = prediction.answer is not None and rule(question.reference, str(prediction.answer))
    return {"accuracy": float(is_right)}


def normalise(value: object) -> str:
    """Normalise an answer's punctuation, case, articles and spelling as the VQA benchmark does.

    Its quirks are kept: minus signs vanish, so -5 equals 5, and at most 32 full stops are removed.
    """
    text = re.sub("[\n\t]", " ", str(value)).strip()
    for sign in PUNCTUATION:
        vanishes = f"{sign} " in text or f" {sign}" in text or re.search(r"\d,\d", text)
        text = text.replace(sign, "" if vanishes else " ")
    words = re.sub(r"\.(?!\d)", "", text, count=32).lower().split()
    return " ".join(SPELLINGS.get(word, word) for word in words if word not in ARTICLES)


def _normalise_both(reference: Any, answer: str) -> tuple[list[str], str]:
    """Normalise the references and the answer, and drop a percent sign that only one side has."""
    accepted = reference if isinstance(reference, list) else [reference]
    references = [normalise(text) for text in accepted]
    answer = normalise(answer)
    if "%" not in references[0]:
        answer = answer.replace("%", "")
    elif "%" not in answer:
        references = [text.replace("%", "") for text in references]
    return references, answer


def _same_choice(reference: Any, answer: str) -> bool:
    """Accept an answer that starts with the letter of the right option."""
    letter = answer[:1].upper()
    return letter != "" and letter == str(reference)[:1].upper()


def _equal(reference: Any, answer: str) -> bool:
    """Accept an answer that equals any reference, once both are normalised."""
    references, answer = _normalise_both(reference, answer)
    return answer in references


def _within_5_percent(reference: Any, answer: str) -> bool:
    """Accept an answer that equals any reference, or is a number within 5% of the first."""
    references, answer = _normalise_both(reference, answer)
    if answer in references:
        return True
    try:
        expected = float(references[0])
        return abs((float(answer) - expected) / expected) * 100 <= 5
    except (ValueError, ZeroDivisionError):
        return False


def _equal_text_or_close_number(reference: Any, answer: str) -> bool:
    """Allow the 5% only if the reference is not stored as a string."""
    if isinstance(reference, str):
        return _equal(reference, answer)
    return _within_5_percent(reference, answer)


RULES: dict[str, Rule] = {
    "arxivqa": _same_choice,
    "chartqa": _within_5_percent,
    "infovqa": _equal,
    "mp-docvqa": _equal,
    "plotqa": _equal_text_or_close_number,
    "slidevqa": _equal,
}
