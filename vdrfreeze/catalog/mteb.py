"""Gives the names under which MTEB knows the catalog's tasks. mteb.csv holds the facts.

tests/export/test_mteb_files.py compares them with the installed mteb.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple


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
