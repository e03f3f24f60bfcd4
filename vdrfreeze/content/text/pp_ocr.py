"""Reads a page with PP-OCR, whichever way up it lies, and says whether that went well."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import detect, known
from vdrfreeze.workspace.runtime.graph import Graph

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
CORE_SECONDS_A_PAGE = 3  # for an estimate

# Recognition takes time in proportion to a line's width, and clear print needs less than it has.
NARROWING = 0.8
CLEAR_CONFIDENCE = 0.97  # a narrowed line that is read with less is read again, at its full width
UPRIGHT_ASPECT = 1.5  # a box that is so much taller than wide is turned by RapidOCR
LINE_HEIGHT = 48  # as the recogniser takes it
LINE_STEP = 8  # the width for which it gives one character or none

MIN_ASPECT = 5  # of a line's box. A shorter one may be a symbol, or part of a picture
MIN_PRINT = 15  # the length of all longer lines, in their heights, for a page to be judged
GUESSED_CONFIDENCE = 0.85  # letters of an unknown script are taken for others with less
MIN_DENSITY = 0.5  # characters to a line's height of its length. With fewer, most were skipped
MAX_MISSED = 0.5  # of that length
MIN_SIDE = 64
MAX_ASPECT_RATIO = 3  # the detector enlarges the short side, so a thin strip is padded first


class OcrLine(NamedTuple):
    """One line of text, as OCR read it."""

    words: list[Word]
    confidence: float
    width: float  # of its box, in pixels
    height: float


class LineReader:
    """Reads the lines of a page as it lies, with PP-OCR. Any number of threads may use it."""

    def __init__(
        self,
        detector: Graph,
        recogniser: Graph,
        long_side: int,
        least_confidence: float,
        narrows: bool,
    ) -> None:
        self._long_side = long_side
        self._engine = _start_engine(detector, recogniser, long_side, least_confidence)
        if narrows:
            self._engine.recognize_txt = partial(
                _recognise_narrowed, self._engine._load_rec_model()
            )
            self._engine.calc_word_boxes = _centres

    def lines(self, page: Image.Image) -> list[OcrLine]:
        """Return a page's lines from the top down. A word has the centre of its box, in 0..1.

        Lines in which nothing was recognised come first, and have no words.
        """
        scale = min(1, self._long_side / max(page.size))
        width, height = (max(1, round(side * scale)) for side in page.size)
        min_side = max(MIN_SIDE, max(width, height) // MAX_ASPECT_RATIO)
        canvas = Image.new("RGB", (max(width, min_side), max(height, min_side)), "white")
        canvas.paste(page.resize((width, height), Image.Resampling.LANCZOS))
        reading, blank = self._read(canvas)
        lines = [OcrLine([], 0, *np.ptp(box, axis=0).tolist()) for box in blank]
        if not getattr(reading, "txts", None):
            return lines
        found = zip(reading.txts, reading.word_results, reading.scores, reading.boxes, strict=True)
        for line, pieces, confidence, box in found:
            words = []
            for text, corners in words_of_line(line, pieces):
                x, y = (np.array(corners).mean(axis=0) / (width, height)).clip(0, 1)
                words.append(Word(text, x, y))
            lines.append(OcrLine(words, confidence, *np.ptp(box, axis=0).tolist()))
        return lines

    def _read(self, canvas: Image.Image) -> tuple[Any, list[Any]]:
        """Run the engine's steps. Also return the boxes that it drops, having read nothing."""
        engine = self._engine
        original = engine.load_img(canvas)
        image, record = engine.preprocess_img(original)
        detected, turned, recognised, crops = engine.run_ocr_steps(image, record)
        boxes = () if detected.boxes is None else detected.boxes
        blank = [
            box.copy()
            for box, text in zip(boxes, recognised.txts or (), strict=False)
            if not text.strip()
        ]
        return engine.build_final_output(
            original, detected, turned, recognised, crops, record
        ), blank


class PpOcrReading(NamedTuple):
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


def read(reader: LineReader, page: Image.Image) -> PpOcrReading:
    """Read a page as it lies and, if that goes badly, turned. The surest reading counts."""
    readings = [PpOcrReading(reader.lines(page), 0)]
    lines = [line for line in readings[0].found if line.words]
    if _sure_length(lines) < UPRIGHT_SHARE * _length(lines):
        is_sideways = 2 * _length(filter(_is_level, lines)) < _length(lines)
        for turns in (1, 3) if is_sideways else (2,):
            readings.append(PpOcrReading(reader.lines(page.rotate(90 * turns, expand=True)), turns))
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


