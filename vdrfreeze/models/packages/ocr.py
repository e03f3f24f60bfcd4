"""The `ocr` family, with which stored packages and results read a page's pixels."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from PIL import Image

from vdrfreeze.content.text.pp_ocr import MIN_SIDE, LineReader
from vdrfreeze.formats.task import Word
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.packages.text import TextEncoder, TextSettings
from vdrfreeze.models.running import Package


class OcrSettings(TextSettings, frozen=True):
    """Defines the [pages] table of an `ocr` package."""

    long_side: Annotated[int, msgspec.Meta(ge=MIN_SIDE, le=8192)]  # larger pages are shrunk
    least_confidence: float  # a line that is read with less is dropped


class OcrEncoder:
    """Encodes a page as the `text-layer` family does, but from the words that OCR reads."""

    def __init__(self, package: Package, settings: OcrSettings) -> None:
        self._text = TextEncoder(package, settings)
        graphs = package.graph("detector"), package.graph("recogniser")
        self._reader = LineReader(
            *graphs, settings.long_side, settings.least_confidence, narrows=False
        )

    def encode_pages(self, prepared: Sequence[Sequence[Word]]) -> list[Embedding]:
        """Encode the words that `prepare` read from each page."""
        return self._text.encode_pages(list(map(self._text.prepare, prepared)))

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Encode queries with the text model alone."""
        return self._text.encode_queries(queries)

    def prepare(self, page: Image.Image) -> list[Word]:
        """Read a page's words by OCR, each with the centre of its box as x and y in 0..1."""
        return [word for line in self._reader.lines(page) for word in line.words]
