"""Reads pages by OCR, whichever way up they lie, with no cache. `stage` hands out this work."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from vdrfreeze import parallel
from vdrfreeze.encoders import families
from vdrfreeze.encoders.ocr import LineReader, OcrLine
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.task import Word
from vdrfreeze.pipeline.executor import Job
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.render import page_content
from vdrfreeze.pipeline.render.page_job import RenderInfo, RenderRequest
from vdrfreeze.runtime.graph import Device, Graph
from vdrfreeze.store.home import Store

READERS = ("pillow", "rapidocr", "opencv-python-headless")  # another version may read otherwise
LIBRARIES = ("onnxruntime", "onnxruntime-gpu", *READERS)
ROLES = ("detector", "recogniser")
LONG_SIDE = 1280  # larger pages are shrunk
LEAST_CONFIDENCE = 0.5  # a line that is read with less is dropped
SURE_CONFIDENCE = 0.95  # a line that is upside down seldom reaches this
UPRIGHT_SHARE = 0.6  # of the length of all lines: a page with this much read surely is not turned

RenderedPage = tuple[RenderRequest, RenderInfo]


def model_files() -> list[SourcedPin]:
    """Return the detector and the recogniser of ocr-minilm, which need no download."""
    spec, _ = families.find("ocr-minilm")
    files = [spec.files[role] for role in ROLES]
    return [(file.source, Pin(file.path, file.sha256 or "", file.size or 0)) for file in files]


def settings() -> dict[str, Any]:
    """Return what a result records about OCR."""
    models = {role: pin.sha256 for role, (_, pin) in zip(ROLES, model_files(), strict=True)}
    return {"long_side": LONG_SIDE, "least_confidence": LEAST_CONFIDENCE, **models}


@dataclass(frozen=True)
class ReadByOcr(Job[RenderedPage, PageText]):
    """Reads the pixels of pages that are in reading order."""

    models: Sequence[Pin]  # in the order of ROLES
    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[RenderedPage]
    ) -> Iterator[PageText]:
        reader = _reader(*map(store.path_of, self.models), machine.device)
        loaders = page_content.image_loaders(store, [request for request, _ in items], dict(items))
        return parallel.in_threads(lambda load: read(reader, load()), loaders, machine.threads)

    def blobs(self, items: Sequence[RenderedPage]) -> list[str]:
        pages = [info.blob or request.location.file.sha256 for request, info in items]
        return [pin.sha256 for pin in self.models] + pages

    def is_complete(self, items: Sequence[RenderedPage], outputs: Sequence[PageText]) -> bool:
        return len(outputs) == len(items)


def read(reader: LineReader, page: Image.Image) -> PageText:
    """Read a page as it lies and, if that goes badly, turned. The surest reading counts.

    Positions are on the page as it lies, whichever reading counts.
    """
    lines = reader.lines(page)
    readings = {0: lines}  # by the number of quarter turns, anticlockwise
    if _sure_length(lines) < UPRIGHT_SHARE * _length(lines):
        is_sideways = 2 * _length(filter(_is_level, lines)) < _length(lines)
        for turns in (1, 3) if is_sideways else (2,):
            readings[turns] = reader.lines(page.rotate(90 * turns, expand=True))
    best = max(readings, key=lambda turns: _sure_length(readings[turns]))
    kept = (line for line in readings[best] if line.confidence >= LEAST_CONFIDENCE)
    words = (_turned_back(word, best) for line in kept for word in line.words)
    return PageText.of_words("ocr", words)


def _is_level(line: OcrLine) -> bool:
    return line.width >= line.height


def _length(lines: Iterable[OcrLine]) -> float:
    return sum(max(line.width, line.height) for line in lines)


def _sure_length(lines: Iterable[OcrLine]) -> float:
    """Return the length of the lines that are level, and were read with high confidence."""
    return _length(line for line in lines if _is_level(line) and line.confidence >= SURE_CONFIDENCE)


def _turned_back(word: Word, turns: int) -> Word:
    for _ in range(turns):
        word = Word(word.text, 1 - word.y, word.x)
    return word


@cache
def _reader(detector: Path, recogniser: Path, device: Device) -> LineReader:
    """Load the models once for the process. Unsure lines are kept, to tell how a page lies."""
    return LineReader(Graph(detector, device), Graph(recogniser, device), LONG_SIDE, 0)
