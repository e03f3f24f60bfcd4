"""Ranks one group of entries, with intervals, paired differences and tests."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from vdrfreeze.formats.base import Record
from vdrfreeze.metrics import correction, query, significance, uncertainty, units
from vdrfreeze.metrics.uncertainty import Sample, Values
from vdrfreeze.report import columns
from vdrfreeze.report.leaderboard import entries, labels
from vdrfreeze.report.leaderboard.entries import Contender, Contenders
from vdrfreeze.report.leaderboard.labels import Labelling

SEED = 0  # of all resampling, so that the same results always give the same table
DEFAULT_METRIC = "ndcg@10"
ALPHA = 1 - uncertainty.CONFIDENCE


class Row(Record, frozen=True):
    """One system and index. It is a row of `show --json`."""

    name: str
    index: str
    protocol: str
    metric: str
    value: float
    interval: tuple[float, float]
    bytes_per_page: float | None
    result_id: str
    path: str
    table: int  # from 1; only the rows of one table may be compared
    benchmark: str
    queries: int
    difference: float  # from the baseline, or else from the best
    difference_interval: tuple[float, float]
    p_corrected: float  # of that difference, allowing for all rows of the table
    tied_with_best: bool  # it is the best, or the paired test cannot tell it from the best
    trusted: bool
    tasks: dict[str, float]  # the metric on each
    figures: dict[str, float | None] = {}  # one for each of `columns.COLUMNS`
    passes_most_on: bool = False  # so its first stage has shown nothing
    imported: bool = False
    model_labelled: bool = False
    corrected: float | None = None  # the value by people's standard, where a model gave grades
    corrected_interval: tuple[float, float] | None = None
    less_judged: bool = False  # than the other rows, so its value is too low by an unknown amount
    machine: str | None = None  # the kind on which it was timed
    systems: int = 1  # that it takes to run it

    @property
    def score(self) -> float:
        """What it is ranked by: its corrected value if it has one."""
        return self.value if self.corrected is None else self.corrected

    @property
    def score_interval(self) -> tuple[float, float]:
        """The interval of its `score`."""
        return self.corrected_interval or self.interval

    @property
    def rescore_bytes_per_page(self) -> float | None:
        """The size of a page's full vectors, on disk, if the index has two stages."""
        return self.figures.get("rescore_bytes_per_page")

    def as_json(self) -> dict[str, Any]:
        """Return the row with each figure as a key of its own."""
        own = asdict(self)
        del own["figures"]
        return own | self.figures


class Board(NamedTuple):
    """A table of systems, best first. Rows, entries and all arrays' columns have that order."""

    group: Contenders
    metric: str
    rows: list[Row]
    baseline: Row | None
    values: list[Values]  # for each task, a row for each query
    sample: Sample  # of the rows' scores
    labels: Labelling
    machine: str | None  # the kind on which most rows were timed

    @property
    def queries(self) -> int:
        """The number of queries in all tasks."""
        return self.rows[0].queries

    def seconds(self, row: Row) -> float | None:
        """Return a row's time for a query, if that may be compared with the others'."""
        return row.figures["seconds_per_query"] if row.machine == self.machine else None

    def label(self, row: Row) -> str:
        """Name a row in a sentence: by its system, and by its index if the system has several."""
        has_several = sum(other.name == row.name for other in self.rows) > 1
        return f"{row.name} with {row.index}" if has_several else row.name


def own_metric(group: Contenders) -> str:
    """Return the metric that the makers of all these tasks report first, or else nDCG@10."""
    metrics = {task.spec.metric for entry in group.entries for _, task, _ in entry.scores}
    is_shared = len(metrics) == 1 and all(map(query.is_metric, metrics))
    return metrics.pop() if is_shared else DEFAULT_METRIC


