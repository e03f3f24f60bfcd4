"""Reads a parser's saved output, or a table of chunks, as the text of a task's pages.

A parser's blocks are joined into one text for each page. A chunker's chunks stay apart. A chunk
that spans pages is given to each of them, so each takes a place of its own in a ranking.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import msgspec

from vdrfreeze.benchmarks.cited_pages import DOCUMENT_COLUMNS, PAGE_COLUMNS, CitedPages
from vdrfreeze.benchmarks.foreign_ids import ForeignIds
from vdrfreeze.benchmarks.tables import cells, reader, text_file
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import counted
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.store.home import Store

FINDINGS = {"text-of-other-documents": "documents of --text that the pool lacks, ignored"}
TABLES = ("csv", "tsv", "parquet", "xlsx", "ods")
# What the parsers save beside the text
BESIDE = re.compile(
    r".*(_(meta|middle|model|content_list_v2)|middle_json|structured_content|layout)\.json"
)
COLUMNS = Columns(
    {
        "document": DOCUMENT_COLUMNS,
        "text": ("text", "chunk", "content", "page-content", "markdown"),
    },
    {"pages": PAGE_COLUMNS},
)
MARKER_PAGE = re.compile(r"^\{(\d{1,9})\}-{48}$", re.MULTILINE)
MINERU_KEYS = (
    "text",
    "list_items",
    "table_caption",
    "table_body",
    "table_footnote",
    "image_caption",
    "image_footnote",
    "chart_caption",
    "code_caption",
    "code_body",
    "content",
)
ADVICE = (
    "--text takes provided, layer, ocr or auto; a table of document, pages and text; or the JSON "
    "that Docling, MinerU, Marker or PyMuPDF4LLM saved."
)


class Piece(NamedTuple):
    """Some text of one document."""

    pages: Sequence[int]  # from 1; none: the document has just one
    text: str
    is_chunk: bool = False  # or else a block, which is joined to the others of its page
    document: str | None = None  # None: the one that the file is named after


class Parsed(NamedTuple):
    """Each page's texts by its id, and the documents that are not the task's."""

    texts: dict[str, list[PageText]]
    findings: list[Finding]


def pin_files(store: Store, path: Path) -> list[Pin]:
    """Put the files that may hold text into the store. A folder's other files are left."""
    if path.is_file():
        return [store.add_file(path.name, path)]
    if not path.is_dir():
        raise BadInput(f"there is no {path}", ADVICE)
    names = folders.listing(Source(folder=str(path)), path).entries
    wanted = [
        n
        for n in names
        if text_file.extension(n) in (*TABLES, "json", "jsonl", "md") and not BESIDE.fullmatch(n)
    ]
    return [store.add_file(name, folders.file_in(path, name)) for name in sorted(wanted)]


def read(store: Store, pins: Sequence[Pin], task: Task) -> Parsed:
    """Read the files. Raises BadInput for a page that its document lacks, or a document in two."""
    cited = CitedPages(task)
    blocks: dict[str, list[str]] = defaultdict(list)
    texts: dict[str, list[PageText]] = defaultdict(list)
    file_of: dict[str, str] = {}
    strangers: dict[str, None] = {}
    by_file = {pin.path: _pieces(store, pin) for pin in pins}
    for name, pieces in by_file.items():
        for piece in pieces or ():
            document = _document(cited, piece.document, name)
            if document is None:
                strangers[PureWindowsPath(piece.document or name).name] = None
                continue
            if (first := file_of.setdefault(document, name)) != name and text_file.extension(
                name
            ) not in (*TABLES, "jsonl"):
                raise BadInput(f"{first} and {name} both hold the text of {document}", "Keep one.")
            ids = _page_ids(cited, document, piece.pages, name)
            for page in ids if piece.text.strip() else ():
                if piece.is_chunk:
                    span = len(ids) if len(ids) > 1 else msgspec.UNSET
                    texts[page].append(PageText(source="file", span=span, text=_clean(piece.text)))
                else:
                    blocks[page].append(piece.text)
    unread = [name for name, pieces in by_file.items() if pieces is None]
    if not file_of:
        evidence = [f"it names {name}" for name in strangers] + [
            f"{n} does not say which page its text is on" for n in unread
        ]
        raise BadInput(f"--text has no text for any page of {task.name}", ADVICE, evidence)
    if unread:
        store.reporter.note(
            f"--text: left out {counted(len(unread), 'file')} without pages, such as {unread[0]}"
        )
    for page, own in blocks.items():
        texts[page].append(PageText(source="file", text=_clean("\n".join(own))))
    findings = Findings(FINDINGS)
    findings.add("text-of-other-documents", *map(ForeignIds.of(task).name, strangers))
    return Parsed(texts, findings.summarise())


def _document(cited: CitedPages, named: str | None, file: str) -> str | None:
    """Find a piece's document. Parsers put NAME's output in a folder NAME, or call it NAME.json."""
    *folders_above, name = file.split("/")
    stem = re.sub(r"(_content_list|[._]chunks)?\.\w+(\.gz)?$", "", name)
    above = folders_above[: folders_above.index(stem)] if stem in folders_above else folders_above
    candidates = ["/".join([*above, named or stem]), named or stem]
    return next(filter(None, map(cited.document, candidates[bool(named and "/" in named) :])), None)


