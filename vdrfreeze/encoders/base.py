"""What every encoder offers. Encoders differ only behind this interface."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import ADVICE, EncoderSpec
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.runtime.graph import Device, Graph


class Encoder(Protocol):
    """All methods are thread-safe. The last two give one embedding of floats for each input."""

    def prepare(self, page: Any) -> Any:
        """Do the work on an RGB image, or on a list of words, that needs no batch."""

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]: ...

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]: ...


@dataclass(frozen=True)
class Package:
    """A package whose files are all in `folder`. A copy with another spec shares the graphs."""

    spec: EncoderSpec
    folder: Path
    device: Device
    graphs: dict[str, Graph] = field(default_factory=dict)

    def file(self, role: str) -> Path:
        if role not in self.spec.files:
            raise BadInput(f"encoder {self.spec.name} lacks files.{role}", ADVICE)
        return self.folder / self.spec.files[role].path

    def graph(self, role: str) -> Graph:
        if role not in self.graphs:
            self.graphs[role] = Graph(self.file(role), self.device)
        return self.graphs[role]
