"""Exact match and token F1, as in SQuAD, and the best over the gold answers.

Punctuation of any script is dropped. Scripts that have no spaces count each character as a token.
"""

import re
import string
import unicodedata
from collections import Counter

from vdrfreeze.formats.answers import Prediction, Question
from vdrfreeze.formats.manifest import Metrics

UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
ARTICLES = ("a", "an", "the")


def mark(question: Question, given: Prediction) -> Metrics:
    if given.answer is None:
        return {"exact_match": 0.0, "f1": 0.0}
    answer = split(given.answer)
    golds = [*map(split, question.gold if isinstance(question.gold, list) else [question.gold])]
    return {"exact_match": float(answer in golds), "f1": max(_f1(answer, gold) for gold in golds)}


def split(answer: object) -> list[str]:
    text = unicodedata.normalize("NFKC", str(answer)).lower()
    kept = (c for c in text if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return [
        word for word in UNSPACED.sub(r" \g<0> ", "".join(kept)).split() if word not in ARTICLES
    ]


def _f1(answer: list[str], gold: list[str]) -> float:
    shared = (Counter(answer) & Counter(gold)).total()
    return 2 * shared / (len(answer) + len(gold)) if shared else float(answer == gold)
