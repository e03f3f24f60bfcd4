"""Reads MTEB's result files, which lie as MODEL/REVISION/TASK.json beside a model_meta.json."""

import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze import limits
from vdrfreeze.catalog import mteb
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Record, convert
from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.metrics import query

MODEL_FILE = "model_meta.json"
UNNAMED = f"a model with no {MODEL_FILE}"
ADVICE = "Give one of MTEB's result files, such as results/ORG__MODEL/REVISION/TASK.json."


class PublishedModel(Record, frozen=True):
    """What we read of a model_meta.json."""

    name: str
    revision: str | None = None
    loader_kwargs: dict[str, Any] | None = None
    experiment_kwargs: dict[str, Any] | None = None
    max_tokens: float | None = None
    embed_dim: int | list[int] | None = None


class PublishedPart(NamedTuple):
    """One subset of one split of an MTEB task."""

    split: str
    subset: str


class PublishedTask(NamedTuple):
    """One model's scores on one of MTEB's tasks."""

    path: Path
    model: PublishedModel
    name: str
    revision: str | None  # of the data, if it is stated
    scores: dict[PublishedPart, Metrics]  # under our names for the metrics


class _ResultFile(Record, frozen=True):
    task_name: str
    scores: dict[str, list[dict[str, Any]]]
    dataset_revision: str | None = None


def task_key(name: str) -> str:
    """Return what all versions and spellings of a task's name have in common."""
    return re.sub(r"\.v\d+$|[\W_]", "", name.casefold())


def find(folder: Path) -> list[Path]:
    """Return the result files below a clone of MTEB's results, its cache, or a part of either."""
    if not folder.is_dir():
        advice = "Give a clone of MTEB's results repository, or its cache: ~/.cache/mteb."
        raise Unavailable(f"there is no folder {folder}", advice)
    found = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        results = [name for name in names if name.endswith(".json") and name != MODEL_FILE]
        found += [Path(parent, name) for name in sorted(results)]
    return found


def of_tasks(paths: Collection[Path], names: Collection[str]) -> list[Path]:
    """Return the files of the tasks with these names, in any of their versions."""
    keys = set(map(task_key, names))
    return [path for path in paths if task_key(path.stem) in keys]


def read(path: Path) -> PublishedTask:
    """Read one result file, and its model's. Raises BadInput if either has another form."""
    file = convert(
        _json(path), _ResultFile, f"{path} is not a result of MTEB 1.11 or later", ADVICE
    )
    scores = {
        PublishedPart(split, str(values.get("hf_subset", "default"))): dict(_metrics(values))
        for split, subsets in file.scores.items()
        for values in subsets
    }
    if not any(scores.values()):
        raise BadInput(f"{path} holds no retrieval metric", ADVICE)
    revision = file.dataset_revision or "none"
    is_stated = revision.lower() not in ("none", "unknown")
    return PublishedTask(
        path, _model(path), file.task_name, revision if is_stated else None, scores
    )


def _model(result: Path) -> PublishedModel:
    """Read the model_meta.json beside a result file. Without one, the folders name the model."""
    folder = result.resolve().parent
    path = result.with_name(MODEL_FILE)
    if not path.is_file():
        if "__" not in folder.parent.name:  # the file was saved by itself
            return PublishedModel(UNNAMED)
        return PublishedModel(folder.parent.name.replace("__", "/"), folder.name)
    return convert(
        _json(path), PublishedModel, f"{path} does not describe a model", "Restore the file."
    )


def _json(path: Path) -> Any:
    try:  # with Python's own parser, since MTEB writes NaN
        return json.loads(limits.read_file(path, limits.LOCKFILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}", ADVICE) from error


def _metrics(values: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        metric = mteb.metric_named(key)
        if query.is_metric(metric) and type(value) in (int, float) and 0 <= value <= 1:
            yield metric, float(value)
