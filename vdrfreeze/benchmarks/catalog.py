"""The catalog's TOML, which a user's `benchmark.toml` shares.

A benchmark is a tree. A node's `tasks` are its children, and they inherit its settings; the
tables under `each` split every leaf further. "{task}" in a setting stands for the leaf's name.
"""

import csv
import difflib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert, read_toml
from vdrfreeze.formats.benchmark import Benchmark, Group, ReportedCounts, TaskSpec

FOLDER = Path(__file__).parent / "catalog"
ADVICE = "docs/own-benchmarks.md describes the format."

NODE_KEYS = ("title", "tasks", "each", "average")
MERGED_KEYS = ("sources", "configs", "files", "sha256", "where", "facets", "render")
COUNT_KEYS = ("official", "reported")  # a node's totals, which its `tasks` do not inherit

Node = dict[str, Any]


class Suite(Settings, frozen=True):
    """Whole families under one protocol, averaged first by family."""

    title: str
    protocol: str
    members: list[str]
    without: list[str] = []


class Choice(NamedTuple):
    """Some or all of a benchmark's tasks."""

    benchmark: Benchmark
    tasks: list[TaskSpec]


class MtebTask(NamedTuple):
    name: str
    split: str
    subset: str
    main_score: str
    languages: str


def mteb_tasks() -> dict[str, MtebTask]:
    """What MTEB calls our tasks, for those that it has."""
    _, *rows = csv.reader((FOLDER.parent / "mteb.csv").read_text().splitlines())
    return {task: MtebTask(*rest) for task, *rest in rows}


def families() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


@cache
def entries(family: str) -> dict[str, Benchmark]:
    """Return a family, and any copy of its data that a protocol needs, named FAMILY@PROTOCOL."""
    return parse(read_toml(FOLDER / f"{family}.toml"), family, {})


def suites() -> dict[str, Suite]:
    return convert(read_toml(FOLDER.parent / "suites.toml"), dict[str, Suite], "suites", ADVICE)


def choose(name: str) -> Choice | None:
    """Look up FAMILY or FAMILY/TASK, whatever its letter case. None means no such family."""
    entry = _plain(name).partition("/")[0]
    family = entry.partition("@")[0]
    if family not in families() or entry not in (benchmarks := entries(family)):
        return None
    benchmark = benchmarks[entry]
    tasks = [task for task in benchmark.tasks if is_within(task.name, name)]
    if not tasks:
        known = [task.name for task in benchmark.tasks] + [g.name for g in benchmark.groups]
        raise BadInput(f"{entry} has no task {name}", suggest(name, known, f"list {entry}"))
    return Choice(benchmark, tasks)


def copy_for(protocol: str, task: TaskSpec) -> Choice | None:
    """Return the pools on which a protocol's own evaluator scores this task, if they are others."""
    family, _, path = task.name.partition("/")
    copy = choose(f"{family}@{protocol}")
    if copy is None:
        return None
    name = f"{copy.benchmark.name}/{path}"
    tasks = [t for t in copy.tasks if is_within(t.name, name) or is_within(name, t.name)]
    return Choice(copy.benchmark, tasks)


def members(name: str) -> tuple[list[Choice], list[Group]]:
    """Return a suite's tasks, and the averages that it is known by."""
    suite = suites()[name]
    choices = []
    for member in suite.members:
        benchmark = entries(member)[member]
        kept = [t for t in benchmark.tasks if not any(is_within(t.name, n) for n in suite.without)]
        choices.append(Choice(benchmark, kept))
    parts = {choice.benchmark.name: [task.name for task in choice.tasks] for choice in choices}
    groups = [Group(f"{name}/{family}", [part], suite.protocol) for family, part in parts.items()]
    return choices, [*groups, Group(name, list(parts.values()), suite.protocol)]


def is_within(task: str, name: str) -> bool:
    return f"{_plain(task)}/".startswith(f"{_plain(name)}/")


def suggest(name: str, known: list[str], command: str) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"`vdrfreeze {command}` shows all."


def parse(document: Node, origin: object, defaults: Node) -> dict[str, Benchmark]:
    """Read every benchmark in a TOML document. Errors call the document `origin`."""
    benchmarks = {}
    for name, root in convert(document, dict[str, Node], origin, ADVICE).items():
        groups: list[Group] = []
        try:
            leaves = list(_leaves(name, root, defaults, {}, groups))
        except (TypeError, AttributeError) as error:
            problem = f"{origin}: [{name}] has a value where a table belongs"
            raise BadInput(problem, ADVICE) from error
        tasks = [convert(leaf, TaskSpec, f"{origin}: {leaf['name']}", ADVICE) for leaf in leaves]
        for key in root.get("each", {}):
            across = [[task.name] for task in tasks if task.name.endswith(f"/{key}")]
            groups.append(Group(f"{name}/*/{key}", across))
        benchmarks[name] = Benchmark(name, str(root.get("title", name)), tasks, groups)
    return benchmarks


def _leaves(name: str, node: Node, above: Node, each: Node, groups: list[Group]) -> Iterator[Node]:
    settings = above | {key: value for key, value in node.items() if key not in NODE_KEYS}
    settings |= {key: above[key] | node[key] for key in MERGED_KEYS if key in above and key in node}
    each = node.get("each", each)
    if "tasks" in node:
        children = node["tasks"]
        settings = {key: value for key, value in settings.items() if key not in COUNT_KEYS}
    elif each:
        children, each = each, {}
    else:
        yield _filled(settings, name.rpartition("/")[2]) | {"name": name}
        return
    parts = [list(_leaves(f"{name}/{k}", v, settings, each, groups)) for k, v in children.items()]
    if node.get("average", True):
        official = node.get("official") and convert(node["official"], ReportedCounts, name, ADVICE)
        names = [[leaf["name"] for leaf in part] for part in parts]
        groups.append(Group(name, names, official=official if "tasks" in node else None))
    yield from (leaf for part in parts for leaf in part)


def _filled(value: Any, task: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, task) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, task) for item in value]
    return value.replace("{task}", task) if isinstance(value, str) else value


def _plain(name: str) -> str:
    return name.lower().replace("_", "-").rstrip("/")
