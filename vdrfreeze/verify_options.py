"""What the user of `verify` asks for, beside the results."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vdrfreeze import limits
from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import BadInput

SampleSize = int | Literal["all"]
DEFAULT_SAMPLE = 300  # which leaves about one page in a hundred in doubt


def as_number(sample: SampleSize) -> int:
    """Return a sample's size as a number, which for "all" is larger than any task."""
    return sys.maxsize if sample == "all" else sample


@dataclass(frozen=True)
class VerifyOptions:
    """The fields mirror the flags."""

    keys: Sequence[Path] = ()
    depth: str = "metrics"
    policy: Path | None = None
    copies: Sequence[Path] = ()
    tasks: Sequence[str] = ()  # those that the deeper levels check; none: all
    sample: SampleSize | None = None  # None: the policy's, or else the default
    metrics: Sequence[str] = ()  # those that a policy needs proved, beside nDCG@10
    seed: int | None = None  # None: a fresh random one
    encoder: object = None  # for the result of a caller's own Python object
    reranker: object = None

    def __post_init__(self) -> None:
        if self.depth not in DEPTHS:
            raise BadInput(f"there is no depth {self.depth!r}", f"Use one of {', '.join(DEPTHS)}.")
        if self.sample not in ("all", None):
            limits.require_integer("sample", self.sample, 1)
        if self.seed is not None:
            limits.require_integer("seed", self.seed, 0)

    @property
    def sample_size(self) -> SampleSize:
        """How many pages of each task are drawn at the depth `encoder`."""
        return self.sample or DEFAULT_SAMPLE
