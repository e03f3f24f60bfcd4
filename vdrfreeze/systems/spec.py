"""The one description of a system, which flags, experiment files and Python all make."""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any, Literal

from msgspec.structs import replace

from vdrfreeze import limits
from vdrfreeze.formats.base import Settings, convert
from vdrfreeze.formats.ranking import Chunking
from vdrfreeze.formats.settings import CHUNK_KEYS, Changes, flatten

# The key that says what a system is, and the other keys that may stand beside it
KEYS_OF = {
    "encoder": ("indexes", "set", "text"),
    "embeddings": ("indexes",),
    "run": ("chunks",),
    "service": (),
    "fuse": ("method", "weights"),
    "rerank": ("model", "top", "set", "text"),
}


class SystemSpec(Settings, frozen=True):
    """One system, with exactly one of the keys of `KEYS_OF`. It is data, and permits nothing."""

    encoder: Any = None  # a name or a folder; or, only from Python, an object
    embeddings: str | None = None
    run: str | None = None
    chunks: bool | None = None  # the run repeats pages
    service: str | None = None  # the file that says how to ask it
    fuse: list[str] | None = None  # the names of other systems
    rerank: str | None = None  # the name of another system
    model: Any = None  # the reranker, as for `encoder`
    top: int | None = None
    indexes: list[str] | None = None
    set: dict[str, Any] | None = None
    text: str | None = None  # a mode, or a path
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
        """The settings of the system or its model, by their dotted keys."""
        return {k: value for k, value in flatten(self.set or {}).items() if k not in CHUNK_KEYS}

    @property
    def chunking(self) -> Chunking | None:
        """How its text is cut, if it is."""
        given = {
            k.removeprefix("pages."): v
            for k, v in flatten(self.set or {}).items()
            if k in CHUNK_KEYS
        }
        advice = "Give words, as in --set pages.chunk=200 --set pages.overlap=50."
        return convert(given, Chunking, "pages.chunk and pages.overlap", advice) if given else None

    def takes(self, key: str) -> bool:
        """Say whether this key of a spec goes with this system."""
        return any(key in keys for kind, keys in KEYS_OF.items() if getattr(self, kind) is not None)


def swept(specs: Mapping[str, SystemSpec]) -> dict[str, SystemSpec]:
    """Make a system for each size that `CHUNK_KEYS` list, and for each choice among its parents'.

    The specs have parents first. A list of sizes is written as [100, 200] or as 100/200.
    """
    endings: dict[str, list[str]] = {}
    made = {}
    for name, spec in specs.items():
        settings = flatten(spec.set or {})
        sizes = {key: _sizes(settings[key]) for key in CHUNK_KEYS if key in settings}
        endings[name] = []
        for chosen in product(*sizes.values(), *(endings.get(one, [""]) for one in spec.parents)):
            own = dict(zip(sizes, chosen, strict=False))
            varied = [
                f" {k.removeprefix('pages.')}={v}" for k, v in own.items() if len(sizes[k]) > 1
            ]
            of_parents = chosen[len(sizes) :]
            parents = list(map(str.__add__, spec.parents, of_parents))
            one = replace(spec, set=settings | own) if own else spec
            if parents:
                one = replace(one, fuse=parents) if spec.fuse else replace(one, rerank=parents[0])
            endings[name].append("".join([*of_parents, *varied]))
            made[name + endings[name][-1]] = one
            limits.require_at_most("the sweep", len(made), limits.SWEEP, "systems")
    return made


def _sizes(given: Any) -> list[Any]:
    if isinstance(given, str) and re.fullmatch(r"\d{1,9}(/\d{1,9})*", given):
        return list(dict.fromkeys(map(int, given.split("/"))))
    return given if isinstance(given, list) and given else [given]
