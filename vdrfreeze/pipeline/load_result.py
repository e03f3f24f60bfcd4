"""Opens a retrieval result to look at it. Its files and metrics are checked, but not its signer."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import index
from vdrfreeze.formats.manifest import Score, TaskResult
from vdrfreeze.pipeline.data import reload
from vdrfreeze.report import outcomes
from vdrfreeze.report.outcomes import Scored
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import retrieval, signed_result
from vdrfreeze.verifier.signed_result import SignedResult


def load(path: Path) -> "LoadedResult":
    """Open a result, and raise CheckFailed unless its metrics follow from its files."""
    signed = signed_result.read(path)
    retrieval.check(signed)
    return LoadedResult(signed)


class LoadedResult:
    """A result whose metrics hold, with its tasks, indexes and each query's outcome."""

    def __init__(self, signed: SignedResult) -> None:
        self.signed = signed
        self.manifest = signed.retrieval()
        scores = [score for task in self.manifest.tasks for score in task.results]
        self.indexes = list(dict.fromkeys(score.index for score in scores))
        self.protocols = list(dict.fromkeys(score.protocol for score in scores))

    def index(self, text: str) -> str:
        """Return the result's name for an index, however the user spelt it."""
        name = text if text in self.indexes else str(index.parse(text)[0])
        return self.choose("index", name, self.indexes)

    def task(self, name: str | None) -> TaskResult:
        """Return the task with this name, or the only one."""
        tasks = {task.name: task for task in self.manifest.tasks}
        if name is None and sum(not task.variant for task in tasks.values()) > 1:
            problem = f"{self.signed.folder} has several tasks"
            raise BadInput(problem, "Name one with --task.", list(tasks))
        return tasks[self.choose("task", name or next(iter(tasks)), list(tasks))]

    def read(
        self, store: Store, task: TaskResult, protocol: str, copies: Sequence[Path]
    ) -> ProtocolTask:
        """Read one of its tasks from the pinned files, by the rules that made the result."""
        return reload.protocol_tasks(store, task, copies, self.manifest.run.revision)[protocol]

    def choose(self, noun: str, name: str, known: Sequence[str]) -> str:
        """Return `name`, or raise BadInput with the `known` ones if it is not among them."""
        if name not in known:
            raise BadInput(f"{self.signed.folder} has no {noun} {name}", "Use one of these.", known)
        return name

    def scored(self, index: str | None = None, protocol: str | None = None) -> Iterator[Scored]:
        """Yield the outcomes of every score, or of those with this index and protocol."""
        for task in self.manifest.tasks:
            for score in task.results:
                if index in (None, score.index) and protocol in (None, score.protocol):
                    yield self.outcomes(task, score)

    def outcomes(self, task: TaskResult, score: Score) -> Scored:
        """Read one score's rankings, and measure each of its queries."""
        return outcomes.read(self.signed, task, score)
