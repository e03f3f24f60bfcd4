"""Parses the TOML that describes benchmarks, in the catalog or in a user's `benchmark.toml`.

A benchmark is a tree. A node's `tasks` are its children, and they inherit its settings; the
tables under `each` split every leaf further. "{task}" in a setting stands for the leaf's name.
"""

from collections.abc import Iterator
from typing import Any

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.benchmark import Benchmark, Group, ReportedCounts, TaskSpec

ADVICE = 'Write a table such as [acme], with layout = "documents" or another, and its settings.'

NODE_KEYS = ("title", "tasks", "each", "average")
# Tables that a child adds to. Any other setting of a child replaces its parent's.
MERGED_KEYS = ("sources", "configs", "files", "sha256", "where", "facets", "columns", "render")
COUNT_KEYS = ("official", "reported")  # a node's totals, which its `tasks` do not inherit

Node = dict[str, Any]


def parse(document: Node, origin: object, defaults: Node) -> dict[str, Benchmark]:
    """Return every benchmark in a TOML document by name. Raises BadInput, naming `origin`."""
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


def parts_by_child(node: str, tasks: list[str]) -> list[list[str]]:
    """Split the tasks below a node into the parts of its average: one for each of its children."""
    parts: dict[str, list[str]] = {}
    for task in tasks:
        parts.setdefault(task.removeprefix(f"{node}/").partition("/")[0], []).append(task)
    return list(parts.values())


def _leaves(name: str, node: Node, parent: Node, each: Node, groups: list[Group]) -> Iterator[Node]:
    """Yield the settings of each task below a node, and append the node's averages to `groups`."""
    settings = parent | {key: value for key, value in node.items() if key not in NODE_KEYS}
    for key in MERGED_KEYS:
        if key in parent and key in node:
            settings[key] = parent[key] | node[key]
    each = node.get("each", each)
    if "tasks" in node:
        children = node["tasks"]
        settings = {key: value for key, value in settings.items() if key not in COUNT_KEYS}
    elif each:
        children = each
        each = {}  # a leaf is split only once
    else:
        yield _fill_in_task(settings, name.rpartition("/")[2]) | {"name": name}
        return
    parts = [list(_leaves(f"{name}/{k}", v, settings, each, groups)) for k, v in children.items()]
    if node.get("average", True):
        official = node.get("official") and convert(node["official"], ReportedCounts, name, ADVICE)
        names = parts_by_child(name, [leaf["name"] for part in parts for leaf in part])
        groups.append(Group(name, names, official=official if "tasks" in node else None))
    yield from (leaf for part in parts for leaf in part)


def _fill_in_task(value: Any, task: str) -> Any:
    """Replace "{task}" with the task's name in every string of a setting, however deep."""
    if isinstance(value, dict):
        return {key: _fill_in_task(item, task) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill_in_task(item, task) for item in value]
    return value.replace("{task}", task) if isinstance(value, str) else value
