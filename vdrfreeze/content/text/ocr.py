"""Reads pages by OCR, with no cache. `stage` hands out this work.

PP-OCR reads Latin letters, Chinese and Japanese, and Tesseract the other scripts.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
from PIL import Image

from vdrfreeze import parallel
from vdrfreeze.content import page_job
from vdrfreeze.content.page_job import RenderInfo, RenderRequest
from vdrfreeze.content.text import pp_ocr, printed, tesseract
from vdrfreeze.content.text.pp_ocr import LineReader
from vdrfreeze.formats.base import Pin, Record, convert
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.formats.task import Word
from vdrfreeze.languages import detect
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.runtime.graph import Device, Graph
from vdrfreeze.workspace.store.home import Store

READERS = ("pillow", "rapidocr", "opencv-python-headless")  # another version may read otherwise
LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "pymupdf", *detect.LIBRARIES, *READERS)

RenderedPage = tuple[RenderRequest, RenderInfo]


class Read(Record, frozen=True):
    """What OCR made of a page."""

    text: PageText
    is_unread: bool = False  # it has print that no engine could read


class Engines(NamedTuple):
    """What reads a page."""

    lines: LineReader
    folder: Path  # of Tesseract's files
    languages: Sequence[str]  # the names of those files
    as_printed: bool  # False: the words are left as PP-OCR gives them


def settings(files: Sequence[Pin], narrows: bool) -> dict[str, Any]:
    """Return what a result records about OCR that had these files of Tesseract's."""
    common = {"long_side": pp_ocr.LONG_SIDE, "least_confidence": pp_ocr.LEAST_CONFIDENCE}
    models = {role: pin.sha256 for role, pin in pp_ocr.MODELS.items()}
    if narrows:
        common |= {"narrowing": pp_ocr.NARROWING, "clear_confidence": pp_ocr.CLEAR_CONFIDENCE}
    return common | models | ({"tesseract": msgspec.to_builtins(files)} if files else {})


def language_files(record: TextRecord) -> list[Pin]:
    """Return the files of Tesseract's that `settings` recorded."""
    return convert((record.ocr or {}).get("tesseract", []), list[Pin], "the settings of OCR", "")


@dataclass(frozen=True)
class ReadByOcr(Job[RenderedPage, Read]):
    """Reads the pixels of pages that are in reading order."""

    language_files: Sequence[Pin]
    as_printed: bool
    narrows: bool
    resource = "encoder"

    def run(self, store: Store, machine: Machine, items: Sequence[RenderedPage]) -> Iterator[Read]:
        reader = _reader(*map(store.path_of, pp_ocr.MODELS.values()), machine.device, self.narrows)
        loaders = page_job.image_loaders(store, [request for request, _ in items], dict(items))
        names = [Path(pin.path).stem for pin in self.language_files]
        with TemporaryDirectory() as folder:
            for name, pin in zip(names, self.language_files, strict=True):
                shutil.copyfile(store.path_of(pin), Path(folder, name + tesseract.SUFFIX))
            engines = Engines(reader, Path(folder), names, self.as_printed)
            yield from parallel.in_threads(
                lambda load: read(engines, load()), loaders, machine.threads
            )

    def blobs(self, items: Sequence[RenderedPage]) -> list[str]:
        pages = [info.blob or request.location.file.sha256 for request, info in items]
        return [pin.sha256 for pin in (*pp_ocr.MODELS.values(), *self.language_files)] + pages


def read(engines: Engines, page: Image.Image) -> Read:
    """Read a page. Positions are on the page as it lies, whichever way it had to be turned.

    Tesseract goes first if it has any language, since PP-OCR would pass over a few foreign lines.
    """

    def by_tesseract(turns: int) -> tesseract.TesseractReading:
        turned = page.rotate(90 * turns, expand=True)
        return tesseract.read(turned, engines.folder, engines.languages)

    upright = by_tesseract(0) if engines.languages else None
    if upright and upright.is_sure:
        return Read(_text(upright.lines, 0))
    reading = pp_ocr.read(engines.lines, page)
    if not engines.as_printed:
        words = (_turned_back(word, reading.turns) for line in reading.lines for word in line)
        return Read(PageText.of_words("ocr", words))
    if upright and reading.is_unread:
        readings = [upright]
        while len(readings) < 4 and not readings[-1].is_sure:
            readings.append(by_tesseract(len(readings)))
        turns, best = max(enumerate(readings), key=lambda pair: pair[1].merit)
        if best.is_usable:
            return Read(_text(best.lines, turns))
    elif upright and upright.is_usable and upright.letters > 2 * _characters(reading.lines):
        return Read(_text(upright.lines, 0))  # too little print for PP-OCR to know what it missed
    return Read(_text(reading.lines, reading.turns), reading.is_unread)


def _characters(lines: Iterable[Sequence[Word]]) -> int:
    return sum(len(word.text) for line in lines for word in line)


def _text(lines: Iterable[Sequence[Word]], turns: int) -> PageText:
    return printed.of_lines("ocr", ([_turned_back(w, turns) for w in line] for line in lines))


def _turned_back(word: Word, turns: int) -> Word:
    for _ in range(turns):
        word = Word(word.text, 1 - word.y, word.x)
    return word


@cache
def _reader(detector: Path, recogniser: Path, device: Device, narrows: bool) -> LineReader:
    """Load the models once for the process. Unsure lines are kept, to tell how a page lies."""
    return LineReader(
        Graph(detector, device), Graph(recogniser, device), pp_ocr.LONG_SIDE, 0, narrows
    )
