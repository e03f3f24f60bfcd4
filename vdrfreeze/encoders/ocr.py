"""The `ocr` family: PP-OCR reads the words in the pixels, and the text family encodes them."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from PIL import Image

from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.text import TextEncoder, TextSettings
from vdrfreeze.formats.task import Word
from vdrfreeze.formats.vectors import Embedding

MIN_SIDE = 64
WIDEST_SHAPE = 3  # the detector enlarges the short side, so a thin strip is padded first


class OcrSettings(TextSettings, frozen=True):
    long_side: Annotated[int, msgspec.Meta(ge=MIN_SIDE, le=8192)]  # larger pages are shrunk
    least_confidence: float  # of a line that is kept


class OcrEncoder:
    def __init__(self, package: Package, settings: OcrSettings) -> None:
        self._text = TextEncoder(package, settings)
        self._long_side = settings.long_side
        self._engine = _engine(package, settings)

    def encode_pages(self, prepared: Sequence[Sequence[Word]]) -> list[Embedding]:
        return self._text.encode_pages(prepared)

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        return self._text.encode_queries(queries)

    def prepare(self, page: Image.Image) -> list[Word]:
        scale = min(1, self._long_side / max(page.size))
        width, height = (max(1, round(side * scale)) for side in page.size)
        least = max(MIN_SIDE, max(width, height) // WIDEST_SHAPE)
        canvas = Image.new("RGB", (max(width, least), max(height, least)), "white")
        canvas.paste(page.resize((width, height), Image.Resampling.LANCZOS))
        reading = self._engine(canvas)
        if not getattr(reading, "txts", None):
            return []
        words = []
        for line, pieces in zip(reading.txts, reading.word_results, strict=True):
            for text, corners in words_of_line(line, pieces):
                x, y = np.clip(np.mean(corners, axis=0) / (width, height), 0, 1)
                words.append(Word(text, x, y))
        return words


def words_of_line(line: str, pieces: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Join the engine's (text, confidence, corners) pieces wherever `line` has no space.

    It splits Latin words into letters when their line also holds Chinese. Chinese characters
    stay apart, since each is a token with a place of its own.
    """
    word, end = "", 0
    corners: list[Any] = []
    for text, _, box in pieces:
        start = line.find(text, end)
        if word and (start != end or _is_wide(word[-1]) or _is_wide(text[0])):
            yield word, corners
            word, corners = "", []
        word, corners, end = word + text, [*corners, *box], max(start, end) + len(text)
    if word:
        yield word, corners


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) == "W"


def _engine(package: Package, settings: OcrSettings) -> Any:
    """Start RapidOCR on our own sessions, so that it downloads nothing and picks no device."""
    detector, recogniser = package.graph("detector"), package.graph("recogniser")
    from rapidocr import RapidOCR  # only now that onnxruntime was imported without telemetry

    engine = RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.max_side_len": settings.long_side,
            "Global.return_word_box": True,
            "Global.text_score": settings.least_confidence,
            "Global.use_cls": False,
            "Rec.rec_batch_num": 1,  # in a batch, a line's reading depends on its neighbours
        }
    )
    for section, graph in ((engine.cfg.Det, detector), (engine.cfg.Rec, recogniser)):
        section._set_flag("allow_objects", True)
        section.session = graph.session
    return engine
