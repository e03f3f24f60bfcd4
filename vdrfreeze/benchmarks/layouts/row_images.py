"""Locates the images that rows of a table hold or name, and tells which of them differ."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from vdrfreeze import digests
from vdrfreeze.benchmarks.layouts.cited_paths import CitedPaths
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.tables import cells
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.benchmarks.tables.reader import Embedded, PathOf, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Location
from vdrfreeze.pages import columnar
from vdrfreeze.pages.images import SUFFIXES

COLUMNS = Columns({"name": ("file_name", "image_id", "id"), "image": ("image",)}, {})
FINDINGS = {
    "conflicting-images": "names that are given to different images, of which the first is used",
    "unused-images": "images that no page has, not in the pool",
}


class RowImages:
    """Knows the files, or the rows of a table, that have the role `images`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._images = _read_images(ledger)
        self._known = CitedPaths({name: name for name in self._images})
        self._unused = dict.fromkeys(self._images)

    def has(self, cited: str, row: TableRow) -> bool:
        """Say whether a row's name for an image is that of one of ours."""
        return self._known.find(cited, row) is not None

    def locate(self, row: TableRow, default: str | None = None) -> Location | None:
        """Return where a row's image lies: in its cell, or at the path in it, or at `default`.

        With no images to choose from, or no path, that is None. Raises BadInput if none fits.
        """
        image = row.cells.get("image")
        if isinstance(image, Embedded):
            return Location("row", row.file, image.column, row.number)
        cited = self._images and (path_in(row) or default)
        if not cited:
            return None
        name = self._known.find(cited, row)
        if name is None:
            raise BadInput(
                f"{row.origin}: there is no image at the path {cited}",
                "Add the image, or correct its name.",
                [f"{other} is in another folder" for other in self._known.namesakes(cited)],
            )
        self._unused.pop(name, None)
        return self._images[name]

    def name_unused(self, in_the_pool: Iterable[str] = ()) -> None:
        """Add a finding for the images that no row had, apart from those `in_the_pool` anyway."""
        self._ledger.add("unused-images", *sorted(self._unused.keys() - set(in_the_pool)))


def path_in(row: TableRow) -> str | None:
    """Return the path in a row's image cell: text, or Hugging Face's object of bytes and path."""
    cell = row.cells.get("image")
    if isinstance(cell, dict) and isinstance(cell.get("path"), str):
        return str(cell["path"])
    return cells.text(row, "image")


def image_digests(locations: Iterable[Location], path_of: PathOf) -> dict[Location, str]:
    """Return the SHA-256 of each image's bytes, reading each table once."""
    wanted = set(locations)
    found = {location: location.file.sha256 for location in wanted if location.kind != "row"}
    rows = sorted(wanted - found.keys(), key=lambda location: (location.file.path, location.index))
    for file, group in groupby(rows, lambda location: location.file):
        together = list(group)
        images = columnar.read_images(path_of(file), together)
        found.update(zip(together, map(digests.of_bytes, images), strict=True))
    return found


def conflicts(repeats: Sequence[tuple[str, Location, Location]], path_of: PathOf) -> Iterator[str]:
    """Yield the description of each pair of locations whose images differ."""
    found = image_digests((location for _, *pair in repeats for location in pair), path_of)
    return (what for what, first, again in repeats if found[first] != found[again])


def _read_images(ledger: Ledger) -> dict[str, Location]:
    pins = ledger.files["images"]
    if all(pin.path.lower().endswith(SUFFIXES) for pin in pins):
        return {pin.path: Location("image", pin) for pin in pins}
    images: dict[str, Location] = {}
    repeats = []
    for row in ledger.read("images", COLUMNS).rows:
        image = row.cells["image"]
        if not isinstance(image, Embedded):
            ledger.add("unused-images", row.origin)
            continue
        name = cells.identifier(row, "name")
        location = Location("row", row.file, image.column, row.number)
        if images.setdefault(name, location) is not location:
            repeats.append((f"{name} ({row.origin})", images[name], location))
    ledger.add("conflicting-images", *conflicts(repeats, ledger.path_of))
    return images