def _page_ids(cited: CitedPages, document: str, numbers: Sequence[int], file: str) -> list[str]:
    pages = cited.pages_of(document)
    if not numbers and len(pages) > 1:
        raise BadInput(
            f"{file} does not say on which page of {document} a text is", "Add the column pages."
        )
    if wrong := [number for number in numbers if number not in pages]:
        problem = f"{file} has text for page {wrong[0]} of {document}, which has {len(pages):,}"
        raise BadInput(
            problem, "A table counts pages from 1. Check that this very file was parsed."
        )
    return [pages[number] for number in dict.fromkeys(numbers)] or list(pages.values())


def _pieces(store: Store, pin: Pin) -> list[Piece] | None:
    """Return a file's text, or None if it is in no form that names pages."""
    extension = text_file.extension(pin.path)
    if extension in ("md", "json", "jsonl"):
        content = text_file.read(store.path_of(pin), pin.path).content
        if extension == "md":
            _, *parts = MARKER_PAGE.split(content)
            return [
                Piece([int(n) + 1], text) for n, text in zip(parts[::2], parts[1::2], strict=True)
            ] or None
        try:
            lines = content.split("\n") if extension == "jsonl" else None
            saved = (
                json.loads(content)
                if lines is None
                else [json.loads(one) for one in lines if one.strip()]
            )
            if (pieces := _of_parser(saved)) is not None:
                return list(pieces)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise BadInput(f"{pin.path} is not as a parser saves it: {error!r}", ADVICE) from error
    rows, _, headers = reader.read([pin], store.path_of, COLUMNS)
    found = headers[pin.path].found
    is_langchains = (found["text"], found.get("pages")) == ("page_content", "page")  # from 0
    return [
        Piece(
            [number + is_langchains for number in cells.page_numbers(row)],
            cells.text(row, "text") or "",
            True,
            cells.identifier(row, "document"),
        )
        for row in rows
    ]


def _of_parser(saved: Any) -> Iterable[Piece] | None:
    """Tell a parser by its JSON. Docling counts pages from 1, and MinerU and Marker from 0."""
    match saved:
        case {"schema_name": "DoclingDocument"}:
            return _docling(saved)
        case [{"meta": {"doc_items": _}}, *_]:
            return map(_docling_chunk, saved)
        case [{"page_idx": _}, *_]:
            return (Piece([one["page_idx"] + 1], _mineru_text(one)) for one in saved)
        case {"block_type": "Document"} | [{"block_type": "Page"}, *_]:
            return _marker(saved if isinstance(saved, list) else saved["children"])
        case {"blocks": list(blocks), "page_info": _}:
            return (Piece([_marker_page(one)], _without_tags(one["html"]), True) for one in blocks)
        case [{"metadata": {"page_count": _}, "text": _}, *_]:
            return map(_pymupdf4llm, saved)
        case []:
            return []
    return None


def _docling(saved: dict[str, Any]) -> Iterator[Piece]:
    """Yield the items in reading order, and then any that the body does not lead to."""
    name = (saved.get("origin") or {}).get("filename")
    items = {
        one["self_ref"]: one
        for kind in ("texts", "tables", "pictures", "groups")
        for one in saved.get(kind, [])
    }
    pending = [*reversed(items), *(child["$ref"] for child in reversed(saved["body"]["children"]))]
    yield from (Piece([int(number)], "", document=name) for number in saved.get("pages", {}))
    while pending:
        item = items.pop(pending.pop(), {})
        pending += [child["$ref"] for child in reversed(item.get("children", []))]
        table = (cell["text"] for cell in (item.get("data") or {}).get("table_cells", []))
        text = item.get("text") or " ".join(table)
        places = item.get("prov", [])
        for place in places:
            start, end = place["charspan"] if len(places) > 1 and "text" in item else (0, None)
            yield Piece([place["page_no"]], text[start:end], document=name)


def _docling_chunk(saved: dict[str, Any]) -> Piece:
    meta = saved["meta"]
    pages = sorted({place["page_no"] for item in meta["doc_items"] for place in item["prov"]})
    text = "\n".join([*(meta.get("headings") or []), saved["text"]])  # as its `contextualize` does
    return Piece(pages, text, True, (meta.get("origin") or {}).get("filename"))


def _mineru_text(block: dict[str, Any]) -> str:
    values = {key: block[key] for key in MINERU_KEYS if block.get(key)}
    if "table_body" in values:
        values["table_body"] = _without_tags(values["table_body"])
    return "\n".join(one if isinstance(one, str) else "\n".join(one) for one in values.values())


def _marker(blocks: Sequence[dict[str, Any]]) -> Iterator[Piece]:
    """Yield each block's own text. A table's HTML holds that of its cells already."""
    for block in blocks:
        yield Piece([_marker_page(block)], _without_tags(block["html"]))
        if "<content-ref" in block["html"]:
            yield from _marker(block.get("children") or [])


def _marker_page(block: dict[str, Any]) -> int:
    return int(block["id"].split("/")[2]) + 1  # as in /page/0/Text/3


def _pymupdf4llm(saved: dict[str, Any]) -> Piece:
    metadata = saved["metadata"]
    return Piece(
        [metadata.get("page_number") or metadata["page"]],
        saved["text"],
        document=metadata.get("file_path"),
    )


def _without_tags(markup: str) -> str:
    inline = re.sub(r"</?(b|i|em|strong|span|a|u)\b[^<>]*>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", inline)).split())


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode().strip()  # JSON can hold half a character
