"""The names under which MTEB knows the catalog's tasks."""

import csv
from pathlib import Path
from typing import NamedTuple


class MtebTask(NamedTuple):
    name: str
    split: str
    subset: str
    main_score: str
    languages: str


def mteb_tasks() -> dict[str, MtebTask]:
    """What MTEB calls our tasks, for those that it has."""
    _, *rows = csv.reader(Path(__file__).with_name("mteb.csv").read_text().splitlines())
    return {task: MtebTask(*rest) for task, *rest in rows}
