"""Cuts text into BM25's terms, by the rules of a language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import Stemmer  # type: ignore[import-not-found]

from vdrfreeze.formats.base import Settings

NO_TERM = -1  # the number of a token that is dropped
# The first word of a letter's name in Unicode, for the scripts that put no spaces between words.
SCRIPTS = {
    "CJK": "chinese",
    "HIRAGANA": "japanese",
    "KATAKANA": "japanese",
    "HANGUL": "korean",
    "THAI": "thai",
    "LAO": "lao",
    "KHMER": "khmer",
    "MYANMAR": "burmese",
    "TIBETAN": "tibetan",
}


class Language(Settings, frozen=True):
    """One entry of languages.toml."""

    codes: list[str]
    terms: Literal["stems", "words", "characters"]
    stopwords: str = ""


@cache
def languages() -> dict[str, Language]:
    """Return the rules of each language, by its English name."""
    table = Path(__file__).with_name("languages.toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, Language])


def language_named(text: str) -> str | None:
    """Return our name for a language such as French, fr, fr-CA or fra-Latn, or None."""
    wanted = re.split("[-_]", text.strip().lower())[0]
    return next((name for name, one in languages().items() if wanted in (name, *one.codes)), None)


def language_by_script(texts: Iterable[str]) -> str | None:
    """Return the language of texts of which most are in a script that is cut into characters."""
    votes: Counter[str | None] = Counter()
    for text in texts:
        scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in set(text)}
        # Japanese and Korean use Chinese characters too, so their own scripts come first.
        found = [name for script, name in reversed(SCRIPTS.items()) if script in scripts]
        votes[found[0] if found else None] += 1
    others = votes.pop(None, 0)
    if others >= votes.total():
        return None
    return votes.most_common(1)[0][0]


class Vocabulary(dict[str, int]):
    """Gives each token the number of its term, from 0. Each distinct token is stemmed only once."""

    def __init__(self, language: str) -> None:
        rules = languages()[language]
        super().__init__(dict.fromkeys(rules.stopwords.split(), NO_TERM))
        self.has_stopwords = bool(rules.stopwords)
        self.terms: dict[str, int] = {}
        self._by_character = rules.terms == "characters"
        self._stem = Stemmer.Stemmer(language, 0).stemWord if rules.terms == "stems" else str

    def tokens(self, text: str) -> Iterable[str]:
        """Return the characters of a text, or its runs of word characters, in lower case."""
        if self._by_character:
            return "".join(unicodedata.normalize("NFKC", text).lower().split())
        return text.lower().translate(_WORD_CHARACTERS).split()

    def numbers(self, text: str) -> list[int]:
        """Return the numbers of a text's terms."""
        return [number for token in self.tokens(text) if (number := self[token]) != NO_TERM]

    def __missing__(self, token: str) -> int:
        is_term = self._by_character or len(token) > 1
        number = self.terms.setdefault(self._stem(token), len(self.terms)) if is_term else NO_TERM
        self[token] = number
        return number


class _WordCharacters(dict[int, int]):
    """A table for `str.translate` that keeps letters, digits, marks and "_". The rest is space."""

    def __missing__(self, code: int) -> int:
        character = chr(code)
        is_mark = unicodedata.category(character).startswith("M")
        self[code] = code if character.isalnum() or character == "_" or is_mark else ord(" ")
        return self[code]


_WORD_CHARACTERS = _WordCharacters()
