"""The one description of a system, which flags, experiment files and Python all make."""

from typing import Any, Literal

from vdrfreeze.choices import TextMode
from vdrfreeze.formats.base import Settings
from vdrfreeze.formats.settings import Changes, flatten

# The key that says what a system is, and the other keys that may stand beside it
KEYS_OF = {
    "encoder": ("indexes", "set", "text"),
    "embeddings": ("indexes",),
    "run": ("chunks",),
    "fuse": ("method", "weights"),
    "rerank": ("model", "top", "set", "text"),
}


class SystemSpec(Settings, frozen=True):
    """One system, with exactly one of the keys of `KEYS_OF`. It is data, and permits nothing."""

    encoder: Any = None  # a name or a folder; or, only from Python, an object
    embeddings: str | None = None
    run: str | None = None
    chunks: bool | None = None  # the run repeats pages
    fuse: list[str] | None = None  # the names of other systems
    rerank: str | None = None  # the name of another system
    model: Any = None  # the reranker, as for `encoder`
    top: int | None = None
    indexes: list[str] | None = None
    set: dict[str, Any] | None = None
    text: TextMode | None = None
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
    def changes(self) -> Changes:
        """The settings, by their dotted keys."""
        return flatten(self.set or {})

    def takes(self, key: str) -> bool:
        """Say whether this key of a spec goes with this system."""
        return any(key in keys for kind, keys in KEYS_OF.items() if getattr(self, kind) is not None)
