"""Cuts text into BM25's terms: each script by its own rule, or all by MTEB's for one language."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import groupby
from operator import add

import Stemmer  # type: ignore[import-not-found]

from vdrfreeze.languages import known

NO_TERM = -1  # the number of a token that is dropped
ZERO_WIDTH_SPACE = "\u200b"
OPTIONAL_MARKS = ("hebrew", "arabic")  # their vowel points are written or left out at will
# Letters that a language's writers type as either of two code points
SAME_LETTERS = {
    "romanian": str.maketrans("şţ", "șț"),
    "persian": str.maketrans("يك", "یک"),
    "urdu": str.maketrans("يك", "یک"),
}


class Vocabulary(dict[str, int], ABC):
    """Gives each token the number of its term, from 0. Each distinct token is stemmed only once."""

    drops_common_terms = False  # those that nearly every page has

    def __init__(self) -> None:
        super().__init__()
        self.terms: dict[str, int] = {}

    @abstractmethod
    def tokens(self, text: str) -> Iterable[str]:
        """Return a text's tokens."""

    @abstractmethod
    def term(self, token: str) -> str | None:
        """Return a token's term, or None if it is dropped."""

    def numbers(self, text: str) -> list[int]:
        """Return the numbers of a text's terms."""
        return [number for token in self.tokens(text) if (number := self[token]) != NO_TERM]

    def __missing__(self, token: str) -> int:
        term = self.term(token)
        number = NO_TERM if term is None else self.terms.setdefault(term, len(self.terms))
        self[token] = number
        return number


class ByScript(Vocabulary):
    """Normalises text, and cuts each script by its rule and by its given or usual language.

    A paired script gives each two neighbouring characters. Any other gives its words, stemmed and
    without stopwords if its language has such rules.
    """

    def __init__(self, languages: Mapping[str, str]) -> None:
        super().__init__()
        self._rules = {
            script: _WordRules(languages.get(script) or known.usual_language(script))
            for script in known.scripts()
        }
        self._has_dotless_i = languages.get(known.LATIN) == "turkish"

    def tokens(self, text: str) -> Iterable[str]:
        if self._has_dotless_i:
            text = unicodedata.normalize("NFKC", text).replace("I", "ı")
        if text.isascii():
            return text.lower().translate(_WORD_CHARACTERS).split()
        folded = unicodedata.normalize("NFKC", text).replace("İ", "i").casefold()
        words = unicodedata.normalize("NFC", folded.translate(_SEARCHED_CHARACTERS)).split()
        if not any(map(_paired_script, set(folded))):
            return words
        return [token for word in words for token in _cut(word)]

    def term(self, token: str) -> str | None:
        if _paired_script(token[0]):
            return token
        scripts = () if token.isascii() else map(known.script_of, token)
        return self._rules[next(filter(None, scripts), known.LATIN)].term(token)


class ByMtebRule(Vocabulary):
    """Cuts all text as MTEB's baseline cuts one language: into characters, or into words."""

    def __init__(self, language: str) -> None:
        super().__init__()
        rules = known.stemming().get(language) or known.stemming()["other"]
        self.drops_common_terms = not rules.stopwords
        self._stopwords = set(rules.stopwords.split())
        self._by_character = rules.terms == "characters"
        self._stem = _stemmer(language)

    def tokens(self, text: str) -> Iterable[str]:
        if self._by_character:
            return "".join(unicodedata.normalize("NFKC", text).lower().split())
        return text.lower().translate(_WORD_CHARACTERS).split()

    def term(self, token: str) -> str | None:
        is_term = (self._by_character or len(token) > 1) and token not in self._stopwords
        return self._stem(token) if is_term else None


def mteb_language(queries: Iterable[str]) -> str:
    """Return the language for MTEB's rule: that of a paired script if most queries have one."""
    votes: Counter[str | None] = Counter()
    for query in queries:
        letters = {unicodedata.name(letter, "").partition(" ")[0].lower() for letter in set(query)}
        paired = [name for name, script in known.scripts().items() if script.paired]
        # Japanese and Korean use Chinese characters too, so their own scripts come first.
        found = [known.usual_language(s) for s in paired[::-1] if s in letters]
        if letters & {"hiragana", "katakana"} and found in ([], ["chinese"]):
            found = ["japanese"]
        votes[found[0] if found else None] += 1
    others = votes.pop(None, 0)
    return "english" if others >= votes.total() else str(votes.most_common(1)[0][0])


class _WordRules:
    """Turns one language's words into terms."""

    def __init__(self, language: str) -> None:
        rules = known.stemming().get(language)
        self._stopwords = set(rules.stopwords.casefold().split()) if rules else set()
        self._same_letters = SAME_LETTERS.get(language, {})
        self._stem = _stemmer(language)

    def term(self, word: str) -> str | None:
        if word in self._stopwords:
            return None
        return (
            self._stem(word.translate(self._same_letters) if self._same_letters else word) or word
        )


def _stemmer(language: str) -> Callable[[str], str]:
    rules = known.stemming().get(language)
    if rules is None or rules.terms != "stems":
        return str
    stem: Callable[[str], str] = Stemmer.Stemmer(language, 0).stemWord
    return stem


@cache
def _paired_script(character: str) -> str | None:
    script = known.script_of(character)
    return script if script and known.scripts()[script].paired else None


def _cut(word: str) -> Iterable[str]:
    """Cut a word where a paired script starts or ends, and that script into its pairs."""
    for script, characters in groupby(word, _paired_script):
        run = "".join(characters)
        if script is None or len(run) == 1:
            yield run
        else:
            yield from map(add, run, run[1:])
            if known.scripts()[script].singles:
                yield from run


class _WordCharacters(dict[int, int | None]):
    """A table for `str.translate` that keeps letters, digits, marks and "_". The rest is space."""

    def __missing__(self, code: int) -> int | None:
        self[code] = self.translated(chr(code))
        return self[code]

    def translated(self, character: str) -> int | None:
        is_mark = unicodedata.category(character).startswith("M")
        return ord(character if character.isalnum() or character == "_" or is_mark else " ")


class _SearchedCharacters(_WordCharacters):
    """Also drops what readers do not see or type: soft hyphens, joiners and optional marks."""

    def translated(self, character: str) -> int | None:
        category = unicodedata.category(character)
        is_optional = category in ("Mn", "Lm") and known.script_of(character) in OPTIONAL_MARKS
        if is_optional or (category == "Cf" and character != ZERO_WIDTH_SPACE):
            return None
        return super().translated(character)


_WORD_CHARACTERS = _WordCharacters()
_SEARCHED_CHARACTERS = _SearchedCharacters()
