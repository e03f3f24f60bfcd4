"""Turns pages into pixels, once, and gives each a pixel hash.

A PDF page's pixels are cached, because drawing them is the costly part. A stored image is
decoded again when it is needed, and never stored twice.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vdrfreeze import digests, parallel, version
from vdrfreeze.benchmarks.views import View
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.content import Word
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.task import Findings, Location, Page, Task
from vdrfreeze.pages import containers, images, pixels
from vdrfreeze.store.steps import Recipe
from vdrfreeze.workflows.workspace import Workspace

PAGES_A_JOB = 12
PAGES_WORTH_A_PROCESS = 24
FINDINGS = {
    "undecodable-pages": "pages that cannot be drawn or decoded",
    "identical-pages": "pages with an earlier one's pixels, kept in the pool",
    "render-warnings": "pages drawn with a warning from MuPDF",
}


class Picture(NamedTuple):
    """A page, and how it becomes pixels."""

    location: Location
    how: RenderSettings | ImageRules

    @property
    def inputs(self) -> tuple[str | int | None, ...]:
        """Everything that decides the pixels, but for the libraries."""
        return self.location.file.sha256, self.location.inner, self.location.index, repr(self.how)


class Drawn(Record, frozen=True):
    pixels: str
    width: int
    height: int
    warnings: list[str] = []
    rules_matter: bool = False
    blob: str | None = None


class Drawer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store = workspace.store
        self._recipe = Recipe("draw", version.installed("pymupdf", "pillow"))
        self.drawn: dict[Picture, Drawn] = {}
        self.faults: dict[Picture, BadInput] = {}

    def draw_views(self, views: Sequence[View]) -> list[list[Picture]]:
        """Return each view's pictures. Any page that cannot be drawn stops the run here, early.

        Image rules differ only on transparent or turned images, so the others are shared.
        """
        usual = [[picture_of(page, view.task) for page in view.pages] for view in views]
        self.draw(picture for pictures in usual for picture in pictures)
        self.require_no_faults()
        ruled = [
            [p._replace(how=view.protocol.images) if self.drawn[p].rules_matter else p for p in ps]
            for view, ps in zip(views, usual, strict=True)
        ]
        self.draw(picture for pictures in ruled for picture in pictures)
        self.require_no_faults()
        return ruled

    def draw(self, pictures: Iterable[Picture]) -> None:
        """Put every picture in `drawn`, or in `faults`."""
        keys = {p: self._recipe.key(*p.inputs) for p in pictures if p not in self.drawn}
        known = self._store.steps.get(keys.values(), Drawn)
        self.drawn |= {picture: known[key] for picture, key in keys.items() if key in known}
        missing = in_reading_order(picture for picture in keys if picture not in self.drawn)
        pdfs = [picture for picture in missing if picture.location.kind == "pdf"]
        stored = [picture for picture in missing if picture.location.kind != "pdf"]
        for title, todo, work in (
            ("Rendering", pdfs, self._render),
            ("Decoding", stored, self._decode),
        ):
            with self._workspace.stage(title, len(todo), "page") as advance:
                for batch in parallel.batches(zip(todo, work(todo), strict=True), PAGES_A_JOB):
                    done = {p: outcome for p, outcome in batch if isinstance(outcome, Drawn)}
                    self._store.steps.put({keys[p]: drawn for p, drawn in done.items()})
                    self.drawn |= done
                    self.faults |= {p: fault for p, fault in batch if isinstance(fault, BadInput)}
                    advance(len(batch))

    def require_no_faults(self) -> None:
        if faults := {fault.problem: fault for fault in self.faults.values()}:
            raise BadInput.gather(list(faults.values()), "pages cannot be read")

    def findings(self, task: Task) -> Findings:
        findings = Findings(FINDINGS)
        first: dict[str, str] = {}
        for page in task.pages:
            picture = picture_of(page, task)
            if picture in self.faults:
                findings.add("undecodable-pages", f"{page.id}: {self.faults[picture].problem}")
                continue
            drawn = self.drawn[picture]
            if first.setdefault(drawn.pixels, page.id) != page.id:
                findings.add("identical-pages", f"{page.id} repeats {first[drawn.pixels]}")
            if drawn.warnings:
                findings.add("render-warnings", f"{page.id}: {drawn.warnings[0]}")
        return findings

    def openers(self, pictures: Sequence[Picture]) -> Iterator[Callable[[], Image.Image]]:
        """For drawn pictures in reading order, yield calls that any thread may run for pixels."""
        for path, alike in self._by_file(pictures):
            if alike[0].location.kind == "pdf":
                yield from (partial(pixels.decompress, self._cached(path, p)) for p in alike)
            else:
                for picture, data in zip(alike, _stored_bytes(path, alike), strict=True):
                    yield partial(lambda *job: _decoded(*job).image, picture, data)

    def origins(self, pictures: Sequence[Picture]) -> Iterator[str]:
        """For pictures in reading order, yield the file's digest, "#", and the page in it."""
        for path, alike in self._by_file(pictures):
            if alike[0].location.kind == "row":
                yield from (f"{digests.of_bytes(data)}#0" for data in _stored_bytes(path, alike))
            else:
                digest = digests.of_bytes(containers.read_file(path, alike[0].location))
                yield from (f"{digest}#{picture.location.index}" for picture in alike)

    def words(self, pictures: Sequence[Picture]) -> Iterator[list[Word]]:
        """Yield the text layer of pictures in reading order. Only a PDF has one."""
        from vdrfreeze.pages.pdf import Pdf

        for path, alike in self._by_file(pictures):
            if isinstance(settings := alike[0].how, RenderSettings):
                with Pdf(path, alike[0].location) as pdf:
                    yield from (pdf.words(p.location.index, settings) for p in alike)
            else:
                yield from ([] for _ in alike)

    def _by_file(self, pictures: Sequence[Picture]) -> Iterator[tuple[Path, list[Picture]]]:
        for _, group in groupby(pictures, _file_order):
            alike = list(group)
            yield self._store.path_of(alike[0].location.file), alike

    def _render(self, pictures: Sequence[Picture]) -> Iterator[Drawn | BadInput]:
        jobs = [
            (path, batch)
            for path, alike in self._by_file(pictures)
            for batch in parallel.batches(alike, PAGES_A_JOB)
        ]
        workers = min(self._workspace.threads, len(pictures) // PAGES_WORTH_A_PROCESS + 1)
        for outcomes in parallel.in_processes(_render_job, jobs, workers):
            for outcome in outcomes:
                if isinstance(outcome, BadInput):
                    yield outcome
                else:
                    digest, size, warnings, compressed = outcome
                    yield Drawn(digest, *size, warnings, blob=self._store.blobs.put([compressed]))

    def _decode(self, pictures: Sequence[Picture]) -> Iterator[Drawn | BadInput]:
        jobs = (
            job
            for path, alike in self._by_file(pictures)
            for job in zip(alike, _stored_bytes(path, alike), strict=True)
        )
        return parallel.in_threads(_decode_job, jobs, self._workspace.threads)

    def _cached(self, path: Path, picture: Picture) -> bytes:
        drawn = self.drawn[picture]
        if drawn.blob and self._store.blobs.holds(drawn.blob):
            return self._store.blobs.path(drawn.blob).read_bytes()
        (again,) = _render_job((path, [picture]))
        if isinstance(again, BadInput) or again[0] != drawn.pixels:
            raise CheckFailed(
                f"{containers.describe(picture.location)} no longer renders as it did",
                f"Delete {self._store.root / 'steps.sqlite'}, which is only a cache.",
            )
        return again[3]


def picture_of(page: Page, task: Task) -> Picture:
    if page.location is None:
        raise BadInput(
            f"{task.name}: the corpus has no image for page {page.id}",
            "Add an image column, or give vectors with --embeddings.",
        )
    return Picture(page.location, task.spec.render if page.location.kind == "pdf" else ImageRules())


def in_reading_order(pictures: Iterable[Picture]) -> list[Picture]:
    """Sort so that each file is opened once, and read from its start to its end."""
    return sorted(pictures, key=lambda picture: (_file_order(picture), picture.location.index))


def _file_order(picture: Picture) -> tuple[str, ...]:
    file = picture.location.file
    return file.path, file.sha256, picture.location.inner or "", repr(picture.how)


def _stored_bytes(path: Path, pictures: Sequence[Picture]) -> Iterator[bytes]:
    locations = [picture.location for picture in pictures]
    if locations[0].kind == "row":
        return containers.read_rows(path, locations)
    return (containers.read_file(path, location) for location in locations)


def _decoded(picture: Picture, data: bytes) -> images.Decoded:
    location, rules = picture
    frame = location.index if location.kind == "image" else 0
    rules = rules if isinstance(rules, ImageRules) else ImageRules()
    return images.decode(data, frame, rules, containers.describe(location))


def _decode_job(job: tuple[Picture, bytes]) -> Drawn | BadInput:
    try:
        image, rules_matter = _decoded(*job)
    except BadInput as fault:
        return fault
    return Drawn(pixels.digest(image), *image.size, rules_matter=rules_matter)


def _render_job(
    job: tuple[Path, list[Picture]],
) -> list[tuple[str, tuple[int, int], list[str], bytes] | BadInput]:
    from vdrfreeze.pages.pdf import Pdf

    path, pictures = job
    settings = pictures[0].how if isinstance(pictures[0].how, RenderSettings) else RenderSettings()
    outcomes: list[tuple[str, tuple[int, int], list[str], bytes] | BadInput] = []
    with Pdf(path, pictures[0].location) as pdf:
        for picture in pictures:
            try:
                image, warnings = pdf.render(picture.location.index, settings)
                outcomes.append(
                    (pixels.digest(image), image.size, warnings, pixels.compress(image))
                )
            except BadInput as fault:
                outcomes.append(fault)
    return outcomes
