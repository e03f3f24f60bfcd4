"""What the systems share that rank from other results' rankings: fusions and rerankers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.manifest import Manifest, Score
from vdrfreeze.formats.ranking import PoolPage, Ranking
from vdrfreeze.formats.system import KindName, SystemRecord, system_id
from vdrfreeze.pipeline.ranking_rules import Rankings
from vdrfreeze.systems.base import Run
from vdrfreeze.verifier import parents
from vdrfreeze.verifier.signed_result import SignedResult


class DerivedSystem(ABC):
    """The base of a `System` that has parents. The evaluation gives them before `retrieve`."""

    def __init__(self) -> None:
        self._parents: list[tuple[SignedResult, Manifest]] = []

    def derive_from(self, results: Sequence[SignedResult]) -> None:
        """Take these results, which must be of the tasks that will be ranked, as the parents."""
        self._parents = [(result, result.retrieval()) for result in results]

    @abstractmethod
    def derive(self, task: ProtocolTask, rankings: Sequence[Sequence[Ranking]]) -> Rankings:
        """Rank a task's queries, given each parent's rankings of them. They need not be signed."""

    @property
    def parent_names(self) -> list[str]:
        """What each parent is called."""
        return [manifest.run.name or manifest.system.name for _, manifest in self._parents]

    def parent_rankings(self, task: ProtocolTask) -> list[list[Ranking]]:
        """Return each parent's rankings from its first index, in the order of the queries."""
        pairs = zip(self._parents, self._parent_scores(task), strict=True)
        return [result.lines(score.digests.rankings, Ranking) for (result, _), score in pairs]

    def run(self, task: ProtocolTask, rankings: Rankings) -> Run:
        """Return a task's run, whose size is that of the parents' indexes together."""
        size = parents.total_size(self._parent_scores(task))
        pool = [PoolPage(page.id, None, None) for page in task.pages]
        return Run(task, parents.INDEX, pool, rankings, [], size=size)

    def record(
        self, kind: KindName, name: str, settings: dict[str, Any], files: Sequence[Pin] = ()
    ) -> SystemRecord:
        """Return the system's record. It has no id if a parent was imported."""
        manifests = [manifest for _, manifest in self._parents]
        settings = settings | {"parents": parents.described(manifests)}
        is_imported = any(manifest.system.traits.is_imported for manifest in manifests)
        identity = None if is_imported else system_id(settings, files)
        return SystemRecord(kind, name, identity, settings, list(files))

    def _parent_scores(self, task: ProtocolTask) -> list[Score]:
        names = (task.base.name, task.protocol.name)
        return [parents.source(manifest, *names)[1] for _, manifest in self._parents]
