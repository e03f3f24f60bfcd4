"""Opening a result to look at it. Its files and metrics are checked; who signed it is not."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import index
from vdrfreeze.formats.manifest import Score, TaskResult
from vdrfreeze.formats.ranking import Judgment, Ranking
from vdrfreeze.report import outcomes
from vdrfreeze.report.outcomes import Scored
from vdrfreeze.workflows import recomputing, replay, signed
from vdrfreeze.workflows.workspace import Workspace


class Result:
    def __init__(self, path: Path) -> None:
        self.signed = signed.read(path, None)
        self.claims = self.signed.retrieval()
        recomputing.check(self.signed, self.claims)

    @property
    def indexes(self) -> list[str]:
        return list(dict.fromkeys(s.index for task in self.claims.tasks for s in task.results))

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(s.protocol for task in self.claims.tasks for s in task.results))

    def index(self, text: str) -> str:
        name = text if text in self.indexes else str(index.parse(text)[0])
        return self.choose("index", name, self.indexes)

    def task(self, name: str | None) -> TaskResult:
        tasks = {task.name: task for task in self.claims.tasks}
        originals = [task.name for task in self.claims.tasks if not task.variant]
        if name is None and len(originals) > 1:
            raise BadInput(
                f"{self.signed.folder} has several tasks", "Name one with --task.", [*tasks]
            )
        return tasks[self.choose("task", name or next(iter(tasks)), [*tasks])]

    def choose(self, noun: str, name: str, known: Sequence[str]) -> str:
        if name not in known:
            raise BadInput(f"{self.signed.folder} has no {noun} {name}", "Use one of these.", known)
        return name

    def scored(self, index: str | None = None, protocol: str | None = None) -> Iterator[Scored]:
        for task in self.claims.tasks:
            for score in task.results:
                if index in (None, score.index) and protocol in (None, score.protocol):
                    yield self.load(task, score)

    def load(self, task: TaskResult, score: Score) -> Scored:
        lines, named = self.signed.lines, score.digests
        for_mrr = lines(named.mrr_rankings, Ranking) if named.mrr_rankings else None
        judgments, rankings = lines(named.judgments, Judgment), lines(named.rankings, Ranking)
        return Scored(
            task, score, outcomes.of_queries(judgments, rankings, for_mrr, score.protocol)
        )


def views(
    workspace: Workspace, task: TaskResult, copies: Sequence[Path] = ()
) -> dict[str, ProtocolTask]:
    """A result holds no content, so that comes from the benchmark's files."""
    replay.obtain(workspace, replay.pins_of(task.spec, task.files), copies)
    return replay.views_of(workspace, task)
