"""A training set as a stream of rows: a table's record, a loose image, or a PDF's page."""

import base64
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from vdrfreeze import digests, files, limits, text
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.task import Location
from vdrfreeze.leakage import tables
from vdrfreeze.pages import images, pdf
from vdrfreeze.tables.reader import plain

DOCUMENTS = (".pdf", *images.SUFFIXES)
# By a column's plain name, at any depth of a record.
QUERY = re.compile(
    r"(?!has|is|num|nb).*(query|queries|questions?)(text|en|\d+)?|text|anchor|prompt"
)
IMAGE = re.compile(r"(pos|neg|positive|negative|page)?(image|img)s?(path|file|bytes)?s?\d*")
NAME = re.compile(r".*(ids?|names?|paths?)|file|doc|document|pdf|source|(posi|nega)tives?")
ADVICE = "A row needs a column such as query, question, image or image_path."
PDF_LOCK = threading.Lock()  # MuPDF serves one thread at a time


class Scan(NamedTuple):
    """A page of a row. It has either bytes, or a PDF; with neither it is missing."""

    name: str
    data: bytes = b""
    number: int = 0  # of the page or frame
    pdf: Pin | None = None

    @property
    def file(self) -> str:
        return f"{self.pdf.sha256 if self.pdf else digests.of_bytes(self.data)}#{self.number}"


class Row(NamedTuple):
    place: str
    names: list[str]
    queries: list[str]
    pages: list[Scan]
    refers_to: list[str]  # the image files that it names


def is_known(column: str) -> bool:
    return any(pattern.fullmatch(column) for pattern in (QUERY, IMAGE, NAME))


class TrainingSet:
    def __init__(self, pins: Mapping[Pin, Path], root: Path | None) -> None:
        """`root` is the local folder in which a table's image paths start."""
        self.paths, self._root = dict(pins), root
        self._by_name = {pin.path: path for pin, path in pins.items()}
        self.referred: dict[str, Path] = {}  # image files that rows have named so far

    @cached_property
    def has_tables(self) -> bool:
        return any(map(is_table, self.paths))

    @cached_property
    def parts(self) -> dict[Pin, int]:
        """The files that have rows, and how many. An image that a table names is that row's."""
        named = set()
        if any(pin.path.lower().endswith(images.SUFFIXES) for pin in self.paths):
            for pin in filter(is_table, self.paths):
                named |= {name for row in self.rows_of(pin, load=False) for name in row.refers_to}
        return {pin: self._count(pin) for pin in self.paths if pin.path not in named}

    def rows_of(self, pin: Pin, load: bool = True) -> Iterator[Row]:
        if is_table(pin):
            yield from self._table_rows(pin, load)
        elif pin.path.lower().endswith(".pdf"):
            names = (f"{pin.path}#page={n + 1}" for n in range(self.parts[pin]))
            yield from (Row(n, [n], [], [Scan(n, b"", i, pin)], []) for i, n in enumerate(names))
        else:
            data = files.read(self.paths[pin], limits.DOCUMENT_BYTES)
            yield Row(pin.path, [pin.path], [], list(_frames(pin.path, data)), [])

    @contextmanager
    def decoder(self) -> Iterator[Callable[[Scan], Image.Image]]:
        """Yield a call that gives a page's pixels, and keeps the last PDF open for the next."""
        opened = ExitStack()

        @lru_cache(1)
        def document(pin: Pin) -> pdf.Pdf:
            opened.close()
            return opened.enter_context(self.open_pdf(pin))

        def decode(page: Scan) -> Image.Image:
            if page.pdf:
                with PDF_LOCK:
                    return document(page.pdf).render(page.number, RenderSettings())[0]
            if not page.data:
                raise BadInput(f"{page.name} is missing or empty")
            return images.decode(page.data, page.number, ImageRules(), page.name).image

        try:
            yield decode
        finally:
            with PDF_LOCK:
                opened.close()

    def open_pdf(self, pin: Pin) -> pdf.Pdf:
        return pdf.Pdf(self.paths[pin], Location("pdf", pin))

    def _count(self, pin: Pin) -> int:
        if not pin.path.lower().endswith(".pdf"):
            return tables.count(self.paths[pin], pin.path, is_known) if is_table(pin) else 1
        with self.open_pdf(pin) as document:
            return document.pages

    def _table_rows(self, pin: Pin, load: bool) -> Iterator[Row]:
        columns: dict[str, None] = {}
        has_content = False
        for number, record in enumerate(tables.records(self.paths[pin], pin.path, is_known)):
            row = Row(f"{pin.path}, row {number}", [], [], [], [])
            for column, value in _leaves("", record, limits.NESTING):
                columns.setdefault(column)
                self._take(row, column, value, pin, load)
            has_content = has_content or bool(row.queries or row.pages)
            yield row
        if columns and not has_content:
            found = [f"found {', '.join(list(columns)[:30])}"]
            advice = f"{ADVICE} If it is not training data, choose the files with --files."
            raise BadInput(f"{pin.path} has no query and no image", advice, found)

    def _take(self, row: Row, column: str, value: Any, table: Pin, load: bool) -> None:
        if isinstance(value, bytes):
            row.pages.extend(_frames(row.place, value))
        elif QUERY.fullmatch(column):
            row.queries.extend([value] if isinstance(value, str) else [])
        elif str(value).startswith("data:image/"):
            row.pages.append(Scan(row.place, _from_base64(value.partition(",")[2])))
        elif is_known(column) and not isinstance(value, bool | float):
            row.names.append(name := text.visible(str(value)))
            if found := self._find(name, table):
                self.referred[found[0]] = found[1]
                row.refers_to.append(found[0])
                data = files.read(found[1], limits.DOCUMENT_BYTES) if load else b""
                row.pages.extend(_frames(found[0], data))
            elif IMAGE.fullmatch(column) and isinstance(value, str):
                row.pages.append(Scan(f"{row.place}: {name[:200]}"))

    def _find(self, typed: str, table: Pin) -> tuple[str, Path] | None:
        if not typed.lower().endswith(images.SUFFIXES) or "\0" in typed or len(typed) > 1000:
            return None
        for folder in (posixpath.dirname(table.path), "", "images"):
            name = posixpath.normpath(posixpath.join(folder, typed.replace("\\", "/")))
            if name in self._by_name:
                return name, self._by_name[name]
            if self._root and os.path.isfile(self._root / name):  # noqa: PTH113 - it never raises
                return name, self._root / name
        return None


def is_table(pin: Pin) -> bool:
    return pin.path.lower().endswith(tables.SUFFIXES)


_plain = lru_cache(1024)(plain)


def _leaves(column: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and depth:
        if "bytes" in value and not value["bytes"]:  # the Hub's image cell, with a path alone
            value = {"image": value.get("path")}
        for key, inner in value.items():
            yield from _leaves(_plain(key), inner, depth - 1)
    elif isinstance(value, list) and depth:
        if not (value and isinstance(value[0], float)):  # an embedding
            for inner in value:
                yield from _leaves(column, inner, depth - 1)
    elif value not in (None, "", b""):
        yield column, value


def _frames(name: str, data: bytes) -> Iterator[Scan]:
    count = 1
    if data.startswith((b"II*\0", b"MM\0*")):
        with suppress(BadInput):  # it is reported when it is decoded
            count = images.count_frames(data, name)
    return (Scan(name, data, index) for index in range(count))


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return b""
