"""Reads the text layers of PDF pages, with no cache, and judges whether each is the page's text.

Each test must seldom fire on an ordinary PDF. docs/systems.md has how often they do.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vdrfreeze import parallel
from vdrfreeze.content import page_job
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.text import printed
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.page_text import NO_TEXT, PageText
from vdrfreeze.formats.task import Location, Word
from vdrfreeze.languages import detect, known
from vdrfreeze.pages import worker
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.home import Store

if TYPE_CHECKING:
    from vdrfreeze.pages.mupdf import Document

PAGES_PER_JOB = 100
LIBRARIES = ("pymupdf", *detect.LIBRARIES)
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


@dataclass(frozen=True)
class ReadLayers(Job[RenderRequest, PageText]):
    """Reads the text layers of PDF pages that are in reading order."""

    as_printed: bool  # False: the words are left as MuPDF gives them
    is_judged: bool  # a layer that is not the page's text counts as none

    def run(
        self, store: Store, machine: Machine, items: Sequence[RenderRequest]
    ) -> Iterator[PageText]:
        batches = [
            (path, batch)
            for path, requests in page_job.by_file(store, items)
            for batch in parallel.batches(requests, PAGES_PER_JOB)
        ]
        workers = min(machine.threads, len(items) // (2 * PAGES_PER_JOB) + 1)
        for texts in parallel.in_threads(self._read_pages, batches, workers):
            yield from texts
        worker.stop_idle(keep=1)

    def blobs(self, items: Sequence[RenderRequest]) -> Iterable[str]:
        return (request.location.file.sha256 for request in items)

    def is_repeatable(
        self,
        store: Store,
        machine: Machine,
        items: Sequence[RenderRequest],
        outputs: Sequence[PageText],
    ) -> bool:
        return list(self.run(store, machine, items[:1])) == [outputs[0]]

    def _read_pages(self, batch: tuple[Path, list[RenderRequest]]) -> list[PageText]:
        from vdrfreeze.pages.pdf import Pdf

        path, requests = batch
        with Pdf(path, requests[0].location) as pdf:
            return [pdf.on_page(one.location.index, partial(self._read, one)) for one in requests]

    def _read(self, request: RenderRequest, document: "Document") -> PageText:
        """Run in the PDF's worker."""
        index = request.location.index
        settings = request.settings
        assert isinstance(settings, RenderSettings)  # as `request_for` made them
        lines = document.lines(index, settings, self.as_printed)
        words = [word for line in lines for word in line]
        is_judged = self.is_judged and words
        if is_judged and (is_garbled(words) or hides_a_scan(document, index, settings, words)):
            return NO_TEXT
        return (
            printed.of_lines("layer", lines)
            if self.as_printed
            else PageText.of_words("layer", words)
        )


def request_for(location: Location, render: RenderSettings) -> RenderRequest:
    """Return the request for a PDF page's layer. Of the render settings, only the box matters."""
    return RenderRequest(location, RenderSettings(box=render.box))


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
