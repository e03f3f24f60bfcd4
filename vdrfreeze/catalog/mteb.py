"""Gives the names under which MTEB knows the catalog's tasks. mteb.csv holds the facts.

mteb_hub.csv has MTEB's retrieval tasks by their data sets, and scripts/mteb_tasks.py writes it.
tests/export/test_mteb_files.py compares both with the installed mteb.
"""

import csv
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.formats.benchmark import TaskSpec


class MtebTask(NamedTuple):
    """How MTEB identifies one of our tasks, and which of its metrics it reports first."""

    name: str
    split: str
    subset: str
    main_score: str
    languages: str
    category: str = ""  # "t2i" if a model gets a page's image, and "t2it" if its text too
    dataset: str = ""  # where MTEB reads it now, which may be a copy of the catalog's source
    revision: str = ""


class HubTask(NamedTuple):
    """One of MTEB's tasks that reads a data set of the Hub."""

    subset: str  # empty if the task reads them all
    name: str
    category: str
    ignores_identical_ids: bool  # it takes the page with a query's id out of that query's ranking


@cache
def hub_tasks() -> dict[str, list[HubTask]]:
    """Return MTEB's retrieval tasks by the id of their data set, in lower case."""
    _header, *rows = csv.reader(Path(__file__).with_name("mteb_hub.csv").read_text().splitlines())
    by_dataset: dict[str, list[HubTask]] = {}
    for dataset, subset, name, category, ignores in rows:
        by_dataset.setdefault(dataset, []).append(HubTask(subset, name, category, bool(ignores)))
    return by_dataset


def ignores_identical_ids(spec: TaskSpec) -> bool:
    """Say whether MTEB leaves out the page that has a query's id, on this task's data."""
    return any(task.ignores_identical_ids for task in _on_the_hub(spec))


def task_name(spec: TaskSpec, reads_pixels: bool) -> str | None:
    """Name MTEB's task for one of ours, if it has one. It may have another for a page's text."""
    copy = re.sub(r"(?=/|$)", "@mteb", spec.name, count=1)
    tasks: list[MtebTask | HubTask] = [
        *(counterparts().get(spec.name) or counterparts().get(copy) or _on_the_hub(spec))
    ]
    fitting = [task for task in tasks if (task.category == "t2i") == reads_pixels]
    names = [task.name for task in fitting or tasks]
    # Versions of one task are listed with the current one first. Other tasks cannot be told apart.
    return names[0] if len({name.partition(".")[0] for name in names}) == 1 else None


def _on_the_hub(spec: TaskSpec) -> list[HubTask]:
    subset = "/".join(spec.name.split("/")[2:]) or "default"  # of hub:ORG/NAME/SUBSET
    tasks = hub_tasks().get((spec.source.hub or "").casefold(), [])
    return [task for task in tasks if task.subset in ("", subset)]


@cache
def counterparts() -> dict[str, list[MtebTask]]:
    """Return MTEB's tasks by our name for them. Some have one with page text, and one without."""
    lines = Path(__file__).with_name("mteb.csv").read_text().splitlines()
    _header, *rows = csv.reader(lines)
    found: dict[str, list[MtebTask]] = {}
    for task, *fields in rows:
        found.setdefault(task, []).append(MtebTask(*fields))
    return found


def mteb_tasks() -> dict[str, MtebTask]:
    """Return the first of MTEB's descriptions of each of our tasks that it has."""
    return {task: theirs[0] for task, theirs in counterparts().items()}


def metric_key(metric: str) -> str:
    """Spell a metric as MTEB does: "ndcg@10" becomes "ndcg_at_10"."""
    return metric.replace("hit@", "hit_rate@").replace("@", "_at_")


def metric_named(key: str) -> str:
    """Spell one of MTEB's metrics as we do. Before version 2 its hit rate was `cv_recall`."""
    return key.replace("_at_", "@").replace("hit_rate@", "hit@").replace("cv_recall@", "hit@")
