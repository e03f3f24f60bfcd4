"""The tables of scripts and of languages, and the names by which people call them."""

import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from vdrfreeze.errors import BadInput

LATIN = "latin"
FOLDER = Path(__file__).parent


class Script(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of scripts.toml."""

    languages: dict[str, str]  # each with its file for Tesseract, if it needs one
    also: list[str] = []  # other first words of its letters' names
    paired: bool = False  # BM25 cuts it into pairs of characters
    singles: bool = False  # one character may be a word
    spaced: bool = True  # it has spaces between words


class Stemming(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One entry of stemming.toml."""

    codes: list[str]
    terms: Literal["stems", "words", "characters"]
    stopwords: str = ""


@cache
def scripts() -> dict[str, Script]:
    """Return each script by its name."""
    return msgspec.toml.decode((FOLDER / "scripts.toml").read_bytes(), type=dict[str, Script])


@cache
def stemming() -> dict[str, Stemming]:
    """Return BM25's rules for each language that has any, by its English name."""
    return msgspec.toml.decode((FOLDER / "stemming.toml").read_bytes(), type=dict[str, Stemming])


@cache
def script_of(character: str) -> str | None:
    """Return the script of a letter or of its mark, or None for anything else."""
    if unicodedata.category(character)[0] not in "LM":
        return None
    word = unicodedata.name(character, "").partition(" ")[0].lower()
    return next((name for name, one in scripts().items() if word in (name, *one.also)), None)


def is_unspaced(character: str) -> bool:
    """Say whether no space belongs beside a character, as in Chinese and its punctuation."""
    if script := script_of(character):
        return not scripts()[script].spaced
    return unicodedata.east_asian_width(character) in "WF" and not character.isalnum()


def script_for(language: str) -> str:
    """Return the script in which a language is usually written."""
    return next((name for name, one in scripts().items() if language in one.languages), LATIN)


def tesseract_file(language: str) -> str:
    """Return the name of Tesseract's file for a language, or nothing if PP-OCR reads it."""
    return scripts()[script_for(language)].languages.get(language, "")


def usual_language(script: str) -> str:
    """Return the language to assume of a script."""
    return next(iter(scripts()[script].languages))


def named(text: str) -> str | None:
    """Return our name for a language such as French, fr, fr-CA or fra-Latn, or None."""
    return _names().get(re.split("[-_]", text.strip().lower())[0])


def require_named(text: str) -> str:
    """Return our name for a language that the user typed. Raises BadInput if it is unknown."""
    if language := named(text):
        return language
    advice = f"Use one of {', '.join(sorted({*_names().values()}))}, or its ISO code."
    raise BadInput(f"there are no rules for the language {text!r}", advice)


@cache
def _names() -> dict[str, str]:
    import pycld2

    files = {name: file for one in scripts().values() for name, file in one.languages.items()}
    names = {code: name.lower() for name, code in pycld2.LANGUAGES if name.lower() in files}
    names |= {
        spelling: name for name, file in files.items() for spelling in (name, file) if spelling
    }
    return names | {code: name for name, one in stemming().items() for code in (name, *one.codes)}
