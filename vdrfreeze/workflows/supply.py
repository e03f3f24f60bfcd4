"""What the pipeline needs from whatever gives it vectors: an encoder, or imported files."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.vector_store import VectorRef


class Supplied(NamedTuple):
    """One view's vectors, in the order of its pages and of its queries."""

    pages: list[VectorRef]
    queries: list[VectorRef]
    pixels: list[str] | None  # None: no page was drawn
    findings: list[Finding]


class Supplier(Protocol):
    width: int | None  # None: not known before `supply`
    trained_widths: Sequence[int] | None  # None: not known
    provider: str | None
    sees_pixels: bool

    def needs(self) -> list[FileRequest]:
        """Return the files to fetch beforehand."""

    def supply(self, views: Sequence[ProtocolTask]) -> list[Supplied]: ...

    def record(self) -> SystemRecord: ...
