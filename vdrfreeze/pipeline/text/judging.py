"""Judges whether a text layer is the page's text, for `--text auto`. If not, OCR reads the page.

Each test must seldom fire on an ordinary PDF. docs/systems.md has how often they do.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import detect, known

if TYPE_CHECKING:
    from vdrfreeze.pages.mupdf import Document

MAX_UNMAPPED = 0.3  # of the characters: private use, controls, unassigned and U+FFFD
MIN_LETTERS = 24  # with fewer, letters cannot be told from abbreviations
MAX_ODD_WORDS = 0.4  # of the letters, in a text of no known language
MAX_ACCENTED = 0.6  # of the Latin letters: another code page, read as a Western one
MAX_STRAY = 0.03  # of the letters of another script: rare Latin ones that are in no Latin word
MAX_ODD_CASE = 0.05  # of the Cyrillic words: those with a capital after a small letter
MAX_UNIT = 3  # letters of a word such as kWh
WORD = re.compile(r"[^\W\d_]{3,}")
UNSPEAKABLE = re.compile(r"[^aeiouyà-ɏḀ-ỿ]{4}|^[^aeiouyà-ɏḀ-ỿ]+$|^[aeiouy]+$")
STRAY_LETTER = re.compile("(?<![a-zA-Z])[\u0100-\u02af](?![a-zA-Z])")

MAX_STAMP = 600  # characters: a stamp, a page number or a notice of a few lines
MIN_PICTURE = 0.2  # of the page
MIN_PAPER = 0.6  # of the picture: it is light, and of one shade
MIN_STROKES = 150  # about those of three words
MAX_STROKE_WIDTH = 6  # pixels, on average, at `Document.pictures_beside_text`'s resolution
CONTRAST = 60  # grey levels, between ink and paper


def is_garbled(words: Sequence[Word]) -> bool:
    """Say whether the layer's characters are not those that the page shows."""
    text = " ".join(word.text for word in words)
    visible = sum(len(word.text) for word in words)
    is_unmapped = (
        one == "\ufffd" or unicodedata.category(one) in ("Co", "Cc", "Cn") for one in text
    )
    if sum(is_unmapped) > MAX_UNMAPPED * visible:
        return True
    parts = detect.split(text)
    return (
        _has_stray_letters(text, parts)
        or _is_unspeakable(parts.get(known.LATIN, ""), parts)
        or _has_odd_case(parts.get("cyrillic", ""))
    )


def hides_a_scan(
    document: "Document", index: int, settings: RenderSettings, words: Sequence[Word]
) -> bool:
    """Say whether a short layer lies over a picture of print that has far more text than it."""
    letters = sum(len(word.text) for word in words)
    if letters > MAX_STAMP:
        return False
    found = document.pictures_beside_text(index, settings, MIN_PICTURE)
    if found is None:
        return False
    grey, is_picture, is_text = found
    shades = grey[is_picture].astype(np.int16)
    paper = int(np.median(shades))
    if paper < 128 or np.mean(np.abs(shades - paper) < CONTRAST / 2) < MIN_PAPER:
        return False
    ink = grey < paper - CONTRAST
    starts = ink & ~np.roll(ink, 1, axis=1)
    unread = is_picture & ~is_text
    strokes = int((starts & unread).sum())
    is_print = (ink & unread).sum() <= MAX_STROKE_WIDTH * strokes
    return bool(is_print and strokes >= max(MIN_STROKES, int((starts & is_text).sum())))


def _has_stray_letters(text: str, parts: dict[str, str]) -> bool:
    """Look for glyphs that a font does not map, whose numbers come out as rare Latin letters."""
    foreign = sum(
        len(part) for script, part in parts.items() if script not in (known.LATIN, "greek")
    )
    strays = len(STRAY_LETTER.findall(text))
    return 2 * foreign > sum(map(len, parts.values())) and strays > max(1, MAX_STRAY * foreign)


def _has_odd_case(cyrillic: str) -> bool:
    """Look for one Cyrillic code page, or UTF-8, that was read as another."""
    words = [word for word in cyrillic.split() if len(word) > MAX_UNIT]
    odd = sum(any(a.islower() and b.isupper() for a, b in pairwise(word)) for word in words)
    return odd > max(1, MAX_ODD_CASE * len(words)) and detect.of_text(cyrillic) is None


def _is_unspeakable(latin: str, parts: dict[str, str]) -> bool:
    """Say whether Latin letters make most of a text, and yet no words of any language."""
    words = WORD.findall(latin.lower())
    letters = sum(map(len, words))
    if letters < MIN_LETTERS or 2 * len(latin) < sum(map(len, parts.values())):
        return False
    accented = sum(not letter.isascii() for word in words for letter in word)
    odd = sum(len(word) for word in words if UNSPEAKABLE.search(word))
    if accented > MAX_ACCENTED * letters:
        return True
    return odd > MAX_ODD_WORDS * letters and detect.of_text(latin) is None
