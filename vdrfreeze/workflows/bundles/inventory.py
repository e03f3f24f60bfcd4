"""Lists the documents, questions and models that leave with a bundle."""

from collections.abc import Collection, Iterable, Mapping

from vdrfreeze.formats.base import Pin, Record

KINDS = ("documents", "questions", "other_data", "models")

# What a file of each role holds. Any other role, such as qrels or predictions, is other data.
KINDS_BY_ROLE = {
    "documents": ("documents",),
    "corpus": ("documents",),
    "images": ("documents",),
    "questions": ("questions",),
    "queries": ("questions",),
    "answers": ("questions",),
    "rows": ("documents", "questions"),  # each row has a page and a question
}


class CarriedFiles(Record, frozen=True):
    """The files of one kind in a bundle. Files with the same content count once."""

    count: int
    bytes: int
    files: list[Pin]


class Inventory:
    """Sorts the pinned files of a bundle into KINDS."""

    def __init__(self) -> None:
        self._pins: dict[str, dict[str, Pin]] = {kind: {} for kind in KINDS}

    def add(self, kind: str, pins: Iterable[Pin]) -> None:
        """Add files of one kind."""
        for pin in pins:
            self._pins[kind].setdefault(pin.sha256, pin)

    def add_by_role(self, files: Mapping[str, list[Pin]]) -> None:
        """Add a task's files. One that holds both pages and questions is listed under both."""
        for role, pins in files.items():
            for kind in KINDS_BY_ROLE.get(role, ("other_data",)):
                self.add(kind, pins)

    def digests(self) -> set[str]:
        """Return the digests of all files so far."""
        return {digest for pins in self._pins.values() for digest in pins}

    def carried(self, blobs: Collection[str]) -> dict[str, CarriedFiles]:
        """Return, by kind, the files that are among a bundle's `blobs`."""
        by_kind = {}
        for kind, pins in self._pins.items():
            files = [pin for digest, pin in pins.items() if digest in blobs]
            by_kind[kind] = CarriedFiles(len(files), sum(pin.size for pin in files), files)
        return by_kind
