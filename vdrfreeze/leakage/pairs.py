"""Shows matches side by side on an HTML page, which holds test data and so is not in the audit."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vdrfreeze import files
from vdrfreeze.formats.leakage import KINDS, Match
from vdrfreeze.leakage.fingerprints import TestSet
from vdrfreeze.leakage.training import TrainingRow, TrainingSet
from vdrfreeze.outputs import marks
from vdrfreeze.outputs.file import OutputFile
from vdrfreeze.report import document
from vdrfreeze.report.document import Block, Figure, Heading, Paragraph, Table

FOLDER = Path("leakage-pairs")
KIND = "page of matches"
MAX_PER_KIND = 40
MAX_SIDE = 1000  # pixels
MAX_QUERIES_NAMED = 9
ABSENT = "(not in a blocklist)"


class LeakedPair(NamedTuple):
    """The two sides of a match: each a query's text, or else the name of a page or an item."""

    match: Match
    train_text: str
    test_text: str
    images: Sequence[bytes] = ()  # JPEGs: the training page, then any test page


def collect(tests: TestSet, data: TrainingSet, matches: Sequence[Match]) -> list[LeakedPair]:
    """Read both sides of the first matches of each kind. Pairs come by kind, and then by row."""
    by_row = defaultdict(list)
    for kind in KINDS:
        for match in islice((match for match in matches if match.kind == kind), MAX_PER_KIND):
            by_row[match.train_row].append(match)
    pixels = {(task.name, page.id): page.pixels for task in tests.tasks for page in task.pages}

    def pair(match: Match, row: TrainingRow) -> LeakedPair:
        test_item = (match.task, match.test_id)
        if match.kind == "id":
            return LeakedPair(match, row.names[match.train_item], match.test_id)
        if match.kind in ("query", "query-near"):
            test_text = tests.query_texts.get(test_item, ABSENT)
            return LeakedPair(match, row.queries[match.train_item], test_text)
        page = row.pages[match.train_item]
        with data.decoder() as decode:
            images = [_jpeg(decode(page))]
        if tests.content and (pixel_hash := pixels[test_item]):
            images.append(_jpeg(tests.content.image(pixel_hash)))
        return LeakedPair(match, page.name, match.test_id, images)

    rows = _numbered_rows(data, set(by_row))
    found = [pair(match, row) for number, row in rows for match in by_row[number]]
    return sorted(found, key=lambda one: KINDS.index(one.match.kind))


def write(pairs: Sequence[LeakedPair], total_matches: int, result_id: str) -> Path:
    """Write the page for an audit, in a folder that git ignores, and return its path."""
    about = f"{len(pairs):,} of {total_matches:,} matches. The training set's side comes first."
    blocks: list[Block] = [Paragraph(about, "quiet")]
    for kind in dict.fromkeys(pair.match.kind for pair in pairs):
        same_kind = [pair for pair in pairs if pair.match.kind == kind]
        blocks.append(Heading(kind))
        blocks.extend(_figures(same_kind) if same_kind[0].images else [_table(same_kind)])
    if not (FOLDER / ".gitignore").exists():
        files.write(FOLDER / ".gitignore", b"*\n")
    stems = files.numbered(FOLDER, result_id.removeprefix("sha256:")[:12])
    names = (stem.with_suffix(".html") for stem in stems)
    path = next(one for one in names if not one.exists() or marks.is_unchanged(one, KIND, "xml"))
    page = document.as_html("Leakage: test data, for review only", blocks)
    OutputFile(path, KIND, "xml", force=False).write(page.encode())
    return path


def _numbered_rows(data: TrainingSet, wanted: set[int]) -> Iterator[tuple[int, TrainingRow]]:
    """Yield the rows with these numbers, reading each file only as far as its last such row."""
    first_row = 0
    for part, count in data.parts.items():
        in_part = [number for number in wanted if first_row <= number < first_row + count]
        if in_part:
            rows = islice(data.rows_of(part), max(in_part) + 1 - first_row)
            for number, row in enumerate(rows, first_row):
                if number in wanted:
                    yield number, row
        first_row += count


def _table(pairs: Sequence[LeakedPair]) -> Table:
    rows = [
        [str(match.train_row), train, test, f"{match.task}: {match.test_id}", match.status]
        for match, train, test, _ in pairs
    ]
    return Table([">row", "training", "test", "test id", "counts as"], rows)


def _figures(pairs: Sequence[LeakedPair]) -> Iterator[Block]:
    for match, train, test, images in pairs:
        role = "not evidence"
        if match.evidence:
            role = f"evidence for query {', '.join(match.queries[:MAX_QUERIES_NAMED])}"
        measure = "" if match.measure is None else f"; difference {match.measure:g}"
        yield Paragraph(f"Row {match.train_row}, {train}. {match.task}: {test}; {role}{measure}.")
        yield Figure("".join(map(_img_element, images)))


def _img_element(jpeg: bytes) -> str:
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'


def _jpeg(image: Image.Image) -> bytes:
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=70)
    return file.getvalue()
