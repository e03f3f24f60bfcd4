"""Grades answers by exact match and token F1, as SQuAD does.

Punctuation of any script is dropped. Scripts that have no spaces count each character as a token.
"""

import re
import string
import unicodedata
from collections import Counter

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.task import Prediction, Question

# Thai, Lao, Burmese, Khmer, Japanese kana and Chinese characters.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
ARTICLES = ("a", "an", "the")


def grade(question: Question, prediction: Prediction) -> Metrics:
    """Return a prediction's exact match and token F1, each the best over the reference answers."""
    if prediction.answer is None:
        return {"exact_match": 0.0, "f1": 0.0}
    answer = tokenise(prediction.answer)
    accepted = question.reference if isinstance(question.reference, list) else [question.reference]
    references = [tokenise(reference) for reference in accepted]
    return {
        "exact_match": float(answer in references),
        "f1": max(_f1(answer, reference) for reference in references),
    }


def tokenise(answer: object) -> list[str]:
    """Split an answer into lower-case tokens, without punctuation and English articles."""
    text = unicodedata.normalize("NFKC", str(answer)).lower()
    text = "".join(character for character in text if not _is_punctuation(character))
    words = UNSPACED.sub(r" \g<0> ", text).split()
    return [word for word in words if word not in ARTICLES]


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


def _f1(answer: list[str], reference: list[str]) -> float:
    """Return the F1 of two bags of tokens. Two empty ones score 1."""
    shared = (Counter(answer) & Counter(reference)).total()
    if not shared:
        return float(answer == reference)
    return 2 * shared / (len(answer) + len(reference))
