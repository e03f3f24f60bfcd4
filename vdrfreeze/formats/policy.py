"""A release policy: what `verify --policy` demands. Paths are relative to the policy's file."""

from typing import Annotated, Literal

import msgspec

from vdrfreeze.choices import Depth, TextOrigin
from vdrfreeze.formats.base import Settings

Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Level = Annotated[float, msgspec.Meta(gt=0, le=1)]
Positive = Annotated[int, msgspec.Meta(ge=1)]


class Floor(Settings, frozen=True):
    """The lowest value that a metric may have."""

    at_least: Fraction
    metric: str = "ndcg@10"
    task: str | None = None  # a task or an average; None: every task
    index: str = "full"
    protocol: str | None = None  # None: the task's own


class Ceiling(Settings, frozen=True):
    """The most bytes that an index may take for each page, or the most seconds for a query."""

    at_most: Annotated[float, msgspec.Meta(ge=0)] | None = None
    seconds_per_query: Annotated[float, msgspec.Meta(gt=0)] | None = None  # the median, as stated
    task: str | None = None  # a task, or each task of an average; None: every task
    index: str = "full"

    def __post_init__(self) -> None:
        if self.at_most is None and self.seconds_per_query is None:
            raise ValueError("a ceiling needs at_most or seconds_per_query")


class Baseline(Settings, frozen=True):
    """An earlier result, and how far a new one may fall behind it."""

    result: str
    id: str | None = None  # which that result must have
    index: str | None = None  # the one that ships; None: those of the floors and the ceilings
    against: str | None = None  # the baseline's index; None: the same, its only one, or `full`
    max_regression: Fraction | None = None
    significance: Level | None = None  # a fall with a p-value up to this one fails
    metrics: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("ndcg@10",)
    threshold: Positive | None = None  # of its signers; None: the policy's

    def __post_init__(self) -> None:
        if self.max_regression is None and self.significance is None:
            raise ValueError("a baseline needs max_regression or significance")


class Policy(Settings, frozen=True):
    """All rules. They mean the same in a file of either version, or of none."""

    version: Literal[1, 2] = 2
    depth: Depth = "metrics"
    keys: list[str] = []  # files, or the keys themselves
    threshold: Positive = 1
    tasks: list[str] = []
    lockfiles: list[str] = []
    encoder: str | None = None
    text: TextOrigin | None = None
    sample: Positive | Literal["all"] | None = None  # None: all
    max_inflation: Fraction | None = None
    exact_vectors: bool = False
    floors: list[Floor] = []
    ceilings: list[Ceiling] = []
    baseline: Baseline | None = None
    clean_audits: list[str] = []
    leakage_audits: list[str] = []  # those from which `+unleaked` may be made
    audit_threshold: Positive | None = None  # None: the policy's
    allow_partial: bool = False
    allow_imported: bool = False
    allow_served: bool = False
    allow_model_labels: bool = False
    allow_unpinned: bool = False
    allow_stated_encoder: bool = False
