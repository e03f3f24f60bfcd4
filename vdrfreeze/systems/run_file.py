"""Another system's rankings, read from a run file, for `score --run`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from typing import Self
from unicodedata import normalize

from vdrfreeze import files
from vdrfreeze.benchmarks import runs
from vdrfreeze.benchmarks.foreign_ids import ForeignIds
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.benchmarks.tables import reader
from vdrfreeze.catalog.mteb import mteb_tasks
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.index import IMPORTED
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.results.result import Result
from vdrfreeze.retrieval import ranking_rules
from vdrfreeze.systems import import_checks
from vdrfreeze.systems.base import Description, Parents, Run, System, bare_pool
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workspace.workspace import Workspace

FINDINGS = {
    "unranked-queries": "queries that the run lacks, which score 0",
    "unknown-queries": "queries of the run that the task lacks, ignored",
    "unknown-pages": "pages of the run that the pool lacks, counted as not relevant",
    "ids-off-by-one": "kinds of id in the run that would all be known if shifted by one",
    "scores-against-ranks": "queries whose scores contradict their ranks, as distances do; "
    "the highest score comes first",
    "all-scores-tie": "queries whose scores all tie, so that the ids decide their order",
    "merged-chunks": "further chunks of a page, which keeps its best score",
    **{f"run-{kind}": f"in the run, {words}" for kind, words in reader.FINDINGS.items()},
}
SUFFIXES = (".trec", ".trec.gz", ".run", ".run.gz", ".json", ".json.gz", "_predictions.json")

Scores = dict[str, dict[str, float]]  # by query id, and then by page id
Hits = dict[str, dict[str, runs.RunLine]]  # likewise


class RunFile(System):
    """A run file, or a folder with a <task>.trec or the like for each task.

    With `chunks`, a query may rank a page several times, and the best of them counts.
    """

    kinds = ("imported-run",)

    def __init__(self, ws: Workspace, path: Path, chunks: bool) -> None:
        super().__init__(ws)
        self._chunks = chunks
        self._path = path
        self._pins: dict[str, Pin] = {}

    @classmethod
    def is_named_by(cls, spec: SystemSpec) -> bool:
        return spec.run is not None

    @classmethod
    def from_spec(cls, ws: Workspace, spec: SystemSpec) -> Self:
        return cls(ws, Path(spec.run or ""), bool(spec.chunks))

    @classmethod
    def from_result(cls, ws: Workspace, result: Result, copies: Sequence[Path]) -> Self:
        manifest = result.manifest
        findings = (finding.kind for task in manifest.tasks for finding in task.findings)
        path = import_checks.imported_from(manifest.system, copies)
        return cls(ws, path, "merged-chunks" in findings)

    def check(self, options: EvalOptions) -> None:
        if not self._path.exists():
            raise Unavailable(f"there is no file {self._path}", "Check the path after --run.")

    def retrieve(self, tasks: Sequence[ProtocolTask], parents: Parents) -> Iterator[Run]:
        names = list(dict.fromkeys(task.base.spec.name for task in tasks))
        in_mteb = map(mteb_tasks().get, names)
        # MTEB keeps the predictions for all subsets of one of its tasks in one file.
        is_shared = all(
            task and self._path.name == f"{task.name}{SUFFIXES[-1]}" for task in in_mteb
        )
        if len(names) > 1 and not self._path.is_dir() and not is_shared:
            raise BadInput(
                f"a run file ranks one pool, and this is {len(names)} tasks",
                "Name one task, or give --run a folder that holds <task>.trec for each.",
                names,
            )
        for base, under_protocols in groupby(tasks, lambda task: task.base):
            findings = Findings(FINDINGS)
            scores = self._read(base, findings)
            pool = list(bare_pool(base.pages))
            for task in under_protocols:
                rankings = ranking_rules.rank_scores(task, scores)
                checked = import_checks.ranking_findings(task, rankings.main)
                yield Run(task, IMPORTED, pool, rankings, findings.summarise() + checked)

    def describe(self, parents: Sequence[Manifest]) -> Description:
        pins = list(self._pins.values())
        return Description(SystemRecord("imported-run", self._path.name, files=pins))

    def _read(self, task: Task, findings: Findings) -> Scores:
        """Read and pin a task's file, and add what is odd about it to `findings`."""
        name = self._find(task.spec.name) if self._path.is_dir() else self._path.name
        path = self._path / name if self._path.is_dir() else self._path
        foreign = ForeignIds.of(task)
        with files.unchanged(path):
            self._pins[name] = Pin.of(name, path)
            hits, cases = runs.read(path, self._pins[name], task)
            by_query = self._group(_with_own_ids(hits, task), path, foreign, findings)
        for kind, example in cases:
            findings.add(f"run-{kind}", example)
        if not by_query:
            raise BadInput(f"{path} is empty", runs.ADVICE)
        scores = {}
        for query, by_page in by_query.items():
            scores[query] = {page: _score(hit) for page, hit in by_page.items()}
            if len(by_page) > 1 and len(set(scores[query].values())) == 1:
                findings.add("all-scores-tie", f"query {foreign.name(query)}")
        contradicted = map(foreign.name, _contradicted(by_query))
        findings.add("scores-against-ranks", *(f"query {query}" for query in contradicted))
        _compare_ids(task, by_query, path, foreign, findings)
        name_of = cache(foreign.name_in_order)
        return {
            query: {name_of(page): score for page, score in by_page.items()}
            for query, by_page in scores.items()
        }

    def _find(self, task: str) -> str:
        """Return the name of a task's file in the folder. The first of the SUFFIXES wins."""
        names = [task + suffix for suffix in SUFFIXES]
        if in_mteb := mteb_tasks().get(task):
            names.append(in_mteb.name + SUFFIXES[-1])
        return next((name for name in names if (self._path / name).is_file()), names[0])

    def _group(
        self, hits: Iterable[runs.RunLine], path: Path, foreign: ForeignIds, findings: Findings
    ) -> Hits:
        """Key hits by query and page. A repeated page is BadInput, unless they are chunks."""
        by_query: Hits = defaultdict(dict)
        for hit in hits:
            earlier = by_query[hit.query].setdefault(hit.page, hit)
            if earlier is hit:
                continue
            if not self._chunks:
                raise BadInput(
                    f"{path}, {hit.origin}: query {hit.query} ranks {hit.page} twice",
                    "If these are chunks of one page, give --chunks to keep its best score. "
                    "Otherwise keep one of the two.",
                )
            query, page = foreign.name(hit.query), foreign.name(hit.page)
            findings.add("merged-chunks", f"query {query}: page {page}")
            by_query[hit.query][hit.page] = max(earlier, hit, key=_score)
        return by_query


