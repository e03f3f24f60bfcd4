"""Writes vdrfreeze/catalog/mteb_hub.csv from the installed mteb. Run it in .venv-export."""

import csv
import warnings
from collections import defaultdict
from pathlib import Path

import mteb

TABLE = Path(__file__).parents[1] / "vdrfreeze/catalog/mteb_hub.csv"
HEADER = ("dataset", "subset", "name", "category", "ignores_identical_ids")
CATEGORIES = ("t2t", "t2i", "t2it")  # a query is text, and a page is text, an image or both


def rows():
    """Return a row for each retrieval task, and for each subset where tasks share a data set.

    A task that another has superseded comes after the others of its data set.
    """
    with warnings.catch_warnings(action="ignore"):
        tasks = mteb.get_tasks(exclude_superseded=False, exclude_aggregate=True, exclude_beta=False)
    by_dataset = defaultdict(list)
    for task in tasks:
        if hasattr(task, "ignore_identical_ids") and task.metadata.category in CATEGORIES:
            by_dataset[task.metadata.dataset["path"].casefold()].append(task)
    listed = []
    for dataset, sharing in sorted(by_dataset.items()):
        is_divided = len({tuple(task.hf_subsets) for task in sharing}) > 1
        sharing.sort(key=lambda task: (bool(task.metadata.superseded_by), task.metadata.name))
        for task in sharing:
            facts = task.metadata.name, task.metadata.category, "yes" * task.ignore_identical_ids
            subsets = sorted(task.hf_subsets) if is_divided else [""]
            listed += [(dataset, subset, *facts) for subset in subsets]
    return listed


if __name__ == "__main__":
    with TABLE.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([HEADER, *rows()])
