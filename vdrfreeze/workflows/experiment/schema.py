"""An experiment: one file that names benchmarks, and the systems to score on all of them."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.choices import TextMode
from vdrfreeze.formats.base import Settings

# The key that says what a system is, and the other keys that may stand beside it
KEYS_OF = {
    "encoder": ("indexes", "set"),
    "embeddings": ("indexes",),
    "run": ("chunks",),
    "fuse": ("method", "weights"),
    "rerank": ("model", "top", "set"),
}


class SystemEntry(Settings, frozen=True):
    """One system. It has exactly one of the keys of `KEYS_OF`."""

    encoder: str | None = None
    embeddings: str | None = None
    run: str | None = None
    chunks: bool | None = None  # the run repeats pages
    fuse: list[str] | None = None  # the names of other systems
    rerank: str | None = None  # the name of another system
    model: str | None = None
    top: int | None = None
    indexes: list[str] | None = None
    set: dict[str, Any] | None = None
    method: Literal["rrf", "minmax"] | None = None
    weights: list[float] | None = None

    def __post_init__(self) -> None:
        given = [key for key in self.__struct_fields__ if getattr(self, key) is not None]
        kinds = [key for key in given if key in KEYS_OF]
        if len(kinds) != 1:
            raise ValueError(f"a system needs exactly one of {', '.join(KEYS_OF)}")
        if stray := [key for key in given if key not in (kinds[0], *KEYS_OF[kinds[0]])]:
            raise ValueError(f"`{stray[0]}` does not go with `{kinds[0]}`")
        if self.rerank is not None and self.model is None:
            raise ValueError("`rerank` needs a `model`")

    @property
    def parents(self) -> list[str]:
        """The names of the systems from which this one is derived."""
        return (self.fuse or []) if self.rerank is None else [self.rerank]

    @property
    def assignments(self) -> list[str]:
        """The settings, as --set takes them."""
        return list(_assignments("", self.set or {}))


class Experiment(Settings, frozen=True):
    """The whole file. Paths are relative to it."""

    version: Literal[1]
    benchmarks: Annotated[list[str], msgspec.Meta(min_length=1)]
    systems: Annotated[dict[str, Any], msgspec.Meta(min_length=1, max_length=limits.SWEEP)]
    protocols: list[str] = []
    variants: list[str] = []
    text: TextMode | None = None
    dpi: Annotated[int, msgspec.Meta(ge=1, le=limits.DPI)] | None = None
    policy: str | None = None


def _assignments(prefix: str, table: dict[str, Any]) -> Iterator[str]:
    """Flatten a table, in which TOML has nested the dotted keys that had no quotes."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _assignments(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}={msgspec.json.encode(value).decode()}"
