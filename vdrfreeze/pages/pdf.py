"""Renders PDFs and reads their text layers, in a worker process and within a time limit."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from PIL import Image

from vdrfreeze import limits
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.task import Location, Word
from vdrfreeze.pages import containers, worker

if TYPE_CHECKING:
    from vdrfreeze.pages.mupdf import Document

Outcome = TypeVar("Outcome")

SECONDS_VARIABLE = "VDRFREEZE_PAGE_SECONDS"
SLOW_ADVICE = (
    f"Lower --dpi, allow more seconds with {SECONDS_VARIABLE}, "
    "or replace the page with an image of it."
)


class PdfFacts(NamedTuple):
    """What opening a PDF shows."""

    pages: int
    repaired: bool  # MuPDF had to rebuild the file's index
    wraps: str | None  # what it is, if its pages only stand in for its real content
    attachments: list[str]  # the names of the files that are embedded in it


class TooSlow(BadInput):
    """A page took longer than the limit, which on a faster machine it might not."""


class Pdf:
    """Holds an open PDF, for one thread. Several may be at work at once, each in its own process.

    `mupdf.Document` describes the methods and their errors. Work on a page also raises TooSlow.
    """

    def __init__(self, path: Path, location: Location) -> None:
        self._file = (path.absolute(), location)
        self._name = containers.describe(location)
        self._worker = worker.PdfWorker.hire()
        try:
            self.facts = self._call(self._name, 0, _facts)
        except BadInput:
            self._worker.release()
            raise
        self.pages = self.facts.pages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None or issubclass(error, BadInput):
            self._worker.call(0, _close)
            self._worker.release()
        else:
            self._worker.stop()

    def render(self, index: int, settings: RenderSettings) -> tuple[Image.Image, list[str]]:
        """Render a page to RGB, and return it with MuPDF's distinct warnings about it."""
        return self.on_page(index, partial(_render, index, settings))

    def words(self, index: int, settings: RenderSettings) -> list[Word]:
        """Return the words of a page's text layer, in the layer's own order."""
        return self.on_page(index, partial(_words, index, settings))

    def only(self, kept: Sequence[bool], blank_the_rest: bool) -> bytes:
        """Return a new PDF of the pages for which `kept` is true, with nothing of the others."""
        return self._call(self._name, 0, partial(_only, kept, blank_the_rest))

    def on_page(self, index: int, work: Callable[["Document"], Outcome]) -> Outcome:
        """Return `work(document)`, which the worker computes within one page's time limit."""
        page = f"{self._name}, page {index + 1},"
        return self._call(page, _seconds_a_page(), work)

    def _call(self, what: str, seconds: int, work: Callable[["Document"], Outcome]) -> Outcome:
        try:
            return self._worker.call(seconds, partial(_with_document, self._file, work))
        except worker.OutOfTime as error:
            problem = f"{what} is too slow to draw: it takes more than {seconds:,} s"
            raise TooSlow(problem, SLOW_ADVICE) from error
        except (worker.Died, MemoryError) as error:
            raise Unavailable(
                f"{what} ended the process that was reading it, perhaps for lack of memory",
                "Finished work is kept. Lower --dpi, or run again with fewer --threads.",
            ) from error


def mupdf_version() -> str:
    """Return the version of the MuPDF library that draws the pages."""
    hired = worker.PdfWorker.hire()
    version = hired.call(0, _version)
    hired.release()
    return version


def _seconds_a_page() -> int:
    text = os.environ.get(SECONDS_VARIABLE) or str(limits.PAGE_SECONDS)
    limits.require_integer(SECONDS_VARIABLE, int(text) if text.isdecimal() else text, 1, 10**6)
    return int(text)


# The rest runs in a worker, which alone has to spend the time to import PyMuPDF.


@lru_cache(1)
def _open(path: Path, location: Location) -> "Document":
    from vdrfreeze.pages.mupdf import Document

    return Document(path, location)


def _with_document(file: tuple[Path, Location], work: Callable[["Document"], Outcome]) -> Outcome:
    return work(_open(*file))


def _facts(document: "Document") -> PdfFacts:
    return PdfFacts(*document.facts())


def _render(
    index: int, settings: RenderSettings, document: "Document"
) -> tuple[Image.Image, list[str]]:
    return document.render(index, settings)


def _words(index: int, settings: RenderSettings, document: "Document") -> list[Word]:
    return document.words(index, settings)


def _only(kept: Sequence[bool], blank_the_rest: bool, document: "Document") -> bytes:
    return document.only(kept, blank_the_rest)


def _version() -> str:
    from vdrfreeze.pages.mupdf import VERSION

    return VERSION


def _close() -> None:
    _open.cache_clear()
