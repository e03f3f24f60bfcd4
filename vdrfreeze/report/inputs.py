"""Lists what differs in the inputs of two runs, which is what explains a changed score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from vdrfreeze import differences
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.verifier import text_modes

INCOMPARABLE = ("data", "protocol")  # the kinds of change that make scores incomparable
READING = ("columns", "first_page", "judge_by", "encoding", "languages")  # of a task's settings
MAX_NAMED = 3  # the changes of one kind that a summary names
MAX_SPELT = 70  # the characters of a change whose values a summary gives


class Change(Record, frozen=True):
    """Gives one input's value in run A and in run B. A value that is absent is None."""

    kind: str  # such as "encoder", "data" or "index"
    name: str  # the dotted path to the value; empty if the kind has just one
    a: Any
    b: Any

    def __str__(self) -> str:
        label = f"{self.kind} {self.name}" if self.name else self.kind
        a = msgspec.json.encode(self.a).decode()
        b = msgspec.json.encode(self.b).decode()
        return f"{label}: {a} -> {b}"


def run_changes(a: Manifest, b: Manifest) -> Iterator[Change]:
    """Yield the changes that concern a whole result: its encoder, text, provider and libraries."""
    yield from _changes("encoder", "", _encoder_inputs(a), _encoder_inputs(b))
    yield from _changes("text", "mode", *(_modes(one) for one in (a, b)))
    yield from _changes("provider", "", a.run.provider, b.run.provider)
    yield from _changes("version", "", a.run.versions, b.run.versions)


def task_changes(a: TaskResult, score_a: Score, b: TaskResult, score_b: Score) -> Iterator[Change]:
    """Yield the changes that concern one task's score: its data, protocol, rendering and index.

    Changed judgments are listed only if neither the data nor the protocol explains them.
    """
    data_a = _data_inputs(a)
    data_b = _data_inputs(b)
    yield from _changes("data", a.name, data_a, data_b)
    yield from _changes("protocol", "", score_a.protocol, score_b.protocol)
    if data_a == data_b and score_a.protocol == score_b.protocol:
        name = f"{a.name} judgments"
        yield from _changes("data", name, score_a.digests.judgments, score_b.digests.judgments)
    yield from _changes(
        "reading", a.name, *({k: getattr(t.spec, k) for k in READING} for t in (a, b))
    )
    yield from _changes("render", "", a.render, b.render)
    if score_a.text and score_b.text:
        texts = (
            msgspec.to_builtins(text) | {"mode": None} for text in (score_a.text, score_b.text)
        )
        yield from _changes("text", a.name, *texts)
    yield from _changes("languages", a.name, score_a.languages or None, score_b.languages or None)
    yield from _changes("index", "", score_a.index, score_b.index)


def sum_up(changes: Iterable[Change]) -> list[str]:
    """Return a line for each kind of change. It gives short values, and counts what it omits."""
    by_kind = defaultdict(list)
    for change in changes:
        by_kind[change.kind].append(change)
    lines = []
    for kind, same_kind in by_kind.items():
        named = [
            str(change).removeprefix(kind).lstrip(": ")
            if len(str(change)) <= MAX_SPELT or not change.name
            else change.name
            for change in same_kind[:MAX_NAMED]
        ]
        if rest := same_kind[MAX_NAMED:]:
            named.append(f"and {len(rest):,} more in --json")
        lines.append(f"{kind}: {'; '.join(named)}")
    return lines


def _encoder_inputs(manifest: Manifest) -> dict[str, Any]:
    system = manifest.system
    files = {pin.path: pin.sha256 for pin in system.files}
    parents = {str(n): _encoder_inputs(parent) for n, parent in enumerate(manifest.parents, 1)}
    own = {"name": system.name, "kind": system.kind, **system.settings, "file": files}
    return own | ({"parent": parents} if parents else {})


def _modes(manifest: Manifest) -> str | None:
    return ", ".join(dict.fromkeys(mode for _, mode in text_modes.by_system(manifest))) or None


def _data_inputs(task: TaskResult) -> dict[str, Any]:
    return {
        "variant": task.variant,
        "change": task.change,
        "where": task.spec.where,
        "counts": task.counts.local,
        "file": {pin.path: pin.sha256 for pins in task.files.values() for pin in pins},
    }


def _changes(kind: str, prefix: str, a: object, b: object) -> Iterator[Change]:
    """Yield a change for each innermost value that differs. A list counts as one value."""
    for difference in differences.between(a, b, into_lists=False):
        name = prefix
        for key in difference.path:
            name = f"{name}.{key}" if name else key
        yield Change(kind, name, difference.a, difference.b)
