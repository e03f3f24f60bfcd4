"""Grades UNICBench: reads a count out of a reply, and measures how far off it is."""

import re
from collections.abc import Callable

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.task import Prediction, Question

MAX_DIGITS = 15  # a longer number counts as the largest of these, so that its square is finite
TOLERANCES = (0, 10, 20)  # in percent, for hit@100, hit@90 and hit@80
INTEGER = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)|\d+")  # with or without thousands separators

Parser = Callable[[str], str | None]  # finds the digits of the count in a reply


def grade(parse: Parser, question: Question, prediction: Prediction) -> Metrics:
    """Measure how far the count in a reply is from the reference count.

    `mae`, `mse` and the `_parsed` hits are given only for a reply that parses, as the official
    errors are over those alone. Any other reply is no hit, and counts as 0 in the `_all` errors.
    """
    answer = prediction.answer
    if isinstance(answer, float) and answer.is_integer():  # a data frame turns 12 into 12.0
        answer = int(answer)
    digits = None if answer is None else parse(str(answer))
    is_parsed = bool(digits)
    reference = question.reference
    error = abs(_to_count(digits or "") - reference)
    hits = {
        f"hit@{100 - percent}": float(is_parsed and 100 * error <= percent * max(1, reference))
        for percent in TOLERANCES
    }
    values = {
        "success_rate": float(is_parsed),
        **hits,
        "mae_all": float(error),
        "mse_all": float(error**2),
    }
    if is_parsed:
        values |= {"mae": float(error), "mse": float(error**2)}
        values |= {f"{name}_parsed": hit for name, hit in hits.items()}
    return values


def strict(reply: str) -> str | None:
    """Return the count in a reply as the official toolkit parses it, or None.

    It takes the number right after </think>, or else the last one in the last box, or else a
    reply that is all digits. So "There are 12", "12." and "1,000" all fail.
    """
    if after_thinking := re.search(r"</think>\s*(\d+)", reply):
        return after_thinking[1]
    said, _ = _split_blocks(reply, "<think>", "</think>")
    _, boxes = _split_blocks(said, "begin_of_box", "end_of_box")
    boxed_numbers: list[str] = re.findall(r"\d+", boxes[-1]) if boxes else []
    if boxed_numbers:
        return boxed_numbers[-1]
    said = said.strip()
    return said if said.isdecimal() else None


def lenient(reply: str) -> str | None:
    """Return the count in a reply by vdrfreeze's more forgiving rule, or None.

    It takes the last think block that holds just a number, or else the last number outside the
    think blocks, or else the last one inside them. Decimals are cut off.
    """
    said, thoughts = _split_blocks(reply, "<think>", "</think>")
    bare_numbers = [thought for thought in thoughts if INTEGER.fullmatch(thought.strip())]
    for text in (*bare_numbers[-1:], said, " ".join(thoughts)):
        numbers: list[str] = INTEGER.findall(re.sub(r"(?<=\d)\.\d+", "", text))
        if numbers:
            return numbers[-1]
    return None


def _to_count(digits: str) -> int:
    """Convert a parser's digits to a number of at most MAX_DIGITS. No digits give 0."""
    digits = digits.replace(",", "").lstrip("0") or "0"
    return int(digits if len(digits) <= MAX_DIGITS else "9" * MAX_DIGITS)


def _split_blocks(text: str, opening: str, closing: str) -> tuple[str, list[str]]:
    """Return the text outside the blocks from `opening` to `closing`, and the text of each."""
    *closed_parts, rest = text.split(closing)
    outside = []
    blocks = []
    for part in closed_parts:
        before, opened, inside = part.partition(opening)
        if opened:
            outside.append(before)
            blocks.append(inside)
        else:
            outside.append(part + closing)
    return "".join(outside) + rest, blocks
