"""Gives the names under which MTEB knows the catalog's tasks."""

import csv
from pathlib import Path
from typing import NamedTuple


class MtebTask(NamedTuple):
    """How MTEB identifies one of our tasks, and which of its metrics it reports first."""

    name: str
    split: str
    subset: str
    main_score: str
    languages: str


def mteb_tasks() -> dict[str, MtebTask]:
    """Return MTEB's description of each of our tasks that it has, by our name for the task."""
    lines = Path(__file__).with_name("mteb.csv").read_text().splitlines()
    _header, *rows = csv.reader(lines)
    return {task: MtebTask(*fields) for task, *fields in rows}
