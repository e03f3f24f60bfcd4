"""Sorts the scores of many results into the groups that may be ranked together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from math import fsum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vdrfreeze import canonical
from vdrfreeze.catalog import identity
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import protocol
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.index import DEFAULTS
from vdrfreeze.formats.manifest import Manifest, TaskResult
from vdrfreeze.metrics import query
from vdrfreeze.metrics.uncertainty import Values
from vdrfreeze.metrics.units import Judged
from vdrfreeze.report import columns
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.verifier import structure, text_modes
from vdrfreeze.verifier.signed_result import SignedResult

RESCORE = re.compile(r"rescore=(\d{1,9})")


class FalseScore(CheckFailed):
    """The result in `folder` states a score that its own files do not give."""

    folder: Path

    @classmethod
    def of(cls, folder: Path) -> "FalseScore":
        """Return the error for the result in this folder."""
        problem = f"the scores of {folder} do not follow from its rankings"
        error = cls(problem, "`vdrfreeze verify` lists what differs.")
        error.folder = folder
        return error


class Contender(Record, frozen=True):
    """One index of one result, with its score on each of a group's tasks."""

    result: Result
    index: str
    scores: list[Scored]

    @property
    def is_imported(self) -> bool:
        """Whether its vectors or rankings, or some parent's, were made elsewhere."""
        return any(one.system.is_imported for one in self.result.manifest.lineage)

    @property
    def passes_most_on(self) -> bool:
        """Whether it has a first stage that hands over half of each pool to the second."""
        passed = RESCORE.search(self.index)
        return bool(passed and all(2 * int(passed[1]) > s.counts.pages for _, _, s in self.scores))

    @property
    def texts(self) -> dict[tuple[str, ...], str]:
        """Each text of the pages that it or a parent read, by its digests, with its --text."""
        names = {task.name for _, task, _ in self.scores}
        found: dict[tuple[str, ...], str] = {}
        for manifest in self.result.manifest.lineage:
            scores = [s for task in manifest.tasks if task.name in names for s in task.results]
            records = [score.text for score in scores if score.text]
            parsed = {pin.sha256 for record in records for pin in record.files or ()}
            # The text from which chunks were cut is known only by its --text.
            digests = tuple(sorted(parsed or {one.sha256 for one in records if not one.chunking}))
            for mode in sorted(text_modes.of(manifest.system, scores)):
                found[digests] = mode
        return found

    def figures(self, weights: Sequence[float]) -> dict[str, float | None]:
        """Work out its columns over the tasks, which have these weights."""
        with _blaming(self.result):
            return columns.figures(self.scores, weights)

    def mean(self, metric: str, weights: Sequence[float]) -> float:
        """Average a metric over the tasks, which have these weights."""
        scores = zip(self.scores, weights, strict=True)
        return fsum(weight * score.metrics[metric] for (_, _, score), weight in scores)


class Contenders(NamedTuple):
    """Entries with the same data, judgments and protocol. Their tasks are in the same order."""

    title: str
    protocol: str
    variant: str | None
    task_names: list[str]  # as they are shown
    weights: list[float]  # of the tasks in the mean; they sum to 1
    entries: list[Contender]
    changes: Sequence[str] = ()  # since the data's version before this one

    @property
    def tasks(self) -> list[Scored]:
        """The first entry's tasks and scores, which stand for what all entries share."""
        return self.entries[0].scores

    def judged(self) -> list[Judged]:
        """Return those tasks and scores, each with its judgments."""
        with _blaming(self.entries[0].result):
            return [(one.task, one.score, one.judgments()) for one in self.tasks]

    @property
    def since(self) -> str:
        """When the first of its results was made, by its signer's clock."""
        return min(entry.result.manifest.run.time for entry in self.entries)


