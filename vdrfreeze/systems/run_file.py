"""Another system's rankings, read from a TREC run, for `score --run`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from vdrfreeze import files
from vdrfreeze.benchmarks import runs
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.index import IMPORTED
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.pipeline import ranking_rules
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.systems.base import Description, Run

FINDINGS = {
    "unranked-queries": "queries that the run lacks, which score 0",
    "unknown-queries": "queries of the run that the task lacks, ignored",
    "unknown-pages": "pages of the run that the pool lacks, counted as not relevant",
}

Scores = dict[str, dict[str, float]]  # by query id, and then by page id


class RunFile:
    """A `System` that is a TREC run, or a folder with a <task>.trec for each task."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pins: dict[str, Pin] = {}

    def check(self, options: EvalOptions) -> None:
        if not self._path.exists():
            raise Unavailable(f"there is no file {self._path}", "Check the path after --run.")

    def required_files(self) -> list[FileRequest]:
        return []

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        names = list(dict.fromkeys(task.base.spec.name for task in tasks))
        if len(names) > 1 and not self._path.is_dir():
            raise BadInput(
                f"a run file ranks one pool, and this is {len(names)} tasks",
                "Name one task, or give --run a folder that holds <task>.trec for each.",
                names,
            )
        for base, under_protocols in groupby(tasks, lambda task: task.base):
            is_folder = self._path.is_dir()
            name = f"{base.spec.name}.trec" if is_folder else self._path.name
            path = self._path / name if is_folder else self._path
            with files.unchanged(path):
                scores = _with_own_ids(runs.read(path), base)
                self._pins[name] = Pin.of(name, path)
            findings = _findings(base, scores, path)
            pool = [PoolPage(page.id, None, None) for page in base.pages]
            for task in under_protocols:
                yield Run(task, IMPORTED, pool, ranking_rules.rank_scores(task, scores), findings)

    def describe(self) -> Description:
        pins = list(self._pins.values())
        return Description(SystemRecord("imported-run", self._path.name, files=pins))


def _with_own_ids(scores: Scores, task: Task) -> Scores:
    """Turn ids that are escaped as `export --format trec` writes them back into the task's own."""
    ids = [*(page.id for page in task.pages), *(query.id for query in task.queries)]
    own = {runs.escape_id(name): name for name in ids} | {name: name for name in ids}
    return {
        own.get(query, query): {own.get(page, page): score for page, score in by_page.items()}
        for query, by_page in scores.items()
    }


def _findings(task: Task, scores: Scores, path: Path) -> list[Finding]:
    """Count what only the run or only the task has. Raises BadInput if they share nothing."""
    queries = [query.id for query in task.queries]
    pages = {page.id for page in task.pages}
    ranked = {page for by_page in scores.values() for page in by_page}
    if scores.keys().isdisjoint(queries) or ranked.isdisjoint(pages):
        raise BadInput(
            f"{path} shares no query or no page with {task.name}",
            "Check that the run uses the task's ids.",
            [
                f"the run has query {min(scores)} and page {min(ranked)}",
                f"the task has query {queries[0]} and page {min(pages)}",
            ],
        )
    findings = Findings(FINDINGS)
    findings.add("unranked-queries", *(f"query {name}" for name in queries if name not in scores))
    findings.add("unknown-queries", *(f"query {name}" for name in sorted(scores.keys() - queries)))
    findings.add("unknown-pages", *sorted(ranked - pages))
    return findings.summarise()
