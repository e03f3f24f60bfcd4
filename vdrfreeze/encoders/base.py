"""Defines the interface that every encoder implements, and the package that one loads from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from PIL import Image

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import ADVICE, EncoderSpec
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.runtime.graph import Device, Graph


class PageInput(NamedTuple):
    """One page, for an encoder that reads its text or its id. It has only the parts asked for."""

    id: str
    text: PageText
    image: Image.Image | None = None


class Encoder(Protocol):
    """Turns pages and queries into embeddings of floats. All methods are thread-safe."""

    def prepare(self, page: Any) -> Any:
        """Preprocess one page, an RGB image, a list of words or a `PageInput`, for `encode_pages`.

        This is the work that needs no batch, so it can run while the device encodes other pages.
        """

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        """Return one embedding for each page that `prepare` returned, in order."""

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Return one embedding for each query, in order."""


@dataclass(frozen=True)
class Package:
    """Gives an encoder the files of a package that lies in `folder`, and loads its graphs.

    A copy made with `dataclasses.replace`, to use another spec, shares the loaded graphs.
    """

    spec: EncoderSpec
    folder: Path
    device: Device
    graphs: dict[str, Graph] = field(default_factory=dict)

    def file(self, role: str) -> Path:
        """Return the path of the file that has this role. Raises BadInput if the spec has none."""
        if role not in self.spec.files:
            raise BadInput(f"encoder {self.spec.name} lacks files.{role}", ADVICE)
        return self.folder / self.spec.files[role].path

    def graph(self, role: str) -> Graph:
        """Return the ONNX graph that has this role, loading it onto the device on first use."""
        if role not in self.graphs:
            self.graphs[role] = Graph(self.file(role), self.device)
        return self.graphs[role]
