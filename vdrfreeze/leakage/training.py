"""Reads a training set as a stream of rows: a table's record, a loose image or a PDF's page."""

import base64
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from vdrfreeze import digests, limits, text
from vdrfreeze.benchmarks.tables.headers import plain
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.task import Location
from vdrfreeze.leakage import chat, tables
from vdrfreeze.pages import images, pdf

DOCUMENTS = (".pdf", *images.SUFFIXES)
# What a column holds is told by its plain name, at any depth of a record.
QUERY_COLUMN = re.compile(
    r"(?!has|is|num|nb).*(query|queries|questions?)(text|en|\d+)?|text|anchor|prompt"
)
IMAGE_COLUMN = re.compile(r"(pos|neg|positive|negative|page)?(image|img)s?(path|file|bytes)?s?\d*")
NAME_COLUMN = re.compile(r".*(ids?|names?|paths?)|file|doc|document|pdf|source|(posi|nega)tives?")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
PDF_LOCK = threading.Lock()  # MuPDF serves one thread at a time


class TrainingPage(NamedTuple):
    """Holds one image of a training row, not yet decoded: a file's bytes, or a page of a PDF.

    With neither `data` nor `pdf`, it stands for an image that the row names but that is missing.
    """

    name: str
    data: bytes = b""
    number: int = 0  # of the PDF's page or the TIFF's frame, from 0
    pdf: Pin | None = None

    @property
    def file(self) -> str:
        """Return the file's digest, "#" and the page's number, as in a PageFingerprint."""
        digest = self.pdf.sha256 if self.pdf else digests.of_bytes(self.data)
        return f"{digest}#{self.number}"


class TrainingRow(NamedTuple):
    """Holds all that one training example could share with a benchmark."""

    place: str  # where a person finds it, such as "train.jsonl, row 3"
    names: list[str]  # ids and file names
    queries: list[str]
    pages: list[TrainingPage]
    refers_to: list[str]  # the image files that it names


def is_known(column: str) -> bool:
    """Say whether a column with this plain name holds queries, images, ids or file names."""
    return any(pattern.fullmatch(column) for pattern in (QUERY_COLUMN, IMAGE_COLUMN, NAME_COLUMN))


def is_table(pin: Pin) -> bool:
    """Say whether a file is a table, rather than an image or a PDF, by its suffix."""
    return pin.path.lower().endswith(tables.SUFFIXES)


