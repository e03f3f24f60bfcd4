"""Finds the languages of texts with CLD2, which says when it cannot tell."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

import pycld2

from vdrfreeze.languages import known

LIBRARIES = ("pycld2",)
CHARACTERS = 2000  # of each text that are looked at
MIN_SHARE = 0.05  # of all letters, for a script or a language to count
SURE_BYTES = 250  # about three sentences
MAX_IN_A_SCRIPT = 4

ByScript = dict[str, list[str]]  # each script's languages, the commonest first


def of_text(text: str) -> str | None:
    """Return the language that a text is mostly in, or None if that cannot be told."""
    letters = text[:CHARACTERS].translate(_LETTERS)
    is_reliable, _, ((name, code, _, _), *_) = pycld2.detect(letters, isPlainText=True)
    if not is_reliable or code == "un":
        return None
    return known.named(code) or known.named(name) or "other"


def by_script(texts: Iterable[str], stated: Sequence[str] = ()) -> ByScript:
    """Return the languages of each script that has a fair share of some texts, or that is `stated`.

    Texts that are too short to tell are looked at together. What is found in little text is only
    a guess: a stated language overrules it, and otherwise it follows the script's usual language.
    """
    letters: Counter[str] = Counter()
    recognised: dict[str, Counter[str]] = defaultdict(Counter)
    untold: dict[str, list[str]] = defaultdict(list)
    for text in texts:
        for script, part in split(text[:CHARACTERS]).items():
            letters[script] += len(part.encode())
            if language := of_text(part):
                recognised[script][language] += len(part.encode())
            else:
                untold[script].append(part)
    for script, parts in untold.items():
        if language := of_text(" ".join(parts)):
            recognised[script][language] += sum(len(part.encode()) for part in parts)

    found: ByScript = defaultdict(list)
    for language in stated:
        found[known.script_for(language)].append(language)
    least = MIN_SHARE * letters.total()
    for script in (script for script, count in letters.most_common() if count >= least):
        common = recognised[script].most_common(MAX_IN_A_SCRIPT)
        sure = [language for language, count in common if count >= max(least, SURE_BYTES)]
        guessed = [language for language, count in common if count >= least]
        if not sure and not found[script]:
            found[script].append(known.usual_language(script))
        found[script] += sure if script in map(known.script_for, stated) else guessed
    return {script: list(dict.fromkeys(found[script])) for script in sorted(found)}


def split(text: str) -> dict[str, str]:
    """Return the words of a text that are in each script."""
    if text.isascii():
        latin = " ".join(text.translate(_LETTERS).split())
        return {known.LATIN: latin} if latin else {}
    parts: dict[str, list[str]] = defaultdict(list)
    for word in text.translate(_LETTERS).split():
        for script, letters in (
            [(known.LATIN, word)] if word.isascii() else groupby(word, known.script_of)
        ):
            parts[str(script)].append("".join(letters))
    return {script: " ".join(words) for script, words in parts.items()}


class _Letters(dict[int, int]):
    """A table for `str.translate` that keeps the letters of known scripts. The rest is space."""

    def __missing__(self, code: int) -> int:
        self[code] = code if known.script_of(chr(code)) else ord(" ")
        return self[code]


_LETTERS = _Letters()
