"""A hybrid: the fusion of other systems' rankings, by reciprocal rank or by min-max scores."""

from collections.abc import Iterator, Sequence
from math import fsum
from pathlib import Path
from typing import Self

import msgspec

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.manifest import Costs, Manifest
from vdrfreeze.metrics.fusion import UNIT, Fusion
from vdrfreeze.progress import counted
from vdrfreeze.results.result import Result
from vdrfreeze.retrieval import ranking_rules
from vdrfreeze.systems.base import (
    FULL,
    Description,
    Parents,
    Run,
    System,
    bare_pool,
    derived_record,
)
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.workspace import Workspace


class FusedSystems(System):
    """Fuses its parents' rankings."""

    kinds = ("fusion",)
    scale = UNIT

    def __init__(self, ws: Workspace, fusion: Fusion) -> None:
        super().__init__(ws)
        self._fusion = fusion

    @classmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        return spec.fuse is not None

    @classmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        count = len(spec.parents)
        if count < 2:
            raise BadInput("a fusion needs two or more systems", "Add another encoder.")
        settings: dict[str, object] = {
            "method": spec.method or "rrf",
            "weights": _shares(spec.weights or [1] * count, count),
        }
        if spec.method == "minmax":  # or else the only page that BM25 matches would get no share
            settings["equal_scores"] = 1
        return cls(ws, convert(settings, Fusion, "the fusion", "Use rrf or minmax."))

    @classmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        return cls(ws, convert(result.manifest.system.settings, Fusion, "the fusion", ""))

    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        for task in tasks:
            by_query = list(zip(*parents(task), strict=True))
            scores = {of_query[0].query: self._fusion.scores(of_query) for of_query in by_query}
            rankings = ranking_rules.rank_scores(task, scores)
            seconds = timing.of_each(self._fusion.scores, timing.sample(by_query))
            costs = Costs(query_seconds=seconds, page_seconds={})
            yield Run(task, FULL, bare_pool(task.pages), rankings, [], costs=costs)

    def describe(self, parents: Sequence[Manifest]) -> Description:
        name = f"{self._fusion.method}({', '.join(parent.name for parent in parents)})"
        return Description(
            derived_record("fusion", name, msgspec.to_builtins(self._fusion), parents)
        )


def _shares(weights: Sequence[float], count: int) -> list[float]:
    """Scale the weights to a sum of 1. Raises BadInput unless each system has a positive one."""
    if len(weights) != count:
        problem = f"the fusion has {count} systems, and {counted(len(weights), 'weight')}"
        raise BadInput(problem, "Give one weight for each system, in their order.")
    if not all(1e-6 <= weight <= 1e6 for weight in weights):
        problem = f"a fusion's weights cannot be {', '.join(map(str, weights))}"
        raise BadInput(problem, "Give each system one from 0.000001 to 1,000,000.")
    return [weight / fsum(weights) for weight in weights]