def _score(hit: runs.RunLine) -> float:
    """Return a hit's score. Without one, it is 1 / (1 + rank), which no protocol clamps."""
    return hit.score if hit.score is not None else 1 / (1 + max(0, hit.rank or 0))


def _with_own_ids(hits: Iterable[runs.RunLine], task: Task) -> Iterator[runs.RunLine]:
    """Turn ids that are escaped as `export --format trec` writes them back into the task's own.

    An accent in a file's name may also be written apart from its letter, as macOS does.
    """
    ids = {*(page.id for page in task.pages), *(query.id for query in task.queries)}
    own = {
        spelling: name
        for name in sorted(ids)
        for spelling in (normalize("NFC", name), normalize("NFD", name), runs.escape_id(name))
        if spelling not in ids
    }
    for hit in hits:
        if hit.query in own or hit.page in own:
            yield hit._replace(
                query=own.get(hit.query, hit.query), page=own.get(hit.page, hit.page)
            )
        else:
            yield hit


def _contradicted(by_query: Hits) -> list[str]:
    """Return the queries for which a page of a worse rank has a higher score.

    In a run without ranks, the order of the file stands for them if every query's scores rise.
    """
    contradicted = []
    rising = []
    for query, by_page in by_query.items():
        hits = by_page.values()
        ranked = sorted((hit.rank, -_score(hit)) for hit in hits if hit.rank is not None)
        if any(better[1] > worse[1] for better, worse in pairwise(ranked)):
            contradicted.append(query)
        if not ranked and len(hits) > 2 and all(a < b for a, b in pairwise(map(_score, hits))):
            rising.append(query)
    return rising if len(rising) == len(by_query) else contradicted


def _compare_ids(
    task: Task, hits: Hits, path: Path, foreign: ForeignIds, findings: Findings
) -> None:
    """Count what only the run or only the task has. Raises BadInput if they share nothing."""
    queries = [query.id for query in task.queries]
    pages = {page.id for page in task.pages}
    first_hits = {page: hit for by_page in reversed(hits.values()) for page, hit in by_page.items()}
    ranked = first_hits.keys()
    if hits.keys().isdisjoint(queries) or ranked.isdisjoint(pages):
        raise BadInput(
            f"{path} shares no query or no page with {task.name}",
            "Check that the run uses the task's ids.",
            [
                f"the run has query {min(hits)} and page {min(ranked)}",
                f"the task has query {queries[0]} and page {min(pages)}",
            ],
        )
    findings.add("unranked-queries", *(f"query {name}" for name in queries if name not in hits))

    def example(given: str, hit: runs.RunLine) -> str:
        name = foreign.name(given)
        return name if name == given else f"{name} ({hit.origin})"

    for query in sorted(hits.keys() - queries):
        findings.add("unknown-queries", f"query {example(query, next(iter(hits[query].values())))}")
    findings.add("unknown-pages", *(example(p, first_hits[p]) for p in sorted(ranked - pages)))
    all_queries = {*queries, *(query.id for query in task.unjudged_queries)}
    for kind, given, known in (("query", hits.keys(), all_queries), ("page", ranked, pages)):
        if import_checks.is_off_by_one(given, known):
            findings.add("ids-off-by-one", f"{kind} ids")
