"""What every encoder offers. Encoders differ only behind this interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import ADVICE, EncoderSpec
from vdrfreeze.formats.vectors import Embedding


class Encoder(Protocol):
    """Both methods return one embedding of floats for each input, and are thread-safe."""

    def encode_pages(self, pages: Sequence[Any]) -> list[Embedding]:
        """A page is an RGB image, or a list of words for a family that reads the text layer."""

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]: ...


class Package(NamedTuple):
    """A package whose files are all in `folder`."""

    spec: EncoderSpec
    folder: Path

    def file(self, role: str) -> Path:
        if role not in self.spec.files:
            raise BadInput(f"encoder {self.spec.name} lacks files.{role}", ADVICE)
        return self.folder / self.spec.files[role].path
