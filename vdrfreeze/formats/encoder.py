"""An encoder package's `encoder.toml`. A package is data: it names no code to run."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.formats.base import (
    Count,
    Digest,
    Settings,
    Source,
    convert,
    read_toml,
    require_version,
)

FILE_NAME = "encoder.toml"
ADVICE = "docs/encoders.md describes encoder.toml."

Width = Annotated[int, msgspec.Meta(ge=1, le=limits.WIDTH)]


class EncoderFile(Settings, frozen=True):
    path: str
    source: Source | None = None  # None: the package's own folder
    sha256: Digest | None = None
    size: Count | None = None


class QuerySettings(Settings, frozen=True):
    prefix: str = ""
    suffix: str = ""


class EncoderSpec(Settings, frozen=True):
    version: Literal[1]
    name: str
    family: Literal["ocr", "text-layer", "siglip"]
    width: Width
    files: dict[str, EncoderFile]  # by the role that the family gives each
    description: str = ""
    trained_widths: list[Width] = []  # beside `width`
    pages: dict[str, Any] = {}  # the family defines these
    queries: QuerySettings = QuerySettings()


def read(path: Path) -> EncoderSpec:
    document = read_toml(path)
    require_version(document, 1, path)
    return convert(document, EncoderSpec, path, ADVICE)