def rank(group: Contenders, metric: str, number: int, baseline: Contender | None = None) -> Board:
    """Rank a group as the table with this `number`. Of equal scores, the smaller index leads."""

    def mean(entry: Contender) -> float:
        return entry.mean(metric, group.weights)

    def standing(place: int) -> tuple[float, bool, float, int]:
        entry = group.entries[place]
        size = columns.bytes_per_page(entry.scores) or inf
        return -scores[place], entry.passes_most_on, size, len(entry.result.manifest.lineage)

    values = [entries.per_query(group.entries, task, metric) for task in range(len(group.tasks))]
    labelled = labels.of(group, metric, values)
    scores = list(map(mean, group.entries))
    if labelled.corrected:
        scores = np.average([own.mean(0) for own in labelled.corrected], 0, group.weights).tolist()
    order = sorted(range(len(scores)), key=standing)
    ranked = [group.entries[place] for place in order]
    scores = [scores[place] for place in order]
    values = [own[:, order] for own in values]
    labelled = labelled.in_order(order)
    reference = next((place for place, entry in enumerate(ranked) if entry is baseline), 0)
    group = group._replace(entries=ranked)
    sample = Sample(values, units.of(group.judged()), SEED, group.weights)
    intervals = sample.intervals()
    corrected = None
    if labelled.corrected:
        sample = Sample(labelled.corrected, sample.units, SEED, group.weights)
        corrected = correction.intervals(
            labelled.corrected, sample.units, group.weights, labelled.checked
        )
    less_judged = labels.less_judged(group, metric)
    differences = sample.difference_intervals(reference)
    against_best = sample.p_against_best()
    p_values = _corrected_p(sample, reference) if baseline else against_best
    rows = [
        Row(
            name=name,
            index=entry.index,
            protocol=group.protocol,
            metric=metric,
            value=mean(entry),
            interval=intervals[place],
            bytes_per_page=columns.bytes_per_page(entry.scores),
            result_id=entry.result.manifest.result_id,
            path=str(entry.result.path),
            table=number,
            benchmark=group.title,
            queries=sum(map(len, values)),
            difference=scores[place] - scores[reference],
            difference_interval=differences[place],
            p_corrected=p_values[place],
            tied_with_best=against_best[place] >= ALPHA or less_judged[place],
            trusted=entry.result.is_trusted,
            tasks={
                task: score.metrics[metric]
                for task, (_, _, score) in zip(group.task_names, entry.scores, strict=True)
            },
            figures=entry.figures(group.weights),
            passes_most_on=entry.passes_most_on,
            imported=entry.is_imported,
            model_labelled=bool(labelled.judges),
            corrected=scores[place] if corrected else None,
            corrected_interval=corrected[place] if corrected else None,
            less_judged=less_judged[place],
            machine=entry.result.manifest.run.machine,
            systems=len(entry.result.manifest.lineage),
        )
        for place, (entry, name) in enumerate(zip(ranked, _distinct_names(ranked), strict=True))
    ]
    chosen = rows[reference] if baseline else None
    kinds = Counter(row.machine for row in rows if row.figures["seconds_per_query"] is not None)
    machine = max(kinds, key=kinds.__getitem__, default=None)
    return Board(group, metric, rows, chosen, values, sample, labelled, machine)


def _corrected_p(sample: Sample, reference: int) -> list[float]:
    """Test every other column against one, and correct for their number by Holm's method."""
    p_values = sample.p_values(reference)
    del p_values[reference]
    corrected = significance.holm(p_values)
    corrected.insert(reference, 1.0)
    return corrected


def _distinct_names(ranked: Sequence[Contender]) -> list[str]:
    """Return the entries' names, with the folder where one system and index was run twice."""
    runs = Counter((entry.result.name, entry.index) for entry in ranked)
    repeated = {name for (name, _), count in runs.items() if count > 1}
    results = [entry.result for entry in ranked]
    return [f"{r.name} ({r.path})" if r.name in repeated else r.name for r in results]
