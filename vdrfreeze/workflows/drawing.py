"""Turns pages into pixels, once, and gives each a pixel hash.

A PDF page's pixels are cached, because drawing them is the costly part. A stored image is
decoded again when it is needed, and never stored twice.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PIL import Image

from vdrfreeze import digests, parallel, version
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats.benchmark import RenderSettings
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.task import Page, Task, Word
from vdrfreeze.pages import containers, pixels
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workflows.pictures import (
    DRAW,
    PAGES_PER_JOB,
    Drawn,
    Outcome,
    Picture,
    by_file,
    decoded,
    in_reading_order,
    rendered,
    stored_bytes,
)
from vdrfreeze.workflows.workspace import Workspace

FINDINGS = {
    "undecodable-pages": "pages that cannot be drawn or decoded",
    "identical-pages": "pages with an earlier one's pixels, kept in the pool",
    "render-warnings": "pages drawn with a warning from MuPDF",
}


class Drawer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store = workspace.store
        self._recipe = CacheKeys("draw", version.installed("pymupdf", "pillow"))
        self.drawn: dict[Picture, Drawn] = {}
        self.faults: dict[Picture, BadInput] = {}

    def draw_views(self, views: Sequence[ProtocolTask]) -> list[list[Picture]]:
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
        known = self._store.cache.get(keys.values(), Drawn)
        self.drawn |= {picture: known[key] for picture, key in keys.items() if key in known}
        missing = in_reading_order(picture for picture in keys if picture not in self.drawn)
        pdfs = [picture for picture in missing if picture.location.kind == "pdf"]
        stored = [picture for picture in missing if picture.location.kind != "pdf"]
        for title, undrawn in (("Rendering", pdfs), ("Decoding", stored)):
            with self._workspace.stage(title, len(undrawn), "page") as advance:
                outcomes = map(self._kept, self._workspace.spread(DRAW, None, undrawn))
                for batch in parallel.batches(zip(undrawn, outcomes, strict=True), PAGES_PER_JOB):
                    done = {p: outcome for p, outcome in batch if isinstance(outcome, Drawn)}
                    self._store.cache.put({keys[p]: drawn for p, drawn in done.items()})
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
        for path, alike in by_file(self._store, pictures):
            if alike[0].location.kind == "pdf":
                yield from (partial(pixels.decompress, self._cached(path, p)) for p in alike)
            else:
                for picture, data in zip(alike, stored_bytes(path, alike), strict=True):
                    yield partial(lambda *job: decoded(*job).image, picture, data)

    def origins(self, pictures: Sequence[Picture]) -> Iterator[str]:
        """For pictures in reading order, yield the file's digest, "#", and the page in it."""
        for path, alike in by_file(self._store, pictures):
            if alike[0].location.kind == "row":
                yield from (f"{digests.of_bytes(data)}#0" for data in stored_bytes(path, alike))
            else:
                digest = digests.of_bytes(containers.read_file(path, alike[0].location))
                yield from (f"{digest}#{picture.location.index}" for picture in alike)

    def words(self, pictures: Sequence[Picture]) -> Iterator[list[Word]]:
        """Yield the text layer of pictures in reading order. Only a PDF has one."""
        from vdrfreeze.pages.pdf import Pdf

        for path, alike in by_file(self._store, pictures):
            if isinstance(settings := alike[0].how, RenderSettings):
                with Pdf(path, alike[0].location) as pdf:
                    yield from (pdf.words(p.location.index, settings) for p in alike)
            else:
                yield from ([] for _ in alike)

    def portable(self, picture: Picture, from_source: bool) -> Drawn:
        """Its record, which names cached pixels only if a worker can and should take those."""
        drawn = self.drawn[picture]
        is_cached = drawn.blob and not from_source and self._store.blobs.path(drawn.blob).exists()
        return drawn if is_cached else replace(drawn, blob=None)

    def _kept(self, outcome: Outcome) -> Drawn | BadInput:
        if isinstance(outcome, BadInput):
            return outcome
        drawn, compressed = outcome
        return replace(drawn, blob=self._store.blobs.put([compressed])) if compressed else drawn

    def _cached(self, path: Path, picture: Picture) -> bytes:
        drawn = self.drawn[picture]
        if drawn.blob and self._store.blobs.holds(drawn.blob):
            return self._store.blobs.path(drawn.blob).read_bytes()
        (again,) = rendered((path, [picture]))
        if isinstance(again, BadInput) or again[0].pixels != drawn.pixels:
            raise CheckFailed(
                f"{containers.describe(picture.location)} no longer renders as it did",
                f"Delete {self._store.root / 'steps.sqlite'}, which is only a cache.",
            )
        return again[1]


def picture_of(page: Page, task: Task) -> Picture:
    if page.location is None:
        raise BadInput(
            f"{task.name}: the corpus has no image for page {page.id}",
            "Add an image column, or give vectors with --embeddings.",
        )
    how = task.spec.render if page.location.kind == "pdf" else ImageRules()
    return Picture(page.location, how, task.degradation)
