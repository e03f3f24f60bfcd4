"""Builds the words of a text layer from its characters, where MuPDF's own words go wrong.

TeX draws an accent apart from its letter. Under /ActualText, MuPDF repeats the last letter of an
Indic cluster, starts a new line within a word, and adds no space at a gap.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

ACCENTS = dict(
    zip(
        "`´ˆ^˜~¯˘˙¨˚˝ˇ¸˛",
        "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
INDIC = re.compile("[\u0900-\u0dff]")
NEEDS_MENDING = re.compile(f"{INDIC.pattern}|[{re.escape(''.join(ACCENTS))}]")
DOTTED = {"ı": "i", "ȷ": "j"}  # TeX puts an accent on the dotless letter
WORD_GAP = 0.15  # as a share of the line's height


class Box(NamedTuple):
    """A character or a word, with its edges on the page as it is stored, and its line's number."""

    left: float
    top: float
    right: float
    bottom: float
    text: str
    line: int


def of_page(raw: dict[str, Any]) -> list[Box]:
    """Return the words of a page that MuPDF has given as a "rawdict"."""
    lines: list[list[Box]] = []
    for line in (line for block in raw["blocks"] for line in block.get("lines", ())):
        found = (one for span in line["spans"] for one in span["chars"])
        characters = [Box._make((*one["bbox"], one["c"], len(lines))) for one in found]
        if characters and lines and _continues(lines[-1], characters[0]):
            lines[-1] += (one._replace(line=len(lines) - 1) for one in characters)
        elif characters:
            lines.append(characters)
    return [word for line in lines for word in _words(_without_repeats(_with_accents(line)))]


def _continues(line: Sequence[Box], first: Box) -> bool:
    """Say whether what MuPDF took for a new line starts within the last one's final letters."""
    last = line[-1]
    height = last.bottom - last.top
    is_level = abs(first.bottom - last.bottom) < height / 2
    is_near = last.left - height < first.left < last.right + WORD_GAP * height
    return (
        is_level
        and is_near
        and bool(NEEDS_MENDING.match(last.text + first.text) or first.text in ACCENTS)
    )


def _with_accents(line: list[Box]) -> list[Box]:
    """Attach each accent to the neighbouring letter that it is drawn over or under."""
    mended = list(line)
    for place in reversed([n for n, one in enumerate(line) if one.text in ACCENTS]):
        accent = mended[place]
        middle = (accent.left + accent.right) / 2
        for near in (place + 1, place - 1, place + 2, place - 2):
            letter = mended[near] if 0 <= near < len(mended) else accent
            if (
                letter.text[0].isalpha()
                and letter.text not in ACCENTS
                and letter.left < middle < letter.right
            ):
                composed = DOTTED.get(letter.text, letter.text) + ACCENTS[accent.text]
                mended[near] = letter._replace(text=unicodedata.normalize("NFC", composed))
                first, last = sorted((place, near))
                is_between = last - first == 2 and mended[first + 1].text.isspace()
                for gone in sorted([place, *([first + 1] if is_between else [])], reverse=True):
                    del mended[gone]
                break
    return mended


def _without_repeats(line: Sequence[Box]) -> list[Box]:
    """Drop the second of two equal Indic characters, if one of them takes no room of its own."""
    kept: list[Box] = []
    for one in line:
        if kept and one.text == kept[-1].text and INDIC.match(one.text) and not one.text.isdigit():
            is_mark = unicodedata.category(one.text).startswith("M")
            room = min(box.right - box.left for box in (one, kept[-1]))
            if is_mark or room < 0.01 or abs(one.left - kept[-1].left) < 0.01:
                kept[-1] = kept[-1]._replace(right=max(one.right, kept[-1].right))
                continue
        kept.append(one)
    return kept


def _words(line: Sequence[Box]) -> Iterator[Box]:
    word = None
    for one in line:
        gap = one.left - word.right if word else 0
        is_apart = INDIC.match(one.text) and gap > WORD_GAP * (one.bottom - one.top)
        if word and (one.text.isspace() or is_apart):
            yield word
            word = None
        if not one.text.isspace():
            word = one if word is None else _joined(word, one)
    if word:
        yield word


def _joined(word: Box, one: Box) -> Box:
    corners = *map(min, word[:2], one[:2]), *map(max, word[2:4], one[2:4])
    return Box(*corners, word.text + one.text, word.line)  # type: ignore[arg-type, call-arg]
