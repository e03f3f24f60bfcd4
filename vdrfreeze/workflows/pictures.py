"""Renders or decodes pages, with no cache: the work that `drawing` hands out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vdrfreeze import parallel
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.scenes import Degradation
from vdrfreeze.formats.task import Location
from vdrfreeze.pages import containers, degrading, images, pixels
from vdrfreeze.store.home import Store
from vdrfreeze.workflows.jobs import Job
from vdrfreeze.workflows.workspace import Workspace

PAGES_PER_JOB = 12


class Picture(NamedTuple):
    """A page, and how it becomes pixels."""

    location: Location
    how: RenderSettings | ImageRules
    degradation: Degradation | None = None

    @property
    def inputs(self) -> tuple[str | int | None, ...]:
        """Everything that decides the pixels, but for the libraries."""
        place = self.location.file.sha256, self.location.inner, self.location.index
        return *place, repr(self.how), *([repr(self.degradation)] if self.degradation else [])

    def finished(self, page: Image.Image) -> Image.Image:
        if self.degradation is None:
            return page
        return degrading.degrade(page, self.degradation, " ".join(map(str, self.inputs[:3])))


class Drawn(Record, frozen=True):
    pixels: str
    width: int
    height: int
    warnings: list[str] = []
    rules_matter: bool = False
    blob: str | None = None


Outcome = tuple[Drawn, bytes] | BadInput  # the bytes are a PDF page's pixels, compressed


def in_reading_order(pictures: Iterable[Picture]) -> list[Picture]:
    """Sort so that each file is opened once, and read from its start to its end."""
    return sorted(pictures, key=lambda picture: (_file_order(picture), picture.location.index))


def _file_order(picture: Picture) -> tuple[str, ...]:
    file = picture.location.file
    return (
        file.path,
        file.sha256,
        picture.location.inner or "",
        repr((picture.how, picture.degradation)),
    )


def stored_bytes(path: Path, pictures: Sequence[Picture]) -> Iterator[bytes]:
    locations = [picture.location for picture in pictures]
    if locations[0].kind == "row":
        return containers.read_rows(path, locations)
    return (containers.read_file(path, location) for location in locations)


def decoded(picture: Picture, data: bytes) -> images.Decoded:
    location, rules, _ = picture
    frame = location.index if location.kind == "image" else 0
    rules = rules if isinstance(rules, ImageRules) else ImageRules()
    image, rules_matter = images.decode(data, frame, rules, containers.describe(location))
    return images.Decoded(picture.finished(image), rules_matter)


def by_file(store: Store, pictures: Sequence[Picture]) -> Iterator[tuple[Path, list[Picture]]]:
    for _, group in groupby(pictures, _file_order):
        alike = list(group)
        yield store.path_of(alike[0].location.file), alike


def rendered(job: tuple[Path, list[Picture]]) -> list[Outcome]:
    from vdrfreeze.pages.pdf import Pdf

    path, pictures = job
    settings = pictures[0].how if isinstance(pictures[0].how, RenderSettings) else RenderSettings()
    outcomes: list[Outcome] = []
    with Pdf(path, pictures[0].location) as pdf:
        for picture in pictures:
            try:
                image, warnings = pdf.render(picture.location.index, settings)
                image = picture.finished(image)
                drawn = Drawn(pixels.digest(image), *image.size, warnings)
                outcomes.append((drawn, pixels.compress(image)))
            except BadInput as fault:
                outcomes.append(fault)
    return outcomes


def _hashed(job: tuple[Picture, bytes]) -> Outcome:
    try:
        image, rules_matter = decoded(*job)
    except BadInput as fault:
        return fault
    return Drawn(pixels.digest(image), *image.size, rules_matter=rules_matter), b""


def _draw(workspace: Workspace, _: None, pictures: Sequence[Picture]) -> Iterator[Outcome]:
    """The pictures are in reading order, and either all of PDFs or none."""
    files = by_file(workspace.store, pictures)
    if pictures and pictures[0].location.kind == "pdf":
        jobs = [(path, b) for path, alike in files for b in parallel.batches(alike, PAGES_PER_JOB)]
        workers = parallel.processes_for(len(pictures), workspace.threads)
        for outcomes in parallel.in_processes(rendered, jobs, workers):
            yield from outcomes
    else:
        stored = (
            j for path, alike in files for j in zip(alike, stored_bytes(path, alike), strict=True)
        )
        yield from parallel.in_threads(_hashed, stored, workspace.threads)


def _check(
    workspace: Workspace, _: None, pictures: list[Picture], outcomes: list[Outcome], redo: bool
) -> bool:
    def is_whole(outcome: Outcome) -> bool:
        if isinstance(outcome, BadInput) or not outcome[1]:
            return True
        try:
            return pixels.digest(pixels.decompress(outcome[1])) == outcome[0].pixels
        except ValueError:
            return False

    def hash_of(outcome: Outcome) -> str | None:
        return None if isinstance(outcome, BadInput) else outcome[0].pixels

    if len(outcomes) != len(pictures) or not all(
        parallel.in_threads(is_whole, outcomes, workspace.threads)
    ):
        return False
    return not redo or hash_of(*_draw(workspace, None, pictures[:1])) == hash_of(outcomes[0])


DRAW = Job(_draw, lambda _, pictures: (p.location.file.sha256 for p in pictures), _check)
