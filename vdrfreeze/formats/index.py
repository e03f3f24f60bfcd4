"""An index spec such as `hac:d=64,k=32`: how a page's vectors are compressed."""

from typing import Annotated, Literal

import msgspec

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert

DEFAULTS = ("full", "hac:k=32")
LEAST_HAC_WIDTH = 8  # a position code needs two frequencies

SETTINGS_OF = {"full": ("d",), "hac": ("d", "k", "w")}
ADVICE = "Write an index as in full, full:d=64 or hac:d=64,k=32,w=0.1."


class IndexSpec(Settings, frozen=True):
    method: Literal["full", "hac"]
    d: Annotated[int, msgspec.Meta(ge=1, le=limits.WIDTH)] | None = None  # the width to keep
    k: Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_VECTORS)] | None = None  # vectors a page
    w: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1  # the weight of position in clustering

    def __str__(self) -> str:
        """The one spelling of this spec, which results and cache keys use."""
        settings = msgspec.to_builtins(self)
        del settings["method"]
        text = ",".join(f"{key}={value}".removesuffix(".0") for key, value in settings.items())
        return f"{self.method}:{text}" if text else self.method


def parse(text: str) -> IndexSpec:
    method, _, rest = text.replace(" ", "").lower().partition(":")
    if method not in SETTINGS_OF:
        raise BadInput(f"index {text!r}: the methods are {', '.join(SETTINGS_OF)}", ADVICE)
    settings: dict[str, object] = {}
    for setting in filter(None, rest.split(",")):
        key, _, value = setting.partition("=")
        if key not in SETTINGS_OF[method] or key in settings:
            known = ", ".join(SETTINGS_OF[method])
            raise BadInput(f"index {text!r}: {method} takes {known}, once each", ADVICE)
        settings[key] = _number(value)
    if "k" in SETTINGS_OF[method]:
        settings.setdefault("k", 32)
    spec = convert({"method": method, **settings}, IndexSpec, f"index {text!r}", ADVICE)
    if spec.method == "hac" and spec.d is not None and spec.d < LEAST_HAC_WIDTH:
        raise BadInput(f"index {text!r}: hac needs d of {LEAST_HAC_WIDTH} or more", ADVICE)
    return spec


def _number(text: str) -> int | float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
