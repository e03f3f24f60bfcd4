"""Writes a results folder as MTEB does, and the Hub's `.eval_results` with MTEB's task ids."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from math import fsum
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze import files, limits
from vdrfreeze.catalog import identity, mteb
from vdrfreeze.catalog.mteb import MtebTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.outputs.folder import OutputFolder
from vdrfreeze.report.exports import File
from vdrfreeze.report.published import counterparts
from vdrfreeze.report.published.mteb_files import MODEL_FILE

SETTINGS_FILE = "run_settings.jsonl"
LOADER = "vdrfreeze"  # in a model_meta.json, it marks the folder as one that we wrote
# The other keys that MTEB's ModelMeta requires, of which a result says nothing.
UNKNOWN = (
    *("release_date", "languages", "n_parameters", "memory_usage_mb", "max_tokens", "license"),
    *("open_weights", "public_training_code", "public_training_data", "use_instructions"),
    *("similarity_fn_name", "training_datasets"),
)


class _Subset(NamedTuple):
    """One of our scores, as a subset of one of MTEB's tasks."""

    task: TaskResult
    score: Score
    entry: MtebTask


def results_folder(manifest: Manifest, out: OutputFolder) -> Iterator[File]:
    """Yield the files of an MTEB results folder, in which each index is a model of its own.

    Raises BadInput if `out` has results of the same model that MTEB itself wrote.
    """
    by_model = {index: _model(manifest, index) for index in _by_index(manifest)}
    folders = {index: _folder(model) for index, model in by_model.items()}
    for folder in folders.values():
        present = (out.path / folder).glob("*.json*")
        out.require_free((f"{folder}/{path.name}" for path in present), _is_in_our_folder)
    for index, by_task in _by_index(manifest).items():
        folder = folders[index]
        yield f"{folder}/{MODEL_FILE}", pretty_json(by_model[index])
        for name, subsets in by_task.items():
            document = _task_file(manifest, subsets, is_only_task=len(by_task) == 1)
            yield f"{folder}/{name}.json", pretty_json(document)
        lines = _settings_of_other_tasks(out.path / folder / SETTINGS_FILE, list(by_task))
        lines += [json.dumps(_run_settings(manifest, subsets)) for subsets in by_task.values()]
        yield f"{folder}/{SETTINGS_FILE}", "".join(f"{line}\n" for line in lines).encode()


def eval_results(manifest: Manifest, index: str) -> Iterator[File]:
    """Yield a file of `.eval_results` for each task on the Hub, with scores out of 100.

    Raises BadInput if no task's data is on the Hub.
    """
    import yaml

    on_the_hub = {
        name: subsets
        for name, subsets in _by_index(manifest)[index].items()
        if subsets[0].task.spec.source.hub and not subsets[0].task.variant
    }
    if not on_the_hub:
        problem = "the result has no task whose data is on the Hub"
        raise BadInput(problem, "For a model card's table, use `report --out FILE.md`.")
    for name, subsets in on_the_hub.items():
        task, score, entry = subsets[0]
        metric = mteb.metric_named(entry.main_score)
        values = {f"{name}_{e.subset}_{e.split}": s.metrics[metric] for _, s, e in subsets}
        rows = (row for rows in mteb.counterparts().values() for row in rows)
        if len(subsets) >= sum(row.name == name for row in rows):
            values[name] = fsum(values.values()) / len(values)
        source = task.spec.source
        notes = (
            f"{metric} by vdrfreeze: index {index}, {score.protocol} protocol, data {source.hub} "
            f"at {source.revision}, result {manifest.result_id}"
        )
        # The Hub knows a benchmark by MTEB's repository. A revision of another one would mislead.
        dataset = entry.dataset or source.hub
        revision = {"revision": source.revision} if dataset == source.hub else {}
        entries = [
            {
                "dataset": {"id": dataset, "task_id": task_id, **revision},
                "value": round(100 * value, 3),
                "date": manifest.run.time,
                "notes": notes,
            }
            for task_id, value in values.items()
        ]
        yield f".eval_results/{name}.yaml", yaml.safe_dump(entries, sort_keys=False).encode()


def _by_index(manifest: Manifest) -> dict[str, dict[str, list[_Subset]]]:
    """Sort the scores by index, and then by MTEB's task, which may have several as subsets."""
    found: dict[str, dict[str, list[_Subset]]] = defaultdict(lambda: defaultdict(list))
    for task in manifest.tasks:
        for score in task.results:
            entry = _entry(task, score)
            found[score.index][entry.name].append(_Subset(task, score, entry))
    return found


