"""Finds the pages of questions that quote their evidence, as Ragas's do, and name no page.

Only letters and digits are compared, so line ends, hyphens and Markdown do not matter. A quotation
is cut into pieces, and is found if one page holds most of them, or several that follow each other.
"""

import ast
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from msgspec.structs import replace

from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.layouts.pool import PoolDocument
from vdrfreeze.benchmarks.layouts.question_table import Citation
from vdrfreeze.benchmarks.tables.reader import TableRow
from vdrfreeze.formats.task import Page

FINDINGS = {"unfound-quotations": "quotations that no page's text layer holds, or too many do"}
PIECE = 16  # characters, from every second one
MIN_FOUND = 0.5  # the share of a quotation's pieces
MIN_ON_NEIGHBOUR = 4  # pieces
MAX_PLACES = 5  # that have the same words, all of which are relevant
HOP = re.compile(r"^<\d+-hop>")  # with which Ragas numbers a question's contexts

Holding = dict[str, set[int]]  # by piece: the places, in the pool, of the pages that have it


def resolve(
    citations: Sequence[Citation],
    cited: Sequence[str | None],
    documents: Mapping[str, PoolDocument],
    ledger: Ledger,
) -> Iterator[tuple[Citation, str | None]]:
    """Yield each citation with its document. One that quotes gives one for each page found."""
    quoted = [[_pieces(one) for one in _quotations(citation.row)] for citation in citations]
    pages = [page for document in documents.values() for page in document.pages]
    holding = _holding({p for own in quoted for pieces in own for p in pieces}, pages, ledger)
    for citation, name, own in zip(citations, cited, quoted, strict=True):
        if "quotes" not in citation.row.cells or (name and len(documents[name].pages) == 1):
            yield citation, name
            continue
        found: dict[int, None] = {}
        for pieces in own:
            places = _places(pieces, holding, pages, name)
            found |= dict.fromkeys(places)
            if not places:
                ledger.add("unfound-quotations", citation.row.origin)
        for page in (pages[place] for place in found):
            number = citation.first_page + (page.location.index if page.location else 0)
            yield _citing(citation, number), page.document
        if not found:
            yield (
                _citing(citation, None),
                name or max(documents, key=lambda n: len(documents[n].pages)),
            )


def _citing(citation: Citation, number: int | None) -> Citation:
    return citation._replace(
        row=citation.row._replace(cells=citation.row.cells | {"pages": number})
    )


def _quotations(row: TableRow) -> list[str]:
    """Return the quotations in a cell, which may be a list as Python or JSON writes it."""
    cell = row.cells.get("quotes")
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(re.sub(r"(?<=['\"])\n (?=['\"])", ", ", cell))  # or NumPy does
    return [str(one) for one in (cell if isinstance(cell, list) else [cell]) if one]


def _letters(words: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", words).casefold())


def _pieces(quotation: str) -> list[str]:
    letters = _letters(HOP.sub("", quotation))
    return [letters[n : n + PIECE] for n in range(0, max(1, len(letters) - PIECE + 1), 2)]


def _holding(pieces: set[str], pages: Sequence[Page], ledger: Ledger) -> Holding:
    from vdrfreeze.pages.pdf import Pdf

    holding: Holding = defaultdict(set)
    short = [piece for piece in pieces if 0 < len(piece) < PIECE]
    placed = [
        (n, p.location) for n, p in enumerate(pages) if p.location and p.location.kind == "pdf"
    ]
    for file, own in groupby(placed if pieces else (), lambda one: replace(one[1], index=0)):
        with Pdf(ledger.path_of(file.file), file) as pdf:
            for place, location in own:
                words = pdf.words(location.index, ledger.spec.render)
                letters = _letters("".join(word.text for word in words))
                present = pieces.intersection(letters[n : n + PIECE] for n in range(len(letters)))
                for piece in present.union(piece for piece in short if piece in letters):
                    holding[piece].add(place)
    return holding


def _places(
    pieces: list[str], holding: Holding, pages: Sequence[Page], name: str | None
) -> list[int]:
    """Return the pages that hold most of a quotation, with the neighbours that it runs on to."""
    held: dict[int, set[int]] = defaultdict(set)
    for number, piece in enumerate(pieces):
        for place in holding.get(piece, ()):
            if name in (None, pages[place].document):
                held[place].add(number)
    most = max(map(len, held.values()), default=0)
    starts = sorted(place for place in held if len(held[place]) == most)
    found = []
    for start in starts if len(starts) <= MAX_PLACES else ():
        run, covered = [start], set(held[start])
        for step in (1, -1):
            place = start + step
            while (
                len(held.get(place, set()) - covered) >= MIN_ON_NEIGHBOUR
                and pages[place].document == pages[start].document
            ):
                run.append(place)
                covered |= held[place]
                place += step
        found += run if len(covered) >= MIN_FOUND * len(pieces) else []
    return found