def groups(results: Sequence[Result]) -> list[Contenders]:
    """Return a group for each set of tasks, variant and protocol, with the originals first.

    A result that has more tasks than a group joins that group too.
    """
    offers = [offer for result in results for offer in _offers(result)]
    wanted: dict[frozenset[str], list[str]] = {}
    for _, _, by_data in offers:
        wanted.setdefault(frozenset(by_data), list(by_data))
    found = []
    for data, in_order in wanted.items():
        entries = [
            Contender(result, index, [by_data[key] for key in in_order])
            for result, index, by_data in offers
            if data.issubset(by_data)
        ]
        found.append(_group(entries))
    places = defaultdict(list)
    for place, group in enumerate(found):
        places[group.title.removesuffix(f" ({identity.MODEL_LABELLED})"), group.protocol].append(
            place
        )
    for versions in places.values():
        if len(versions) > 1:
            _date_versions(found, versions)
    return sorted(found, key=lambda group: (group.variant or "", -len(group.tasks)))


def require_scores(signed: SignedResult, manifest: Manifest) -> None:
    """Raise FalseScore unless there are scores, each with every metric, a protocol and pages."""
    scores = [score for task in manifest.tasks for score in task.results]
    if not scores or not all(
        set(s.metrics) == set(query.SIGNED) and s.protocol in protocol.PROTOCOLS and s.counts.pages
        for s in scores
    ):
        raise FalseScore.of(signed.folder)


def per_query(entries: Sequence[Contender], task: int, metric: str) -> Values:
    """Measure a group's entries on one task, with a row for each query and a column for each entry.

    Raises FalseScore for a result whose signed mean does not follow.
    """
    with _blaming(entries[0].result):
        grades = [dict(judgment.grades) for judgment in entries[0].scores[task].judgments()]
    values = under_grades(entries, task, metric, grades)
    for entry, column in zip(entries, values.T, strict=True):
        if not grades or fsum(column) / len(grades) != entry.scores[task].score.metrics[metric]:
            raise FalseScore.of(entry.result.path)
    return values


def under_grades(
    entries: Sequence[Contender], task: int, metric: str, grades: Sequence[Mapping[str, int]]
) -> Values:
    """Measure as `per_query` does, with these grades for each query."""
    measure, _, cutoff = metric.partition("@")
    queries = [judgment.query for judgment in entries[0].scores[task].judgments()]
    judged = [tuple(sorted(filter(None, by_page.values()))) for by_page in grades]
    by_entry = []
    for entry in entries:
        with _blaming(entry.result):
            top = entry.scores[task].top_pages(for_mrr=measure == "mrr")
        values = []
        for name, by_page, all_grades in zip(queries, grades, judged, strict=True):
            pages = dict.fromkeys(top.get(name, [])[: int(cutoff)])  # none may count twice
            found = tuple([by_page.get(page, 0) for page in pages])
            values.append(_measure(found, all_grades, entry.scores[task].score.protocol, metric))
        by_entry.append(values)
    return np.column_stack(by_entry)


def _date_versions(found: list[Contenders], places: Sequence[int]) -> None:
    """Put the versions of a benchmark that was changed in order, the newest first, with dates."""

    def age(group: Contenders) -> tuple[str, int]:  # within one second, data seldom shrinks
        return group.since, sum(score.counts.qrels for _, _, score in group.tasks)

    versions = sorted((found[place] for place in places), key=age, reverse=True)
    for number, (place, group) in enumerate(zip(places, versions, strict=True)):
        date = group.since[:16].replace("T", " ")
        version = f"version {len(places) - number} of {len(places)}, {date} UTC"
        changes = [line for older in versions[number + 1 :][:1] for line in _changes(older, group)]
        found[place] = group._replace(title=f"{group.title} ({version})", changes=changes)


