"""Calls PyMuPDF, which is not thread-safe and cannot be interrupted. Use it through `pdf.Pdf`."""

import io
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pymupdf
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.task import Location, Word
from vdrfreeze.pages import containers, layer_words

VERSION: str = pymupdf.mupdf_version
WORD_FLAGS = pymupdf.TEXTFLAGS_WORDS & ~pymupdf.TEXT_PRESERVE_LIGATURES
DAMAGE_ADVICE = "Replace it with a good copy, or take it and its questions out of the benchmark."
LARGE_ADVICE = "Lower --dpi, or the dpi under `render` in benchmark.toml."
JPEG_SIDE = 65_500  # pixels
GLANCE_DPI = 100
GLANCE_SIDE = 1200  # pixels
PICTURES = ("fill-image", "fill-imgmask")

# MuPDF would print to stdout, which belongs to --json. Its messages are collected instead.
pymupdf.TOOLS.mupdf_display_errors(False)
pymupdf.TOOLS.mupdf_display_warnings(False)


class Document:
    """Holds an open PDF. Pages count from 0, by position: printed page labels play no part.

    Opening raises BadInput if the file is damaged, cut off, password-protected or too long, and any
    method does if it meets damage.
    """

    def __init__(self, path: Path, location: Location) -> None:
        self._name = containers.describe(location)
        data = containers.read_file(path, location)
        with self._damage_as_bad_input():
            self._document: Any = pymupdf.open(stream=data, filetype="pdf")
            if self._document.needs_pass:
                raise BadInput(
                    f"{self._name} is password-protected",
                    "Save a copy without the password, for example with qpdf --decrypt.",
                )
            pages: int = self._document.page_count
        if not self._document.is_pdf or pages == 0:
            raise BadInput(f"{self._name} is damaged or not a PDF: it has no pages", DAMAGE_ADVICE)
        if self._document.is_repaired and b"%%EOF" not in data[-4096:]:
            raise BadInput(f"{self._name} is damaged: its end is cut off", DAMAGE_ADVICE)
        limits.require_at_most(self._name, pages, limits.DOCUMENT_PAGES, "pages")

    def facts(self) -> tuple[int, bool, str | None, list[str]]:
        """Return the number of pages, and what the PDF holds beside them, as in `pdf.Facts`."""
        document = self._document
        repaired = bool(document.is_repaired)
        wraps = None
        attachments = []
        with suppress(BadInput), self._damage_as_bad_input():  # its pages may still be good
            catalog = document.pdf_catalog()
            if document.xref_get_key(catalog, "Collection")[0] != "null":
                wraps = "a portfolio"
            elif document.xref_get_key(catalog, "NeedsRendering")[1] == "true":
                wraps = "a dynamic XFA form"
            for number in range(document.embfile_count()):
                name = document.embfile_info(number)["filename"]
                attachments.append(name.encode(errors="replace").decode())
        return document.page_count, repaired, wraps, attachments

    def render(self, index: int, settings: RenderSettings) -> tuple[Image.Image, list[str]]:
        """Render a page to RGB, and return it with MuPDF's distinct warnings about it.

        Raises BadInput if the page is too large at this resolution.
        """
        pymupdf.TOOLS.reset_mupdf_warnings()
        with self._damage_as_bad_input():
            page = self._page(index, settings)
            pixels = math.ceil(page.rect.width * page.rect.height * (settings.dpi / 72) ** 2)
            where = f"{self._name}, page {index + 1} at {settings.dpi} dpi,"
            if pixels > limits.PAGE_PIXELS:
                problem = f"{where} has {pixels:,} pixels, and the limit is {limits.PAGE_PIXELS:,}"
                raise BadInput(problem, LARGE_ADVICE)
            try:
                pixmap = page.get_pixmap(dpi=settings.dpi, colorspace=pymupdf.csRGB, alpha=False)
            except (pymupdf.mupdf.FzErrorLimit, pymupdf.mupdf.FzErrorSystem) as error:
                raise BadInput(f"{where} is too large to draw ({error})", LARGE_ADVICE) from error
            image = Image.frombytes("RGB", (pixmap.width, pixmap.height), pixmap.samples_mv)
            if settings.jpeg_quality:
                if max(image.size) > JPEG_SIDE:
                    raise BadInput(f"{where} is too large for JPEG", LARGE_ADVICE)
                jpeg = io.BytesIO()
                image.save(jpeg, "JPEG", quality=settings.jpeg_quality)
                image = Image.open(jpeg).convert("RGB")
        warnings = pymupdf.TOOLS.mupdf_warnings().encode(errors="replace").decode()
        return image, list(dict.fromkeys(warnings.splitlines()))

    def words(self, index: int, settings: RenderSettings) -> list[Word]:
        """Return the words of a page's text layer as MuPDF gives them, in the layer's own order."""
        return [word for line in self.lines(index, settings, mended=False) for word in line]

    def lines(self, index: int, settings: RenderSettings, mended: bool) -> list[list[Word]]:
        """Return the words of a page's text layer by line, with `layer_words`' repairs if `mended`.

        Each has its centre on the rendered page, as x and y in 0..1. Words whose centre lies off
        the page are left out.
        """
        with self._damage_as_bad_input():
            page = self._page(index, settings)
            layer = page.get_textpage(flags=WORD_FLAGS)
            boxes = [(*word[:5], word[5:7]) for word in page.get_text("words", textpage=layer)]
            if mended and layer_words.NEEDS_MENDING.search("".join(box[4] for box in boxes)):
                boxes = [*layer_words.of_page(page.get_text("rawdict", textpage=layer))]
            rotation = page.rotation_matrix
            width = page.rect.width
            height = page.rect.height
            lines = defaultdict(list)
            for left, top, right, bottom, text, line in boxes:
                x, y = pymupdf.Point((left + right) / 2, (top + bottom) / 2) * rotation
                if 0 <= x <= width and 0 <= y <= height:
                    text = text.encode(errors="replace").decode()  # lone surrogates occur
                    lines[line].append(Word(text, x / width, y / height))
            return list(lines.values())

    def pictures_beside_text(
        self, index: int, settings: RenderSettings, least_share: float
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_], NDArray[np.bool_]] | None:
        """Return a page in grey, where it has pictures, and where its text layer has words.

        Returns None, and draws nothing, if pictures cover less than `least_share` of it.
        """
        with self._damage_as_bad_input():
            page = self._page(index, settings)
            zoom = min(GLANCE_DPI / 72, GLANCE_SIDE / max(page.rect.width, page.rect.height))
            scale = pymupdf.Matrix(zoom, zoom)
            whole = (page.rect * scale).irect

            def mask(boxes: Iterable[Sequence[float]]) -> NDArray[np.bool_]:
                inside = np.zeros((whole.height, whole.width), bool)
                for box in boxes:
                    area = (pymupdf.Rect(box) * page.rotation_matrix * scale).irect & whole
                    inside[max(0, area.y0) : max(0, area.y1), max(0, area.x0) : max(0, area.x1)] = (
                        True
                    )
                return inside

            is_picture = mask(box for kind, box in page.get_bboxlog() if kind in PICTURES)
            if not is_picture.size or is_picture.mean() < least_share:
                return None
            pixmap = page.get_pixmap(matrix=scale, colorspace=pymupdf.csGRAY, alpha=False)
            grey = np.frombuffer(pixmap.samples, np.uint8).reshape(pixmap.height, pixmap.width)
            return grey, is_picture, mask(word[:4] for word in page.get_text("words"))

    def only(self, kept: Sequence[bool], blank_the_rest: bool) -> bytes:
        """Return a new PDF of the pages for which `kept` is true, with nothing of the others.

        With `blank_the_rest`, a blank page replaces each of the others, so page numbers stay.
        """
        with self._damage_as_bad_input(), pymupdf.open() as new:
            for index, keep in enumerate(kept):
                if keep:
                    new.insert_pdf(
                        self._document, from_page=index, to_page=index, links=False, final=False
                    )
                elif blank_the_rest:
                    new.new_page()
            for page in new:
                page.clean_contents()  # which drops the resources that only other pages use
            return bytes(new.tobytes(garbage=4, deflate=True, no_new_id=True))

    def _page(self, index: int, settings: RenderSettings) -> Any:
        """Return a page. If the settings ask for its media box, its crop box is widened to that."""
        page = self._document[index]
        if settings.box == "media":
            _, box = self._document.xref_get_key(page.xref, "MediaBox")
            if not box.startswith("["):  # inherited, or an indirect object
                box = "[{:f} {:f} {:f} {:f}]".format(*page.mediabox)
            self._document.xref_set_key(page.xref, "CropBox", box)
        return page

    @contextmanager
    def _damage_as_bad_input(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError, IndexError, pymupdf.mupdf.FzErrorBase) as error:
            raise BadInput(
                f"{self._name} is damaged or not a PDF ({error})", DAMAGE_ADVICE
            ) from error
