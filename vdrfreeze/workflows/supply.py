"""What the pipeline needs from whatever gives it vectors: an encoder, or imported files."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from vdrfreeze.benchmarks.views import View
from vdrfreeze.formats.manifest import EncoderRecord
from vdrfreeze.formats.task import Finding
from vdrfreeze.sources.listing import Wanted
from vdrfreeze.store.shelf import Stored


class Supplied(NamedTuple):
    """One view's vectors, in the order of its pages and of its queries."""

    pages: list[Stored]
    queries: list[Stored]
    pixels: list[str] | None  # None: no page was drawn
    findings: list[Finding]


class Supplier(Protocol):
    width: int | None  # None: not known before `supply`
    trained_widths: Sequence[int] | None  # None: not known
    provider: str | None
    sees_pixels: bool

    def needs(self) -> list[Wanted]:
        """Return the files to fetch beforehand."""

    def supply(self, views: Sequence[View]) -> list[Supplied]: ...

    def record(self) -> EncoderRecord: ...