def _changes(older: Contenders, newer: Contenders) -> Iterator[str]:
    """Say which files and counts differ."""
    then, now = (
        {
            pin.path: pin.sha256
            for one in group.tasks
            for pins in one.task.files.values()
            for pin in pins
        }
        for group in (older, newer)
    )
    paths = {
        "added": now.keys() - then.keys(),
        "removed": then.keys() - now.keys(),
        "changed": {path for path in now.keys() & then.keys() if now[path] != then[path]},
    }
    for verb, own in paths.items():
        if own:
            more = f" and {len(own) - 3:,} more" if len(own) > 3 else ""
            yield f"{verb} {', '.join(sorted(own)[:3])}{more}"
    for field, noun in (("pages", "pages"), ("queries", "queries"), ("qrels", "grades")):
        before, after = (
            sum(getattr(one.score.counts, field) for one in g.tasks) for g in (older, newer)
        )
        if before != after:
            yield f"{before:,} {noun} became {after:,}"


@contextmanager
def _blaming(result: Result) -> Iterator[None]:
    try:
        yield
    except CheckFailed as error:
        raise FalseScore.of(result.path) from error


@cache
def _measure(found: tuple[int, ...], judged: tuple[int, ...], rules: str, metric: str) -> float:
    """Measure a query by the grades of its top pages and of its judged pages, which many share."""
    missed = list(judged)
    for grade in filter(None, found):
        missed.remove(grade)
    grades = {str(rank): grade for rank, grade in enumerate([*found, *missed])}
    return query.measure(list(grades)[: len(found)], grades, protocol.named(rules), (metric,))[
        metric
    ]


def _offers(result: Result) -> Iterator[tuple[Result, str, dict[str, Scored]]]:
    """Yield each index's scores under one variant and protocol, by a digest of what was asked."""
    by_setting: dict[tuple[str | None, str, str], dict[str, Scored]] = defaultdict(dict)
    for task in result.manifest.tasks:
        data = data_id(task.spec, task.files)
        for score in task.results:
            asked = [data, task.variant, task.change, score.protocol, score.digests.judgments]
            scores = by_setting[task.variant, score.protocol, score.index]
            key = canonical.digest([*asked, score.counts])
            # Two tasks of one result may be copies of each other, and both count.
            scores[f"{key} {task.name}" if key in scores else key] = Scored(result, task, score)
    for (_, _, index), by_data in by_setting.items():
        # Clustering one vector a page gives `full` again, which is ranked once.
        own = [one.score for one in by_data.values()]
        is_full_again = index == DEFAULTS[1] and "full" in result.indexes
        if not (
            is_full_again
            and all(s.bytes == s.full_bytes and (s.vectors or 0) <= s.counts.pages for s in own)
        ):
            yield result, index, by_data


def _group(entries: list[Contender]) -> Contenders:
    scores = entries[0].scores
    tasks = [task for _, task, _ in scores]
    names = [identity.shown_name(task.name, task) for task in tasks]
    rules = scores[0].score.protocol
    title, weights = names[0], [1.0]
    if len(tasks) > 1:
        title, weights = _average(entries[0].result.manifest, tasks, rules)
    return Contenders(title, rules, tasks[0].variant, names, weights, entries)


def _average(
    manifest: Manifest, tasks: Sequence[TaskResult], rules: str
) -> tuple[str, list[float]]:
    """Name the mean of some tasks, and weigh them as their benchmark does, or else alike.

    The signer's weights are taken only where the catalog or the tasks' names confirm them.
    """
    by_name = {task.name: task for task in tasks}
    alike = [1 / len(tasks)] * len(tasks)
    for label, mean in manifest.summary.items():
        if (
            set(mean.members) == by_name.keys()
            and mean.suite_protocol in (None, rules)
            and structure.known_group(structure.group_name(label, tasks[0]), tasks)
            and not any(structure.average_mismatches(label, mean, by_name))
        ):
            title = f"mean of {identity.shown_name(label, *tasks)}"
            if mean.suite_protocol is None and protocol.named(rules).family_mean == "by-pool":
                return title, alike
            weights = {n: 1 / len(mean.parts) / len(part) for part in mean.parts for n in part}
            return title, [weights[name] for name in by_name]
    return f"plain mean of {len(tasks)} tasks{structure.suffix(tasks[0])}", alike
