"""Describes the tasks of a Hub data set in MTEB's layout, from its card and its files' names.

Its configs are corpus, queries, qrels and perhaps top_ranked, each with the prefix "SUBSET-" if
there are subsets. Files are chosen as MTEB's RetrievalDatasetLoader chooses them.
"""

import re
from collections.abc import Sequence

from vdrfreeze.benchmarks.layouts import card as cards
from vdrfreeze.benchmarks.layouts.card import Splits
from vdrfreeze.benchmarks.layouts.globs import describe_found
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.benchmark import TaskSpec

# By role: the configs that may hold it, the preferred one first.
CONFIGS = {
    "corpus": ("corpus",),
    "queries": ("query", "queries"),
    "qrels": ("default", "qrels"),
    "candidates": ("top_ranked",),
}
SHARD = re.compile(r"([^/]+)/([^/-]+)-[^/]+\.parquet")  # CONFIG/SPLIT-00000-of-00001.parquet
OWN_DESCRIPTION = "Describe it in a benchmark.toml, with its source, its split and its files."


def tasks(name: str, source: Source, card: str, paths: Sequence[str]) -> list[TaskSpec]:
    """Return a task called `name`, or one called `name`/SUBSET for each of several subsets."""
    configs = cards.configs(card) or _by_folder(paths)
    subsets = [config.removesuffix("-corpus") for config in configs if config.endswith("-corpus")]
    if "corpus" in configs or not subsets:
        return [_task(name, source, configs, "", paths)]
    return [_task(f"{name}/{one}", source, configs, f"{one}-", paths) for one in subsets]


def _by_folder(paths: Sequence[str]) -> dict[str, Splits]:
    """Return the configs that Parquet files' names stand for. data/ holds the default one."""
    configs: dict[str, Splits] = {}
    for match in filter(None, map(SHARD.fullmatch, paths)):
        folder, split = match.groups()
        config = "default" if folder == "data" else folder
        configs.setdefault(config, {})[split] = [f"{folder}/{split}-*.parquet"]
    return configs


def _task(
    name: str, source: Source, configs: dict[str, Splits], prefix: str, paths: Sequence[str]
) -> TaskSpec:
    if f"{prefix}instruction" in configs:
        raise BadInput(
            f"{name} gives its queries instructions, which are not read", OWN_DESCRIPTION
        )
    by_role = {}
    for role, usual in CONFIGS.items():
        if present := [prefix + config for config in usual if configs.get(prefix + config)]:
            by_role[role] = configs[present[0]]
        elif role != "candidates":
            raise BadInput(
                f"{source} is not in MTEB's layout: it has no config {prefix}{usual[-1]}",
                OWN_DESCRIPTION,
                [f"its configs are {', '.join(configs) or 'unknown'}", *describe_found(paths)],
            )
    split = _split(name, "qrels", by_role["qrels"], "test")
    files = {role: splits[_split(name, role, splits, split)] for role, splits in by_role.items()}
    return TaskSpec(name, "beir", source, split=split, files=files)


def _split(name: str, role: str, splits: Splits, wanted: str) -> str:
    """Return the wanted split, or else the only one."""
    if wanted not in splits and len(splits) > 1:
        problem = f"{name} has no split {wanted} of its {role}, and has {', '.join(splits)}"
        raise BadInput(problem, OWN_DESCRIPTION)
    return wanted if wanted in splits else next(iter(splits))
