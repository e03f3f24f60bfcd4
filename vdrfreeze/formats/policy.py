"""A release policy: what `verify --policy` demands. Paths are relative to the policy's file."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from vdrfreeze.choices import Depth
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Settings, convert, read_toml, require_version

ADVICE = "docs/release-gate.md describes the policy."
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Floor(Settings, frozen=True):
    at_least: Fraction
    metric: str = "ndcg@10"
    task: str | None = None  # a task or an average; None: every task
    index: str = "full"
    protocol: str | None = None  # None: every protocol


class Baseline(Settings, frozen=True):
    result: str
    max_regression: Fraction
    metrics: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("ndcg@10",)


class Policy(Settings, frozen=True):
    version: Literal[1] = 1
    depth: Depth = "metrics"
    keys: list[str] = []  # files, or the keys themselves
    threshold: Annotated[int, msgspec.Meta(ge=1)] = 1
    tasks: list[str] = []
    lockfiles: list[str] = []
    encoder: str | None = None
    floors: list[Floor] = []
    baseline: Baseline | None = None
    clean_audits: list[str] = []
    allow_partial: bool = False
    allow_imported: bool = False


def read(path: Path) -> Policy:
    if not path.is_file():
        raise Unavailable(f"there is no policy {path}", "Check the path after --policy.")
    document = read_toml(path)
    require_version(document, 1, path)
    return convert(document, Policy, path, ADVICE)
