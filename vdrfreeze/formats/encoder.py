"""An encoder package's `encoder.toml`. A package is data: it names no code to run."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import settings
from vdrfreeze.formats.base import (
    Count,
    Digest,
    Settings,
    Source,
    convert,
    read_toml,
    require_version,
)
from vdrfreeze.formats.settings import Changes

FILE_NAME = "encoder.toml"
PROBES_NAME = "probes.arrow"
ADVICE = "Correct encoder.toml or --set, or make the package again with `vdrfreeze encoder export`."

FamilyName = Literal[
    "ocr",
    "text-layer",
    "dense-text",
    "siglip",
    "paligemma",
    "idefics3",
    "qwen-vl",
    "colbert",  # this and those below came with version 2
    "bi-encoder",
    "cross-encoder",
]
Width = Annotated[int, msgspec.Meta(ge=1, le=limits.WIDTH)]


MIN_WINDOW = 16  # in tokens. A smaller one is a slip for `windows`
Precision = Literal["float32", "float16", "int8"]


class EncoderFile(Settings, frozen=True):
    """One file of a package, with its hash and size if they are known beforehand."""

    path: str
    source: Source | None = None  # None: the package's own folder
    sha256: Digest | None = None
    size: Count | None = None


class QuerySettings(Settings, frozen=True):
    """How a query's text becomes the model's tokens."""

    prefix: str = ""
    suffix: str = ""
    length: Annotated[int, msgspec.Meta(ge=8, le=8192)] | None = None  # longer queries are cut
    pad_id: Count = 0  # the token with which siglip pads shorter queries, and colbert expands them
    first_ids: Annotated[list[Count], msgspec.Meta(max_length=8)] = []  # overwrite the first tokens
    expand_to: Annotated[int, msgspec.Meta(ge=0, le=8192)] = 0  # the fewest tokens, for colbert
    attend_to_expansion: bool = False  # whether the query's own tokens see the added ones


class ProbeSettings(Settings, frozen=True):
    """The settings with which the stored probe vectors were made."""

    pages: dict[str, Any]
    queries: QuerySettings = QuerySettings()


class EncoderSpec(Settings, frozen=True):
    """An encoder package: its family, its files and its settings."""

    version: Literal[1, 2]
    name: str
    family: FamilyName
    width: Width
    files: dict[str, EncoderFile]  # by the role that the family gives each
    description: str = ""
    trained_widths: list[Width] = []  # the narrower widths that the model was trained for
    precision: Precision = "float32"
    pages: dict[str, Any] = {}  # settings, which the family defines
    queries: QuerySettings = QuerySettings()
    probes: ProbeSettings | None = None
    origin: dict[str, Any] = {}  # what an export was made from
    other_files: list[EncoderFile] = []  # those with no role, when the package lies in the store

    @property
    def all_files(self) -> list[EncoderFile]:
        """The files that have a role, and then the others."""
        return [*self.files.values(), *self.other_files]


def read(path: Path) -> EncoderSpec:
    """Read an encoder.toml. Raises BadInput if it is not valid, or is from a later release."""
    document = read_toml(path)
    require_version(document, 2, path)
    return convert(document, EncoderSpec, path, ADVICE)


def write(path: Path, spec: EncoderSpec) -> None:
    """Write an encoder.toml, leaving out the defaults."""
    files.write(path, msgspec.toml.encode(spec))


def with_settings(spec: EncoderSpec, changes: Changes) -> EncoderSpec:
    """Return the spec with changes to `pages.KEY`, `queries.KEY` or `trained_widths`."""
    document = {"pages": {}, "queries": {}} | msgspec.to_builtins(spec)
    for key, value in changes.items():
        table, _, name = key.rpartition(".")
        if table not in ("pages", "queries") and key != "trained_widths":
            raise BadInput(f"{key!r} is not a setting", settings.ADVICE)
        if key == "pages.window" and isinstance(value, int) and value < MIN_WINDOW:
            problem = f"pages.window={value} would read a page {value} tokens at a time"
            raise BadInput(problem, f"For the number of windows, write pages.windows={value}.")
        (document[table] if table else document)[name] = value
    where = f"encoder {spec.name} with these settings"
    return convert(document, EncoderSpec, where, settings.ADVICE)
