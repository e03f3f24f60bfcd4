"""Works out what a table's labels can bear: who gave them, and whose top pages they cover."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vdrfreeze.formats.ranking import MODEL, GradeSources
from vdrfreeze.metrics import correction, query
from vdrfreeze.metrics.uncertainty import Values
from vdrfreeze.progress import counted
from vdrfreeze.report.leaderboard import entries
from vdrfreeze.report.leaderboard.entries import Contenders
from vdrfreeze.results.result import JUDGED_DEPTH

POOLED = 0.95  # the share of a system's top pages that are judged, if it took part in the pooling
LESS_JUDGED = (
    0.8  # below this share at the depth of the pool, a score is too low by an unknown amount
)


class Labelling(NamedTuple):
    """A group's labels. Lists have the order of its entries."""

    judges: list[str]  # the models whose grades count
    drafters: list[str]  # the models that wrote questions
    checked: int  # queries on which people have graded all that a model did
    agreement: list[tuple[int, int]]  # a person's and a model's grade, for each page that has both
    corrected: list[Values] | None  # for each task, as `Corrected.values`
    worth_checking: list[int]

    def in_order(self, places: Sequence[int]) -> "Labelling":
        """Return them for the entries in another order."""
        corrected = self.corrected and [values[:, places] for values in self.corrected]
        return self._replace(
            corrected=corrected, worth_checking=[self.worth_checking[n] for n in places]
        )


def of(group: Contenders, metric: str, values: Sequence[Values]) -> Labelling:
    """Correct a group's `values`, if each model-labelled task has enough checked queries."""
    corrected = []
    worth = np.zeros(len(group.entries), int)
    checked = 0
    agreement = []
    for number, (task, _, judgments) in enumerate(group.judged()):
        sources = [one.sources or GradeSources(cited=one.grades) for one in judgments]
        is_checked = np.array([one.is_checked for one in sources])
        checked += int(is_checked.sum())
        for one in sources:
            human = dict(one.by_people)
            agreement += [(human[page], grade) for page, grade in one.by_model if page in human]
        if not task.model_judges:
            corrected.append(values[number])
        elif (
            correction.MIN_CHECKED <= is_checked.sum() < len(sources)
            # A variant or a protocol may have changed the grades since.
            and all(one.grades == dict(j.grades) for one, j in zip(sources, judgments, strict=True))
        ):
            scored = partial(entries.under_grades, group.entries, number, metric)
            own = correction.correct(
                scored([s.human for s in sources]), scored(_unchecked_grades(sources)), is_checked
            )
            corrected.append(own.values)
            worth += own.worth_checking
    tasks = [one.task for one in group.tasks]
    judges = sorted({judge for task in tasks for judge in task.model_judges or ()})
    is_whole = bool(judges) and len(corrected) == len(tasks)
    return Labelling(
        judges,
        _drafters(group),
        checked,
        agreement,
        corrected if is_whole else None,
        worth.tolist(),
    )


def less_judged(group: Contenders, metric: str) -> list[bool]:
    """Say for each entry whether its top pages were left out of the pool that was judged.

    Where only relevant pages have grades, a low share is just a low score. The pool's depth is the
    furthest to which some entry is judged.
    """
    judgments = [one for _, _, own in group.judged() for one in own]
    zeros = sum(grade <= 0 for one in judgments for _, grade in one.grades)
    if 2 * zeros < len(judgments) and not any(
        one.sources and one.sources.by_model[1:] for one in judgments
    ):
        return [False] * len(group.entries)
    depths = range(1, min(JUDGED_DEPTH, query.cutoff_of(metric)) + 1)
    shares = np.array(
        [
            np.average(
                [one.judged(depths, if_unranked=1) for one in entry.scores], 0, group.weights
            )
            for entry in group.entries
        ]
    )
    pooled = np.flatnonzero(shares.max(axis=0) >= POOLED)
    is_less = (shares[:, pooled[-1]] < LESS_JUDGED) if len(pooled) else np.zeros(len(shares), bool)
    return list(map(bool, is_less))


def sentences(labels: Labelling, queries: int) -> Iterator[str]:
    """Say who gave the labels, how far people agree, and what more is worth doing."""
    if labels.drafters:
        writers = " and ".join(labels.drafters)
        yield f"Questions were written by {writers}, and may be unlike your users'."
    if not labels.judges:
        return
    by = f"Model-labelled, by {' and '.join(labels.judges)}"
    if labels.corrected:
        more = labels.worth_checking[0]
        worth = (
            f"About {more:,} more are worth checking."
            if more
            else "Checking more would add little."
        )
        yield (
            f"{by}. The corrected score is by people's standard, from the {labels.checked:,} of "
            f"{queries:,} queries that they checked. {worth}"
        )
    else:
        yield (
            f"{by}, so the scores may be far from people's, and the intervals leave that out. "
            f"`vdrfreeze label` corrects them once {correction.MIN_CHECKED} queries of each task "
            f"are checked; {labels.checked:,} are."
        )
    if pairs := labels.agreement:
        same = sum(person == model for person, model in pairs) / len(pairs)
        kappa = correction.kappa(pairs)
        beyond_chance = "" if kappa is None else f" (kappa {kappa:.2f})"
        share = f"{same:.0%} of {counted(len(pairs), 'page')}"
        yield f"People gave the model's grade to {share}{beyond_chance}."


def _unchecked_grades(sources: Sequence[GradeSources]) -> list[dict[str, int]]:
    """Return each query's grades as they were before any check.

    They must come about alike for all queries, so the pages that people cited count only if every
    query has some.
    """
    has_cited = all(one.cited for one in sources)
    return [dict(one.by_model + (one.cited if has_cited else [])) for one in sources]


def _drafters(group: Contenders) -> list[str]:
    names: set[str] = set()
    for task, _, judgments in group.judged():
        names.update((task.shared_facets or {}).get("drafted_by", ()))
        names.update(value for one in judgments for key, value in one.facets if key == "drafted_by")
    return sorted(name for name in names if name.startswith(MODEL))