def _entry(task: TaskResult, score: Score) -> MtebTask:
    """Choose the MTEB task under which a score is exported.

    It is MTEB's own only if the score follows MTEB's protocol, on MTEB's data. Any other gets a
    name that starts with "vdrfreeze-", and says so if it is borrowed from the catalog.
    """
    known = counterparts.known_tasks(task)
    if score.protocol == counterparts.PROTOCOL and known:
        category = "t2it" if score.text else "t2i"
        return next((one for one in known if one.category == category), known[0])
    mark = ["not-the-catalogs"] if identity.borrows_name(task) else []
    name = "-".join(map(files.safe_name, ("vdrfreeze", task.name, *mark, score.protocol)))
    return MtebTask(name, task.spec.split, "default", mteb.metric_key(task.spec.metric), "")


def _model(manifest: Manifest, index: str) -> dict[str, Any]:
    """Return a model_meta.json. Only an unchanged Hub model's `full` goes by its own name.

    MTEB cuts a long page, so a model that read it in windows is changed too. So may be one whose
    result does not say what --set gave it.
    """
    system = manifest.system
    source = counterparts.hub_model(system)
    name = f"vdrfreeze/{files.safe_name(system.name)}-{files.safe_name(index)}"
    revision = (system.id or manifest.result_id).removeprefix("sha256:")[:40]
    is_unchanged = system.origin.get("set") == [] and "pages.windows" not in system.settings
    if source and source.hub and source.revision and index == "full" and is_unchanged:
        name, revision = source.hub, source.revision
    return {
        "name": name,
        "revision": files.safe_name(revision),
        "loader": LOADER,
        "loader_kwargs": system.settings,
        "framework": [],
        "embed_dim": system.settings.get("width") if index == "full" else None,
        **dict.fromkeys(UNKNOWN),
    }


def _folder(model: dict[str, Any]) -> str:
    return f"results/{model['name'].replace('/', '__')}/{model['revision']}"


def _is_in_our_folder(path: Path) -> bool:
    meta = path.with_name(MODEL_FILE)
    marked = f'"loader": "{LOADER}"'.encode()
    return meta.is_file() and marked in limits.read_file(meta, limits.SETTINGS_BYTES)


def _task_file(manifest: Manifest, subsets: Sequence[_Subset], is_only_task: bool) -> object:
    scores = []
    for _, score, entry in subsets:
        values = {mteb.metric_key(name): round(value, 5) for name, value in score.metrics.items()}
        about = {
            "main_score": values.get(entry.main_score),
            "hf_subset": entry.subset,
            "languages": entry.languages.split(),
        }
        scores.append(values | about)
    task, _, entry = subsets[0]
    return {
        "dataset_revision": task.spec.source.revision or "none",
        "task_name": entry.name,
        "mteb_version": None,
        "scores": {entry.split: scores},
        # A result times its stages over all of its tasks.
        "evaluation_time": fsum(manifest.run.seconds.values()) if is_only_task else None,
        "date": _timestamp(manifest.run.time),
    }


def _timestamp(time: str) -> float | None:
    try:
        return datetime.fromisoformat(time).timestamp()
    except ValueError:
        return None


def _run_settings(manifest: Manifest, subsets: Sequence[_Subset]) -> dict[str, Any]:
    """Return a task's line of run_settings.jsonl, from which a reviewer learns how it was run."""
    _, score, entry = subsets[0]
    model_versions = manifest.system.origin.get("versions")
    versions = manifest.run.versions | (model_versions if isinstance(model_versions, dict) else {})
    ours = {"result_id": manifest.result_id, "index": score.index, "protocol": score.protocol}
    return {
        "task": entry.name,
        "splits": [entry.split],
        "subsets": sorted(subset.entry.subset for subset in subsets),
        "version": versions,
        "encode_kwargs": ours,
    }


def _settings_of_other_tasks(path: Path, tasks: Sequence[str]) -> list[str]:
    """Return the lines that earlier exports wrote for other tasks than these."""
    if not path.is_file():
        return []
    starts = tuple(f'{{"task": {json.dumps(task)},' for task in tasks)
    lines = limits.read_file(path, limits.SETTINGS_BYTES).decode(errors="replace").splitlines()
    return [line for line in lines if not line.startswith(starts)]
