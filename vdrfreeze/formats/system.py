"""The record of the system that ranked a result's pages, and the table of kinds of system."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from vdrfreeze import canonical
from vdrfreeze.formats.base import Pin, Record

KindName = Literal[
    "package", "library", "external", "text-package", "text-library", "text-external",
    "mixed-external", "bm25", "imported-vectors", "imported-run", "fusion",
    "rerank", "visual-rerank",
]  # fmt: skip


class SystemKind(NamedTuple):
    """What all systems of one kind have in common."""

    description: str
    renders: bool = False  # pages are rendered for it, so its pool has pixel hashes
    reads_text: bool = False  # each score names the text of its pages
    has_vectors: bool = True  # its rankings follow from stored vectors, by MaxSim
    is_imported: bool = False  # it ran elsewhere, so it has no id and cannot be run again
    is_package: bool = False  # the store holds its files, and it can be rebuilt from them
    is_library: bool = False  # the same, but its makers' library runs it
    is_derived: bool = False  # it ranks from the rankings of other results, its parents


SYSTEM_KINDS: dict[KindName, SystemKind] = {
    "package": SystemKind("an encoder package", renders=True, is_package=True),
    "library": SystemKind("a model in its own library", renders=True, is_library=True),
    "external": SystemKind("an external encoder", renders=True),
    "text-package": SystemKind("a text encoder package", reads_text=True, is_package=True),
    "text-library": SystemKind("a text model in its own library", reads_text=True, is_library=True),
    "text-external": SystemKind("an external text encoder", reads_text=True),
    "mixed-external": SystemKind("an external encoder", renders=True, reads_text=True),
    "bm25": SystemKind("a lexical baseline", reads_text=True, has_vectors=False),
    "imported-vectors": SystemKind("imported vectors", is_imported=True),
    "imported-run": SystemKind("an imported run", has_vectors=False, is_imported=True),
    "fusion": SystemKind("a fusion", has_vectors=False, is_derived=True),
    "rerank": SystemKind("a reranking", reads_text=True, has_vectors=False, is_derived=True),
    "visual-rerank": SystemKind("a reranking", renders=True, has_vectors=False, is_derived=True),
}


class SystemRecord(Record, frozen=True):
    """The system that made a result's vectors or rankings."""

    kind: KindName
    name: str
    id: str | None = None  # None for an import: the digests of what was imported stand for it
    settings: dict[str, Any] = {}
    files: list[Pin] = []
    origin: dict[str, Any] = {}  # where a model came from and what ran it, which no id covers

    @property
    def traits(self) -> SystemKind:
        """This system's row in the table of kinds. One derived from an import is imported too."""
        kind = SYSTEM_KINDS[self.kind]
        return kind._replace(is_imported=self.id is None) if kind.is_derived else kind

    @property
    def history_key(self) -> str | list[str]:
        """What the store's history knows the system by: its id, or else its imported files."""
        return self.id or [pin.sha256 for pin in self.files]


def system_id(settings: dict[str, Any], files: Sequence[Pin]) -> str:
    """Return the id of a system, which covers all of its settings and files but not its name."""
    return f"sha256:{canonical.digest({'settings': settings, 'files': files})}"
