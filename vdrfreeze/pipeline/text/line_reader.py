"""Reads the lines of a page with PP-OCR's two models."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vdrfreeze.formats.task import Word
from vdrfreeze.runtime.graph import Graph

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
        self, detector: Graph, recogniser: Graph, long_side: int, least_confidence: float
    ) -> None:
        self._long_side = long_side
        self._engine = _start_engine(detector, recogniser, long_side, least_confidence)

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
                x, y = np.clip(np.mean(corners, axis=0) / (width, height), 0, 1)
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
