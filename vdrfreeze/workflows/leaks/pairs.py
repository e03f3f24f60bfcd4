"""Matches side by side. They hold content, so they lie apart from the audit."""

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
from vdrfreeze.leakage.training import Row, TrainingSet
from vdrfreeze.report import document
from vdrfreeze.report.document import Block, Figure, Heading, Paragraph, Table
from vdrfreeze.workflows.leaks.fingerprints import TestSide

FOLDER = Path("leakage-pairs")
MAX_PER_KIND, SIDE = 40, 1000
ABSENT = "(not in a blocklist)"


class Pair(NamedTuple):
    match: Match
    texts: tuple[str, str]  # training's, then the test's
    pictures: list[bytes]  # JPEG


def collect(tests: TestSide, data: TrainingSet, matches: Sequence[Match]) -> list[Pair]:
    by_row = defaultdict(list)
    for kind in KINDS:
        for match in islice((m for m in matches if m.kind == kind), MAX_PER_KIND):
            by_row[match.train_row].append(match)
    pixels = {(task.name, page.id): page.pixels for task in tests.prints for page in task.pages}

    def pair(match: Match, row: Row) -> Pair:
        if match.kind == "id":
            return Pair(match, (row.names[match.train_item], match.test_id), [])
        if match.kind.startswith("query"):
            theirs = tests.texts.get((match.task, match.test_id), ABSENT)
            return Pair(match, (row.queries[match.train_item], theirs), [])
        with data.decoder() as decode:
            pictures = [_jpeg(decode(page := row.pages[match.train_item]))]
        if tests.content and (digest := pixels[match.task, match.test_id]):
            pictures.append(_jpeg(tests.content.image(digest)))
        return Pair(match, (page.name, match.test_id), pictures)

    found = [pair(m, row) for number, row in _rows(data, set(by_row)) for m in by_row[number]]
    return sorted(found, key=lambda one: KINDS.index(one.match.kind))


def write(pairs: Sequence[Pair], matches: int, identity: str) -> Path:
    about = f"{len(pairs):,} of {matches:,} matches. The training set's side comes first."
    blocks: list[Block] = [Paragraph(about, "quiet")]
    for kind in dict.fromkeys(pair.match.kind for pair in pairs):
        blocks += [Heading(kind), *_shown([pair for pair in pairs if pair.match.kind == kind])]
    files.write(FOLDER / ".gitignore", b"*\n")
    path = FOLDER / f"{identity.removeprefix('sha256:')[:12]}.html"
    files.write(path, document.as_html("Leakage: test data, for review only", blocks).encode())
    return path


def _rows(data: TrainingSet, wanted: set[int]) -> Iterator[tuple[int, Row]]:
    start = 0
    for part, count in data.parts.items():
        if last := max((n + 1 - start for n in wanted if start <= n < start + count), default=0):
            rows = enumerate(islice(data.rows_of(part), last), start)
            yield from ((number, row) for number, row in rows if number in wanted)
        start += count


def _shown(pairs: Sequence[Pair]) -> Iterator[Block]:
    if not pairs[0].pictures:
        rows = [
            [str(m.train_row), *texts, f"{m.task}: {m.test_id}", m.status] for m, texts, _ in pairs
        ]
        yield Table([">row", "training", "test", "test id", "counts as"], rows)
        return
    for match, (ours, theirs), pictures in pairs:
        role = (
            f"evidence for query {', '.join(match.queries[:9])}"
            if match.evidence
            else "not evidence"
        )
        measure = "" if match.measure is None else f"; difference {match.measure:g}"
        yield Paragraph(f"Row {match.train_row}, {ours}. {match.task}: {theirs}; {role}{measure}.")
        encoded = (base64.b64encode(picture).decode() for picture in pictures)
        yield Figure("".join(f'<img alt="" src="data:image/jpeg;base64,{e}">' for e in encoded))


def _jpeg(image: Image.Image) -> bytes:
    image.thumbnail((SIDE, SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return file.getvalue()
