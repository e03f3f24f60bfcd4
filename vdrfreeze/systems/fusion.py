"""A hybrid: the fusion of other systems' rankings, by reciprocal rank or by min-max scores."""

from collections.abc import Iterator, Sequence
from math import fsum

import msgspec

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.metrics.fusion import METHODS, Fusion
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.pipeline.ranking_rules import Rankings
from vdrfreeze.progress import counted
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.systems.base import Description, Run
from vdrfreeze.systems.derived import DerivedSystem


class FusedSystems(DerivedSystem):
    """A `System` that fuses its parents."""

    def __init__(self, fusion: Fusion) -> None:
        super().__init__()
        self._fusion = fusion

    def check(self, options: EvalOptions) -> None:
        pass

    def required_files(self) -> list[FileRequest]:
        return []

    def forecast(self, workload: Workload) -> Forecast:
        return Forecast()

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        for task in tasks:
            yield self.run(task, self.derive(task, self.parent_rankings(task)))

    def derive(self, task: ProtocolTask, rankings: Sequence[Sequence[Ranking]]) -> Rankings:
        by_query = zip(*rankings, strict=True)
        scores = {of_query[0].query: self._fusion.scores(of_query) for of_query in by_query}
        return ranking_rules.rank_scores(task, scores)

    def describe(self) -> Description:
        name = f"{self._fusion.method}({', '.join(self.parent_names)})"
        return Description(self.record("fusion", name, msgspec.to_builtins(self._fusion)))


def named(method: str, count: int, weights: Sequence[float] = ()) -> FusedSystems:
    """Return the fusion of `count` systems. Only the ratios of their `weights` matter."""
    if method not in METHODS:
        raise BadInput(f"there is no fusion {method!r}", f"Use {' or '.join(METHODS)}.")
    if count < 2:
        raise BadInput("a fusion needs two or more systems", "Add another encoder.")
    settings: dict[str, object] = {
        "method": method,
        "weights": _shares(weights or [1] * count, count),
    }
    if method == "minmax":  # or else the only page that BM25 matches would get no share
        settings["equal_scores"] = 1
    return FusedSystems(msgspec.convert(settings, Fusion))


def _shares(weights: Sequence[float], count: int) -> list[float]:
    """Scale the weights to a sum of 1. Raises BadInput unless each system has a positive one."""
    if len(weights) != count:
        problem = f"the fusion has {count} systems, and {counted(len(weights), 'weight')}"
        raise BadInput(problem, "Give one weight for each system, in their order.")
    if not all(1e-6 <= weight <= 1e6 for weight in weights):
        problem = f"a fusion's weights cannot be {', '.join(map(str, weights))}"
        raise BadInput(problem, "Give each system one from 0.000001 to 1,000,000.")
    return [weight / fsum(weights) for weight in weights]
