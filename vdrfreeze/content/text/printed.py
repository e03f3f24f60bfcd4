"""Makes a page's text as it is printed, from lines of words that a text layer or OCR gave."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.ranking import TextSource
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import known

SOFT_HYPHEN = "\u00ad"
BROKEN = re.compile(f"(.*\\w[\u0300-\u0dff]*)([-\u2010{SOFT_HYPHEN}])")
# Ligatures, and the shapes that Arabic letters take beside others
PRESENTATION_FORM = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]")
# A hyphen before one of these stands for the end of a later word: pre- and post-war
CONJUNCTIONS = {"and", "or", "und", "oder", "bzw.", "och", "og", "eller"}
LETTERS = re.compile(r"\w+(?:-\w+)*")


def of_lines(source: TextSource, lines: Iterable[Sequence[Word]]) -> PageText:
    """Return the text with broken words joined, and with no spaces within an unspaced script."""
    cleaned = [[part for word in line for part in _cleaned(word)] for line in lines]
    on_page = set(LETTERS.findall(" ".join(w.text for line in cleaned for w in line).lower()))
    pieces: list[Word] = []
    joined: set[int] = set()  # the numbers of the pieces that have no space before them
    for line in cleaned:
        for place, word in enumerate(line):
            last = pieces[-1].text if pieces else " "
            may_continue = place == 0 and word.text[0].isalnum() and word.text not in CONJUNCTIONS
            if may_continue and (broken := BROKEN.fullmatch(last)):
                start, is_one_piece = _mended(broken[1], broken[2], word.text, on_page)
                pieces[-1] = pieces[-1]._replace(text=start + word.text * is_one_piece)
                if is_one_piece:
                    continue
                joined.add(len(pieces))
            elif _has_no_space(last[-1], word.text[0], source, starts_line=place == 0):
                joined.add(len(pieces))
            pieces.append(word)
    visible = [word._replace(text=word.text.replace(SOFT_HYPHEN, "")) for word in pieces]
    return PageText.of_words(source, visible, joined)


def _cleaned(word: Word) -> list[Word]:
    text = PRESENTATION_FORM.sub(lambda form: unicodedata.normalize("NFKC", form[0]), word.text)
    parts = unicodedata.normalize("NFC", text).split()
    return [word._replace(text=part) for part in parts if part.strip(SOFT_HYPHEN)]


def _mended(start: str, hyphen: str, rest: str, on_page: Collection[str]) -> tuple[str, bool]:
    """Return what is left of a word that ends a line with a hyphen, and if `rest` is part of it.

    Nothing but the page tells a broken word from a compound. If that does not either, the hyphen
    goes and the two stay pieces, so that BM25 finds the whole and the parts.
    """
    first = "".join(LETTERS.findall(start.lower())[-1:])
    second = "".join(LETTERS.findall(rest.lower())[:1])
    if hyphen == SOFT_HYPHEN or first + second in on_page:
        return start, True
    is_compound = (
        f"{first}-{second}" in on_page
        or "-" in first + second
        or not (start[-1].isalpha() or start[-1] > "\u02ff")
        or not rest[0].isalpha()
        or (rest[0].isupper() and not rest[:2].isupper())
        or (start[-1].isupper() and start[-2:].isupper() and rest[0].islower())
    )
    return (start + "-", True) if is_compound else (start, False)


def _has_no_space(before: str, after: str, source: TextSource, starts_line: bool) -> bool:
    """Say whether two words belong together. OCR cuts an unspaced script anywhere."""
    if before.isascii() and after.isascii():
        return False
    scripts = {known.script_of(before), known.script_of(after)}
    if known.is_unspaced(before) and known.is_unspaced(after):
        return starts_line or source == "ocr" or scripts <= {"cjk", None}
    return source == "ocr" and not starts_line and "cjk" in scripts
