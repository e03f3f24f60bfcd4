"""What the schemas share: a base class, a pinned file, and parsing with clear errors."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from vdrfreeze import digests, files, limits
from vdrfreeze.errors import BadInput

Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}(?![\s\S])")]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
Parsed = TypeVar("Parsed")


class Record(msgspec.Struct, frozen=True):
    """An immutable value that is written out with all of its fields."""


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An immutable value that people write: defaults are left out, and a misspelt key fails."""


class Pin(Record, frozen=True):
    """A file, by its content. `path` is relative to the file's source."""

    path: str
    sha256: Digest
    size: Count

    @classmethod
    def of(cls, name: str, file: Path) -> "Pin":
        return cls(name, digests.of_file(file), file.stat().st_size)


class Source(Settings, frozen=True):
    """Where to look for files. It is never trusted: pins decide."""

    hub: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*(/\w[\w.-]*)?$")] | None = None
    kind: Literal["dataset", "model"] = "dataset"
    revision: str | None = None
    url: Annotated[str, msgspec.Meta(pattern=r"^https?://")] | None = None
    folder: str | None = None
    package: Literal["vdrfreeze/benchmarks/demo", "rapidocr/models"] | None = None

    def __post_init__(self) -> None:
        if sum(place is not None for place in (self.hub, self.url, self.folder, self.package)) != 1:
            raise ValueError("a source needs exactly one of hub, url and folder")

    def __str__(self) -> str:
        return str(self.hub or self.url or self.package or self.folder)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(files.read(path, limits.SETTINGS_BYTES).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}", "Save it as UTF-8 TOML.") from error


def read_json(path: Path) -> dict[str, Any]:
    data = files.read(path, limits.SETTINGS_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        return convert(json.loads(data), dict[str, Any], path, "Restore the file.")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}", "Restore the file.") from error


def says_format(path: Path, name: str) -> bool:
    """Whether a file opens as our JSON of that format does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{name}"'.encode() in file.read(200)


def convert(value: object, schema: type[Parsed], name: object, advice: str) -> Parsed:
    """Check parsed JSON or TOML against a schema. Errors call it `name`."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name}: {error}", advice) from error


def require_version(value: object, newest: int, name: object) -> None:
    """Refuse a document from a later release before its other fields can confuse the reader."""
    _require_shallow(value, name)
    version = value.get("version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > newest:
        raise BadInput(
            f"{name} has format version {version}, and this vdrfreeze reads up to {newest}",
            "Upgrade vdrfreeze.",
        )


def _require_shallow(value: object, name: object) -> None:
    level, depth = [value], 0
    while level := [v for v in level if isinstance(v, dict | list)]:
        limits.require_at_most(str(name), depth := depth + 1, limits.NESTING, "levels of nesting")
        level = [inner for v in level for inner in _members(v)]


def _members(container: Any) -> Iterable[object]:
    members: Iterable[object] = container.values() if isinstance(container, dict) else container
    return members


def pretty_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"
