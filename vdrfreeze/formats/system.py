"""The record of the system that ranked a result's pages, and the table of kinds of system."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec

from vdrfreeze import canonical
from vdrfreeze.choices import Depth
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin, Record, convert


class SystemKind(NamedTuple):
    """What all systems of one kind have in common."""

    description: str
    renders: bool = False  # pages are rendered for it, so its pool has pixel hashes
    reads_text: bool = False  # each score names the text of its pages
    has_vectors: bool = True  # its rankings follow from stored vectors, by MaxSim
    is_imported: bool = False  # it ran elsewhere, so it has no id and cannot be run again
    is_derived: bool = False  # it ranks from the rankings of other results, its parents
    is_served: bool = False  # a server runs it, so no hash covers what it is
    model: str | None = None  # the row of `models.finding.MODELS` that makes its vectors


SYSTEM_KINDS = {
    "package": SystemKind("an encoder package", renders=True, model="package"),
    "library": SystemKind("a model in its own library", renders=True, model="library"),
    "external": SystemKind("an external encoder", renders=True, model="object"),
    "text-package": SystemKind("a text encoder package", reads_text=True, model="package"),
    "text-library": SystemKind("a text model in its own library", reads_text=True, model="library"),
    "text-external": SystemKind("an external text encoder", reads_text=True, model="object"),
    "mixed-external": SystemKind(
        "an external encoder", renders=True, reads_text=True, model="object"
    ),
    "served": SystemKind("a served model", renders=True, is_served=True, model="served"),
    "text-served": SystemKind(
        "a served text model", reads_text=True, is_served=True, model="served"
    ),
    "service": SystemKind("a live search service", has_vectors=False, is_served=True),
    "bm25": SystemKind("a lexical baseline", reads_text=True, has_vectors=False),
    "imported-vectors": SystemKind("imported vectors", is_imported=True),
    "imported-run": SystemKind("an imported run", has_vectors=False, is_imported=True),
    "fusion": SystemKind("a fusion", has_vectors=False, is_derived=True),
    "rerank": SystemKind("a reranking", reads_text=True, has_vectors=False, is_derived=True),
    "visual-rerank": SystemKind("a reranking", renders=True, has_vectors=False, is_derived=True),
}
KindName = Annotated[str, msgspec.Meta(extra_json_schema={"enum": sorted(SYSTEM_KINDS)})]


class _Reranker(Record, frozen=True):
    kind: KindName
    settings: dict[str, Any]


class SystemRecord(Record, frozen=True):
    """The system that made a result's vectors or rankings."""

    kind: KindName
    name: str
    id: str | None = None  # None for an import: the digests of what was imported stand for it
    settings: dict[str, Any] = {}
    files: list[Pin] = []
    origin: dict[str, Any] = {}  # where a model came from and what ran it, which no id covers

    def __post_init__(self) -> None:
        if self.kind not in SYSTEM_KINDS:
            raise ValueError(f"there is no kind of system called {self.kind!r}")

    @property
    def traits(self) -> SystemKind:
        """This system's row in the table of kinds. One derived from an import is imported too."""
        kind = SYSTEM_KINDS[self.kind]
        return kind._replace(is_imported=self.id is None) if kind.is_derived else kind

    @property
    def description(self) -> str:
        """What it is, in a few words."""
        return self.traits.description

    @property
    def is_imported(self) -> bool:
        """Whether its vectors or rankings, or some parent's, were made elsewhere."""
        return self.traits.is_imported

    @property
    def is_served(self) -> bool:
        """Whether a server runs it, or its model."""
        return self.model.traits.is_served

    @property
    def reads_text(self) -> bool:
        """Whether it read the text that --text chose."""
        return self.traits.reads_text

    @property
    def model(self) -> "SystemRecord":
        """The record of a reranking's model, or else this one."""
        if self.kind not in ("rerank", "visual-rerank"):
            return self
        model = convert(self.settings.get("model"), _Reranker, "the reranker", "")
        if model.kind not in SYSTEM_KINDS:
            raise BadInput(
                f"the reranker is of an unknown kind: {model.kind}", "Upgrade vdrfreeze."
            )
        name = str(self.origin.get("model", "reranker"))
        identity = system_id(model.settings, self.files)
        return SystemRecord(model.kind, name, identity, model.settings, self.files, self.origin)

    def deepest_level(self, with_vectors: bool) -> Depth:
        """Return how deeply its result can be verified from stored files alone."""
        traits = self.traits
        if traits.is_derived:
            return "scores" if self.is_served or self.model.traits.model == "object" else "encoder"
        if not traits.has_vectors:
            return "inputs" if traits.is_imported or traits.is_served else "encoder"
        if not with_vectors:
            return "inputs"
        return "scores" if traits.is_served or traits.model in (None, "object") else "encoder"

    @property
    def history_key(self) -> str | list[str]:
        """What the store's history knows the system by: its id, or else its imported files."""
        return self.id or [pin.sha256 for pin in self.files]


def system_id(settings: dict[str, Any], files: Sequence[Pin]) -> str:
    """Return the id of a system, which covers all of its settings and files but not its name."""
    return f"sha256:{canonical.digest({'settings': settings, 'files': files})}"