def words_of_line(line: str, pieces: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Join the OCR engine's pieces of a line into words, and yield each with its boxes' corners.

    A piece is (text, confidence, corners). The engine splits Latin words into letters when their
    line also holds Chinese, so pieces are joined wherever `line` has no space between them. Chinese
    characters stay apart, since each is a token with a position of its own.
    """
    word = ""
    corners: list[Any] = []
    end = 0  # of the previous piece, in `line`
    for text, _, box in pieces:
        start = line.find(text, end)
        if word and (start != end or _is_wide(word[-1]) or _is_wide(text[0])):
            yield word, corners
            word = ""
            corners = []
        word += text
        corners.extend(box)
        end = max(start, end) + len(text)
    if word:
        yield word, corners


def _is_wide(character: str) -> bool:
    """Tell whether a character is East Asian and full-width, as Chinese characters are."""
    return unicodedata.east_asian_width(character) == "W"


def _recognise_narrowed(recogniser: Any, crops: list[NDArray[np.uint8]]) -> Any:
    """Read lines narrowed and unpadded, and those that are then unclear as RapidOCR would."""
    import cv2
    from rapidocr.ch_ppocr_rec import TextRecInput

    unpadded = copy(recogniser)
    unpadded.rec_image_shape = [3, LINE_HEIGHT, 2 * LINE_STEP]
    narrowed = []
    for crop in crops:
        steps = NARROWING * crop.shape[1] / crop.shape[0] * LINE_HEIGHT / LINE_STEP
        narrowed.append(cv2.resize(crop, (LINE_STEP * max(2, round(steps)), LINE_HEIGHT)))
    read = unpadded(TextRecInput(narrowed, return_word_box=True))
    lines = list(zip(read.txts, read.scores, read.word_results, strict=True))
    for place, crop in enumerate(crops):
        if read.scores[place] < CLEAR_CONFIDENCE:
            again = recogniser(TextRecInput([crop], return_word_box=True))
            lines[place] = again.txts[0], again.scores[0], again.word_results[0]
    read.imgs = crops
    read.txts, read.scores, read.word_results = zip(*lines, strict=True)
    return read


def _centres(crops: Sequence[Any], boxes: NDArray[Any], read: Any) -> list[list[Any]]:
    """Return each line's pieces as RapidOCR would, but with a centre in place of four corners."""
    lines = []
    for corners, found in zip(boxes, read.word_results, strict=True):
        top_left, top_right, bottom_right, bottom_left = box = corners.astype(np.float64)
        width, height = np.linalg.norm(box[[1, 3]] - top_left, axis=1)
        if height >= UPRIGHT_ASPECT * width:  # it was turned, and so read from the top down
            top_right, bottom_left = bottom_left, top_right
        start, end = (top_left + bottom_left) / 2, (top_right + bottom_right) / 2
        pieces = []
        for letters, steps in zip(found.words, found.word_cols, strict=True):
            spans = [("".join(letters), (steps[0] + steps[-1]) / 2)]
            for text, step in (
                zip(letters, steps, strict=True) if any(map(_is_wide, letters)) else spans
            ):
                share = min(1, (step + 0.5) / found.line_txt_len)
                pieces.append((text, None, [start + share * (end - start)]))
        lines.append(pieces)
    return lines


def _start_engine(
    detector: Graph, recogniser: Graph, long_side: int, least_confidence: float
) -> Any:
    """Start RapidOCR on our own sessions, so that it downloads nothing and picks no device."""
    # RapidOCR imports onnxruntime, which loading the graphs has now done with telemetry off.
    from omegaconf import flag_override
    from rapidocr import RapidOCR

    engine = RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.max_side_len": long_side,
            "Global.return_word_box": True,
            "Global.text_score": least_confidence,
            "Global.use_cls": False,
            "Rec.rec_batch_num": 1,  # in a batch, a line's reading depends on its neighbours
        }
    )
    # RapidOCR takes a `session` from its configuration when it first reads a page. That
    # configuration is an OmegaConf tree, which holds only plain values unless told otherwise.
    for section, graph in ((engine.cfg.Det, detector), (engine.cfg.Rec, recogniser)):
        with flag_override(section, "allow_objects", True):
            section.session = graph.session
    return engine
