"""UNICBench: reading a count out of a reply, and how far off it is."""

import re
from collections.abc import Callable

from vdrfreeze.formats.answers import Prediction, Question
from vdrfreeze.formats.manifest import Metrics

MAX_DIGITS = 15  # a longer number counts as the largest of these, so that its square is finite
WITH_COMMAS = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)|\d+")


def mark(parse: Callable[[str], str | None], question: Question, given: Prediction) -> Metrics:
    """The makers' errors are over the replies that parse. In `_all`, any other counts as 0."""
    whole = isinstance(given.answer, float) and given.answer.is_integer()  # from a data frame
    digits = (
        None if given.answer is None else parse(str(int(given.answer) if whole else given.answer))
    )
    count = (digits or "").replace(",", "").lstrip("0") or "0"
    error = abs(int(count if len(count) <= MAX_DIGITS else "9" * MAX_DIGITS) - question.gold)
    hits = {
        f"hit@{100 - miss}": float(bool(digits) and 100 * error <= miss * max(1, question.gold))
        for miss in (0, 10, 20)
    }
    marks = {
        "success_rate": float(bool(digits)),
        **hits,
        "mae_all": float(error),
        "mse_all": float(error**2),
    }
    if digits:
        marks |= {"mae": float(error), "mse": float(error**2)}
        marks |= {f"{name}_parsed": hit for name, hit in hits.items()}
    return marks


def strict(reply: str) -> str | None:
    """The toolkit's parser. "There are 12", "12." and "1,000" all fail."""
    if found := re.search(r"</think>\s*(\d+)", reply):
        return found[1]
    said, _ = _apart(reply, "<think>", "</think>")
    _, boxes = _apart(said, "begin_of_box", "end_of_box")
    if boxes and (runs := re.findall(r"\d+", boxes[-1])):
        return str(runs[-1])
    return said.strip() if said.strip().isdecimal() else None


def lenient(reply: str) -> str | None:
    """Ours: think tags that hold just a number; or the last number outside them; or inside."""
    said, thoughts = _apart(reply, "<think>", "</think>")
    bare = [thought for thought in thoughts if WITH_COMMAS.fullmatch(thought.strip())]
    texts = (*bare[-1:], said, " ".join(thoughts))
    return next(
        (
            runs[-1]
            for text in texts
            if (runs := WITH_COMMAS.findall(re.sub(r"(?<=\d)\.\d+", "", text)))
        ),
        None,
    )


def _apart(text: str, opening: str, closing: str) -> tuple[str, list[str]]:
    """Return the text outside the marked blocks, and the blocks."""
    *closed, rest = text.split(closing)
    parts = [part.partition(opening) for part in closed]
    outside = "".join(before if mark else before + closing for before, mark, _ in parts) + rest
    return outside, [inside for _, mark, inside in parts if mark]
