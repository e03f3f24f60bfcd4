"""Reads a page with PP-OCR, whichever way up it lies, and says whether that went well."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import Image

from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import detect, known
from vdrfreeze.pipeline.text.line_reader import LineReader, OcrLine

MODELS = {
    "detector": Pin(
        "PP-OCRv6_det_small.onnx",
        "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f",
        9929594,
    ),
    "recogniser": Pin(
        "PP-OCRv6_rec_small.onnx",
        "6f327246b50388f3c176ae304bd95767ea6dc0c9ae92153ef8cbe210b3c14884",
        21234383,
    ),
}
LONG_SIDE = 1280  # larger pages are shrunk
LEAST_CONFIDENCE = 0.5  # a line that is read with less is dropped
SURE_CONFIDENCE = 0.95  # a line that is upside down seldom reaches this
UPRIGHT_SHARE = 0.6  # of the length of all lines: a page with this much read surely is not turned
CORE_SECONDS_A_PAGE = 3.5  # for an estimate

MIN_ASPECT = 5  # of a line's box. A shorter one may be a symbol, or part of a picture
MIN_PRINT = 15  # the length of all longer lines, in their heights, for a page to be judged
GUESSED_CONFIDENCE = 0.85  # letters of an unknown script are taken for others with less
MIN_DENSITY = 0.5  # characters to a line's height of its length. With fewer, most were skipped
MAX_MISSED = 0.5  # of that length


class Reading(NamedTuple):
    """A page's lines, as they lie after so many quarter turns, anticlockwise."""

    found: list[OcrLine]
    turns: int

    @property
    def lines(self) -> list[list[Word]]:
        """The words of the lines that are kept."""
        return [line.words for line in self.found if line.confidence >= LEAST_CONFIDENCE]

    @property
    def is_unread(self) -> bool:
        """Whether the page has print, most of which was skipped, guessed, or lost its accents."""
        long = [line for line in self.found if _aspect(line) >= MIN_ASPECT]
        if sum(map(_aspect, long)) < MIN_PRINT:
            return False
        if _length(filter(_is_missed, long)) > MAX_MISSED * _length(long):
            return True
        text = " ".join(word.text for line in long for word in line.words)
        parts = detect.split(text)
        is_greek = 2 * len(parts.get("greek", "")) > len(text)
        return is_greek or detect.of_text(parts.get(known.LATIN, "")) == "vietnamese"


def model_files() -> list[SourcedPin]:
    """Return the detector and the recogniser, which RapidOCR's package holds."""
    return [(Source(package="rapidocr/models"), pin) for pin in MODELS.values()]


def read(reader: LineReader, page: Image.Image) -> Reading:
    """Read a page as it lies and, if that goes badly, turned. The surest reading counts."""
    readings = [Reading(reader.lines(page), 0)]
    lines = [line for line in readings[0].found if line.words]
    if _sure_length(lines) < UPRIGHT_SHARE * _length(lines):
        is_sideways = 2 * _length(filter(_is_level, lines)) < _length(lines)
        for turns in (1, 3) if is_sideways else (2,):
            readings.append(Reading(reader.lines(page.rotate(90 * turns, expand=True)), turns))
    return max(readings, key=lambda reading: _sure_length(reading.found))


def _is_level(line: OcrLine) -> bool:
    return line.width >= line.height


def _aspect(line: OcrLine) -> float:
    return max(line.width, line.height) / max(1, min(line.width, line.height))


def _is_missed(line: OcrLine) -> bool:
    characters = sum(len(word.text) for word in line.words)
    return line.confidence < GUESSED_CONFIDENCE or characters < MIN_DENSITY * _aspect(line)


def _length(lines: Iterable[OcrLine]) -> float:
    return sum(max(line.width, line.height) for line in lines)


def _sure_length(lines: Sequence[OcrLine]) -> float:
    """Return the length of the lines that are level, and were read with high confidence."""
    return _length(line for line in lines if _is_level(line) and line.confidence >= SURE_CONFIDENCE)
