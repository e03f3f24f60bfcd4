"""Defines the schemas' base classes and a pinned file, and parses input with clear errors."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from vdrfreeze import digests, limits, private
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
        """Hash a file, and return its pin with `name` as the path."""
        return cls(name, digests.of_file(file), file.stat().st_size)


class Source(Settings, frozen=True):
    """Where files may be fetched from. It is never trusted: each file must match its pin."""

    hub: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*(/\w[\w.-]*)?$")] | None = None
    kind: Literal["dataset", "model"] = "dataset"
    revision: str | None = None
    url: Annotated[str, msgspec.Meta(pattern=r"^https?://")] | None = None
    folder: str | None = None
    package: Literal["vdrfreeze/benchmarks/demo", "rapidocr/models"] | None = None

    def __post_init__(self) -> None:
        if [self.hub, self.url, self.folder, self.package].count(None) != 3:
            raise ValueError("a source needs exactly one of hub, url and folder")

    def __str__(self) -> str:
        return str(self.hub or self.without_credentials().url or self.package or self.folder)

    def without_credentials(self) -> "Source":
        """Return the source as it may be pinned."""
        return replace(self, url=private.public_url(self.url)) if self.url else self

    def public(self) -> "Source":
        """Return the source as it may be signed: of a folder, only the name is left."""
        if self.folder:
            return replace(self, folder=Path(self.folder).name or ".")
        return self.without_credentials()


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a small TOML file. Raises BadInput if it is too large or not valid."""
    try:
        return tomllib.loads(limits.read_file(path, limits.SETTINGS_BYTES).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        advice = "Correct it, and save it as UTF-8. A text value needs quotes around it."
        raise BadInput(f"{path} is not valid TOML: {error}", advice) from error


def convert(value: object, schema: type[Parsed], name: object, advice: str) -> Parsed:
    """Check parsed JSON or TOML against a schema. Raises BadInput, which calls it `name`."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name}: {error}", advice) from error


def require_version(value: object, newest: int, name: object) -> None:
    """Refuse a document from a later release, or one nested too deeply, before using its fields."""
    _require_shallow(value, name)
    version = value.get("version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > newest:
        raise BadInput(
            f"{name} has format version {version}, and this vdrfreeze reads up to {newest}",
            "Upgrade vdrfreeze.",
        )


def _require_shallow(value: object, name: object) -> None:
    containers = _containers([value])
    depth = 0
    while containers:
        depth += 1
        limits.require_at_most(str(name), depth, limits.NESTING, "levels of nesting")
        containers = _containers(member for one in containers for member in _members(one))


def _containers(values: Iterable[object]) -> list[object]:
    return [value for value in values if isinstance(value, dict | list)]


def _members(container: Any) -> Iterable[object]:
    members: Iterable[object] = container.values() if isinstance(container, dict) else container
    return members
