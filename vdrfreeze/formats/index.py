"""An index spec such as `hac:d=64,k=32`: how a page's vectors are compressed."""

import math
from itertools import product
from typing import Annotated, Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert

DEFAULTS = ("full", "hac:k=32")
IMPORTED = "imported"  # stands where an index would, in a result that has no vectors
MIN_HAC_WIDTH = 8  # a position code needs two frequencies
SETTINGS_OF = {  # the settings that each method takes
    "full": ("d", "bits", "context", "query_bits", "rescore"),
    "mean": ("d", "bits", "context", "query_bits", "rescore"),
    "hac": ("d", "k", "w", "bits", "context", "query_bits", "rescore"),
    "grid": ("d", "k", "bits", "context", "query_bits", "rescore"),
    "pool": ("d", "factor", "bits", "context", "query_bits", "rescore"),
    "rows": ("d", "bits", "context", "query_bits", "rescore"),
    "muvera": ("d", "k", "p", "r", "context", "rescore"),
}
ALWAYS_SPELT = {  # the defaults that a spec's name shows
    "hac": {"k": 32},
    "grid": {"k": 32},
    "pool": {"factor": 3},
    "muvera": {"k": 5, "p": 16, "r": 20},
}
KEEP_CONTEXT = ("full", "pool", "rows", "muvera")  # unless the spec says otherwise
MUVERA_PLANES = 8  # the largest k
MUVERA_WIDTH = 32_768
ADVICE = "Write an index as in full, full:bits=8 or hac:d=64,k=32, and a sweep as in hac:k=32/64."


class IndexSpec(Settings, frozen=True):
    """How an index compresses each page. `k` counts vectors, or MUVERA's hyperplanes."""

    method: Literal["full", "mean", "hac", "grid", "pool", "rows", "muvera"]
    d: Annotated[int, msgspec.Meta(ge=1, le=limits.WIDTH)] | None = None  # the width to keep
    k: Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_VECTORS)] | None = None  # per page
    w: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1  # the weight of position in clustering
    factor: Annotated[float, msgspec.Meta(ge=1, le=limits.PAGE_VECTORS)] = 0  # tokens to a vector
    p: Annotated[int, msgspec.Meta(ge=1)] = 0  # the numbers that MUVERA keeps of each bucket
    r: Annotated[int, msgspec.Meta(ge=1)] = 0  # MUVERA's repetitions
    bits: Literal[16, 8, 1] = 16  # for each number of a page
    context: Literal["keep", "drop"] | None = None  # context tokens; None: as KEEP_CONTEXT says
    query_bits: Literal[16, 1] = 16  # 1: queries keep only their signs too, for Hamming scoring
    rescore: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0  # the pages that `full` ranks again

    @property
    def stored(self) -> "IndexSpec":
        """This spec without the settings that change only how its entries are searched."""
        return msgspec.structs.replace(self, query_bits=16, rescore=0)

    @property
    def basis(self) -> tuple[object, ...]:
        """The settings that decide how tokens are clustered, whatever the sizes and bits are."""
        return self.method, self.d, self.w, self.context

    def width(self, full_width: int) -> int:
        """Return the width of this index's vectors, given that of the encoder's."""
        if self.method == "muvera":
            return (self.r * self.p) << (self.k or 0)
        return self.d or full_width

    def __str__(self) -> str:
        """Return the one spelling of this spec, which results and cache keys use."""
        settings = msgspec.to_builtins(self)
        del settings["method"]
        text = ",".join(f"{key}={value}".removesuffix(".0") for key, value in settings.items())
        return f"{self.method}:{text}" if text else self.method


def parse(text: str) -> list[IndexSpec]:
    """Parse a spec, or a sweep such as `hac:k=32/64`, in which the last setting varies fastest."""
    method, _, rest = text.replace(" ", "").lower().partition(":")
    if method not in SETTINGS_OF:
        raise BadInput(f"index {text!r}: the methods are {', '.join(SETTINGS_OF)}", ADVICE)
    choices: dict[str, list[object]] = {}
    for setting in filter(None, rest.split(",")):
        key, _, values = setting.partition("=")
        if key not in SETTINGS_OF[method] or key in choices:
            known = ", ".join(SETTINGS_OF[method])
            raise BadInput(f"index {text!r}: {method} takes {known}, once each", ADVICE)
        choices[key] = [_number(value) for value in values.split("/")]
    for key, default in ALWAYS_SPELT.get(method, {}).items():
        choices.setdefault(key, [default])
    count = math.prod(map(len, choices.values()))
    limits.require_at_most(f"index {text!r}", count, limits.SWEEP, "combinations")
    return [
        _spec(method, dict(zip(choices, c, strict=True)), text) for c in product(*choices.values())
    ]


def _spec(method: str, settings: dict[str, object], text: str) -> IndexSpec:
    if settings.get("context") == ("keep" if method in KEEP_CONTEXT else "drop"):
        del settings["context"]
    spec = convert({"method": method, **settings}, IndexSpec, f"index {text!r}", ADVICE)
    if spec.method == "hac" and spec.d is not None and spec.d < MIN_HAC_WIDTH:
        raise BadInput(f"index {text!r}: hac needs d of {MIN_HAC_WIDTH} or more", ADVICE)
    if spec.query_bits == 1 and spec.bits != 1:
        raise BadInput(f"index {text!r}: query_bits=1 needs bits=1", ADVICE)
    if spec.method == "muvera" and ((spec.k or 0) > MUVERA_PLANES or spec.width(0) > MUVERA_WIDTH):
        allowed = f"k up to {MUVERA_PLANES}, and r x 2^k x p up to {MUVERA_WIDTH:,}"
        raise BadInput(f"index {text!r}: muvera takes {allowed}", ADVICE)
    return spec


def _number(text: str) -> int | float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