class TrainingSet:
    """Reads the rows of a training set's pinned files, and decodes their pages.

    `pins` says where each file lies. `root` is the local folder, if any, in which a table's
    image paths start. `query_columns` hold queries, beside those that have a usual name.
    """

    def __init__(
        self, pins: Mapping[Pin, Path], root: Path | None, query_columns: Sequence[str] = ()
    ) -> None:
        self.without_queries: dict[str, list[str]] = {}  # such tables so far, with their columns
        self.unseen_columns = {plain(name): name for name in query_columns}  # so far
        self._query_columns = set(self.unseen_columns)
        self.paths = dict(pins)
        self.referred: dict[str, Path] = {}  # the image files that rows have named so far
        self._root = root
        self._by_name = {pin.path: path for pin, path in pins.items()}

    def knows(self, column: str) -> bool:
        """Say whether a column with this plain name is one that this set's scan reads."""
        return column in self._query_columns or column in chat.CHAT_COLUMNS or is_known(column)

    @cached_property
    def has_tables(self) -> bool:
        """Say whether any of the files is a table."""
        return any(map(is_table, self.paths))

    @cached_property
    def parts(self) -> dict[Pin, int]:
        """Return the files that have rows, in order, with the number of rows in each.

        An image file that a table names belongs to that table's row, and has no row of its own.
        """
        in_tables: set[str] = set()
        if any(pin.path.lower().endswith(images.SUFFIXES) for pin in self.paths):
            for table in filter(is_table, self.paths):
                for row in self.rows_of(table, load=False):
                    in_tables.update(row.refers_to)
        return {pin: self._count_rows(pin) for pin in self.paths if pin.path not in in_tables}

    def rows_of(self, pin: Pin, load: bool = True) -> Iterator[TrainingRow]:
        """Yield one file's rows in order. Without `load`, images that a table names are not read.

        Raises BadInput, after its last row, if a table has neither a query nor an image.
        """
        if is_table(pin):
            yield from self._table_rows(pin, load)
        elif _is_pdf(pin):
            for number in range(self.parts[pin]):
                name = f"{pin.path}#page={number + 1}"
                page = TrainingPage(name, number=number, pdf=pin)
                yield TrainingRow(name, names=[name], queries=[], pages=[page], refers_to=[])
        else:
            pages = _frames(pin.path, limits.read_file(self.paths[pin], limits.DOCUMENT_BYTES))
            yield TrainingRow(pin.path, names=[pin.path], queries=[], pages=pages, refers_to=[])

    @contextmanager
    def decoder(self) -> Iterator[Callable[[TrainingPage], Image.Image]]:
        """Yield a function that decodes or renders a page, and keeps the last PDF open.

        The function raises BadInput for a page that is missing or cannot be read.
        """
        opened = ExitStack()

        @lru_cache(1)
        def document(pin: Pin) -> pdf.Pdf:
            opened.close()
            return opened.enter_context(self.open_pdf(pin))

        def decode(page: TrainingPage) -> Image.Image:
            if page.pdf:
                with PDF_LOCK:
                    image, _ = document(page.pdf).render(page.number, RenderSettings())
                return image
            if not page.data:
                # An audit lists this text under `unread`, so its id depends on the wording.
                raise BadInput(f"{page.name} is missing or empty")
            return images.decode(page.data, page.number, ImageRules(), page.name).image

        try:
            yield decode
        finally:
            with PDF_LOCK:
                opened.close()

    def open_pdf(self, pin: Pin) -> pdf.Pdf:
        """Open one of the training set's PDFs, which the caller must close."""
        return pdf.Pdf(self.paths[pin], Location("pdf", pin))

    def _count_rows(self, pin: Pin) -> int:
        if is_table(pin):
            return tables.count(self.paths[pin], pin.path, self.knows)
        if _is_pdf(pin):
            with self.open_pdf(pin) as document:
                return document.pages
        return 1

    def _table_rows(self, table: Pin, load: bool) -> Iterator[TrainingRow]:
        columns: dict[str, None] = {}  # in the order of their first appearance
        has_pages = False
        has_queries = False
        for number, record in enumerate(tables.records(self.paths[table], table.path, self.knows)):
            row = TrainingRow(
                f"{table.path}, row {number}", names=[], queries=[], pages=[], refers_to=[]
            )
            prompts = []
            for column, value in _leaves("", record, limits.NESTING):
                columns.setdefault(column)
                self._add_value(row, column, value, table, load)
                if chat.is_prompt(column, value):
                    prompts.append(value)
            if not row.queries:
                row.queries.extend(query for prompt in prompts for query in chat.queries(prompt))
            has_pages = has_pages or bool(row.pages)
            has_queries = has_queries or bool(row.queries)
            yield row
        if columns and not has_queries:
            self.without_queries[table.path] = list(columns)
        if columns and not has_queries and not has_pages:
            raise BadInput(
                f"{table.path} has no query and no image",
                "A row needs a column such as query, question, image or image_path; "
                "--query-column names another. "
                "If it is not training data, choose the files with --files.",
                [f"found {', '.join(list(columns)[:30])}"],
            )

    def _add_value(self, row: TrainingRow, column: str, value: Any, table: Pin, load: bool) -> None:
        """Add one of a record's values to `row` as an image, a query or a name, if it is one."""
        if isinstance(value, bytes):
            row.pages.extend(_frames(row.place, value))
        elif column == chat.TURN and not str(value).startswith("data:image/"):
            row.queries.extend(chat.queries(value) if isinstance(value, str) else ())
        elif column in self._query_columns or QUERY_COLUMN.fullmatch(column):
            self.unseen_columns.pop(column, None)
            if isinstance(value, str):
                row.queries.append(value)
        elif str(value).startswith("data:image/"):
            row.pages.append(TrainingPage(row.place, _decode_data_uri(value)))
        elif is_known(column) and not isinstance(value, bool | float):
            name = text.visible(str(value))
            row.names.append(name)
            if found := self._find_image(name, table):
                image_name, path = found
                self.referred[image_name] = path
                row.refers_to.append(image_name)
                data = limits.read_file(path, limits.DOCUMENT_BYTES) if load else b""
                row.pages.extend(_frames(image_name, data))
            elif IMAGE_COLUMN.fullmatch(column) and isinstance(value, str):
                row.pages.append(TrainingPage(f"{row.place}: {name[:200]}"))  # a missing image

    def _find_image(self, cell: str, table: Pin) -> tuple[str, Path] | None:
        """Return the name in the set and the path of the image file that a cell names, or None.

        It is looked for beside the table, then at the top of the set, and then in `images/`.
        """
        if not cell.lower().endswith(images.SUFFIXES) or "\0" in cell or len(cell) > 1000:
            return None
        for folder in (posixpath.dirname(table.path), "", "images"):
            name = posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/")))
            if name in self._by_name:
                return name, self._by_name[name]
            if self._root and os.path.isfile(self._root / name):  # noqa: PTH113 - it never raises
                return name, self._root / name
        return None


def _is_pdf(pin: Pin) -> bool:
    return pin.path.lower().endswith(".pdf")


_plain_column = lru_cache(1024)(plain)


def _leaves(column: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield each non-empty value in a nested record, with the plain name of its innermost key.

    The text of a chat turn comes under the name `chat.TURN`, however the turn nests it.
    """
    value = chat.unpacked(column, value)
    if isinstance(value, dict) and depth:
        if "bytes" in value and not value["bytes"]:  # the Hub's image cell, with a path alone
            value = {"image": value.get("path")}
        is_turn = column == chat.TURN or (depth < limits.NESTING and chat.is_turn(value))
        for key, inner in value.items():
            name = chat.TURN if is_turn and key in chat.TEXT_KEYS else _plain_column(key)
            is_address = column == "imageurl" and key == "url"  # as in OpenAI's messages
            yield from _leaves("image" if is_address else name, inner, depth - 1)
    elif isinstance(value, list) and depth:
        is_embedding = bool(value) and isinstance(value[0], float)
        if not is_embedding:
            for inner in value:
                yield from _leaves(column, inner, depth - 1)
    elif value not in (None, "", b""):
        yield column, value


def _frames(name: str, data: bytes) -> list[TrainingPage]:
    """Return a page for each frame of a TIFF file, or one page for any other image."""
    count = 1
    if data.startswith(TIFF_SIGNATURES):
        with suppress(BadInput):  # a broken file is reported when it is decoded
            count = images.count_frames(data, name)
    return [TrainingPage(name, data, number) for number in range(count)]


def _decode_data_uri(uri: str) -> bytes:
    """Return the bytes in a base64 data URI. A broken one gives none, and so counts as missing."""
    try:
        return base64.b64decode(uri.partition(",")[2])
    except ValueError:
        return b""
