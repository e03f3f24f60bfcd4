"""Reads pages with the Tesseract that PyMuPDF holds, for scripts that PP-OCR cannot read."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import combinations, pairwise
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from rapidfuzz import fuzz

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import detect, known
from vdrfreeze.pages import worker

SUFFIX = ".traineddata"
LATIN_WORDS = "eng"  # the file that reads names and terms in Latin letters
SURE_AGREEMENT = 0.93
USABLE_AGREEMENT = 0.83  # another script, or a page that is turned, stays below this
MIN_LETTERS = 4
MIN_FOREIGN = 0.05  # of the text. Less may be misread Latin letters
CORE_SECONDS_A_PAGE = 10  # for an estimate
LONG_SIDE = 3400  # pixels: a page at about 300 dpi, which Tesseract was trained on
MAX_ENLARGEMENT = 2
DPI = 288
POINTS = 72
SECONDS_A_PAGE = 300
# MuPDF gives a reading only as a PDF, and loses the spaces and the order when it reads that back.
# So its few operators are read here: a font's size, a scale, a move, and a word.
OPERATOR = re.compile(r"([-\d.]+) (Tf|Tz)|([-\d.]+) ([-\d.]+) Td|(\[.*?\]TJ|<\w*>Tj)")
GLYPH_WIDTH = 0.5  # of the font's size
FULLER = 1.05  # times the characters: the reading at the larger size has skipped something
MIN_LINE = 12  # characters, for a part of a page to vouch for the rest

Lines = list[list[Word]]


class TesseractReading(NamedTuple):
    """The lines of a page, and how far a reading at another size agrees, from 0 to 1.

    MuPDF passes on no confidence. But print reads alike at both sizes, and guesses do not.
    """

    lines: list[list[Word]]
    agreement: float
    knows_latin: bool

    @property
    def letters(self) -> int:
        """The number of letters that were read."""
        return sum(map(str.isalpha, _bare(self.lines)))

    @property
    def is_usable(self) -> bool:
        """Whether this is the page's text, if with some mistakes."""
        return self.agreement >= USABLE_AGREEMENT and self.letters >= MIN_LETTERS

    @property
    def is_sure(self) -> bool:
        """Whether it is steady, and has text that PP-OCR could not read.

        Without the file for them, Latin letters are read as others, and as steadily.
        """
        text = " ".join(word.text for line in self.lines for word in line)
        foreign = sum(
            len(part) for script, part in detect.split(text).items() if script != known.LATIN
        )
        is_foreign = self.knows_latin and foreign > max(MIN_LETTERS, MIN_FOREIGN * len(text))
        is_recognised = known.tesseract_file(detect.of_text(text) or "")
        return self.agreement >= SURE_AGREEMENT and bool(is_foreign or is_recognised)

    @property
    def merit(self) -> tuple[bool, float]:
        """Orders the readings of one page."""
        return self.is_sure, self.agreement * self.is_usable


def read(page: Image.Image, folder: Path, languages: Sequence[str]) -> TesseractReading:
    """Read a page as it lies, with the files of these languages in `folder`."""
    scale = min(MAX_ENLARGEMENT, LONG_SIDE / max(page.size))
    hired = worker.PdfWorker.hire()

    def at(share: float) -> Lines:
        job = partial(_lines, page, scale * share, folder, "+".join(languages))
        return hired.call(SECONDS_A_PAGE, job)

    try:
        readings = [at(1), at(0.5)]
        if _agreed(*readings)[1] < SURE_AGREEMENT:
            readings.append(at(0.7))
    except (worker.OutOfTime, worker.Died) as error:
        problem = f"Tesseract could not finish a page, with {', '.join(languages)}"
        raise Unavailable(problem, "Check that the language files are whole.") from error
    hired.release()
    lines, agreement = max((_agreed(*pair) for pair in combinations(readings, 2)), key=_merit)
    return TesseractReading(lines, agreement, LATIN_WORDS in languages)


def _agreed(larger: Lines, smaller: Lines) -> tuple[Lines, float]:
    """Return the fuller of two readings, and how far the other agrees. Either may skip lines."""
    if len(_bare(smaller)) > FULLER * len(_bare(larger)):
        larger, smaller = smaller, larger
    whole, part = _bare(larger), _bare(smaller)
    agreement = fuzz.ratio(whole, part)
    if len(part) > max(MIN_LINE, len(whole) / 5) and len(smaller) < len(larger):
        known_lines = [_bare([line]) for line in larger]
        texts = (_bare([line]) for line in smaller)
        matched = sum(
            len(text) * max(fuzz.ratio(text, one) for one in known_lines) for text in texts
        )
        agreement = max(agreement, matched / len(part))
    return larger, agreement / 100


def _merit(agreed: tuple[Lines, float]) -> tuple[float, int]:
    lines, agreement = agreed
    return min(agreement, SURE_AGREEMENT), len(_bare(lines))


def _bare(lines: Iterable[Iterable[Word]]) -> str:
    return "".join(word.text for line in lines for word in line)


def _lines(page: Image.Image, scale: float, folder: Path, languages: str) -> list[list[Word]]:
    """Run in a worker, since MuPDF is not thread-safe."""
    import pymupdf

    size = max(1, round(page.width * scale)), max(1, round(page.height * scale))
    pixels = page.resize(size, Image.Resampling.LANCZOS).tobytes()
    pixmap = pymupdf.Pixmap(pymupdf.csRGB, *size, pixels, False)
    pixmap.set_dpi(DPI, DPI)
    try:
        with _quietly():
            pdf = pixmap.pdfocr_tobytes(compress=False, language=languages, tessdata=str(folder))
    except (RuntimeError, pymupdf.mupdf.FzErrorBase) as error:
        problem = f"Tesseract cannot use its files for {languages}: {error}"
        raise Unavailable(problem, "Install them again, and delete their pins.") from error
    with pymupdf.open("pdf", pdf) as document:
        operators = document[0].read_contents().decode("latin-1")
    return _parse(operators, *(side * POINTS / DPI for side in size))


def _parse(operators: str, width: float, height: float) -> list[list[Word]]:
    lines: list[list[Word]] = []
    state = {"Tf": 0.0, "Tz": 100.0}
    x = y = 0.0
    for number, name, across, up, shown in OPERATOR.findall(operators):
        if name:
            state[name] = float(number)
        elif across:
            x += float(across)
            y += float(up)
            if not lines or (
                abs(float(up)) > state["Tf"] / 2 and abs(float(across)) > 4 * state["Tf"]
            ):
                lines.append([])
        elif lines:
            codes = bytes.fromhex("".join(re.findall(r"<(\w*)>", shown)))
            text = codes.decode("utf-16-be", "ignore")
            length = len(text) * GLYPH_WIDTH * state["Tf"] * state["Tz"] / 100
            centre = (x + length / 2) / width, 1 - (y + state["Tf"] / 2) / height
            lines[-1].append(Word(text, *(min(1, max(0, value)) for value in centre)))
    return list(map(_with_whole_korean_words, lines))


def _with_whole_korean_words(line: Sequence[Word]) -> list[Word]:
    """Tesseract gives most Korean words syllable by syllable, so a lone one joins what follows."""
    words = list(line[:1])
    for before, word in pairwise(line):
        if len(before.text) == 1 and {*map(known.script_of, before.text + word.text[:1])} == {
            "hangul"
        }:
            words[-1] = words[-1]._replace(text=words[-1].text + word.text)
        else:
            words.append(word)
    return words


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep Tesseract's remarks on its own files out of the terminal."""
    sys.stderr.flush()
    saved = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
