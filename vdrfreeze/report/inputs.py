"""What differs in the inputs of two runs, which is what explains a changed score."""

from collections.abc import Iterator
from typing import Any

import msgspec

from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult

INCOMPARABLE = ("data", "protocol")


class Change(Record, frozen=True):
    kind: str
    name: str
    a: Any
    b: Any

    def __str__(self) -> str:
        a, b = (msgspec.json.encode(value).decode() for value in (self.a, self.b))
        return f"{self.kind}{' ' if self.name else ''}{self.name}: {a} -> {b}"


def of_runs(a: Manifest, b: Manifest) -> Iterator[Change]:
    def encoder(claims: Manifest) -> dict[str, Any]:
        record = claims.system
        files = {pin.path: pin.sha256 for pin in record.files}
        return {"kind": record.kind, "name": record.name, **record.settings, "file": files}

    yield from _changes("encoder", "", encoder(a), encoder(b))
    yield from _changes("provider", "", a.run.provider, b.run.provider)
    yield from _changes("version", "", a.run.versions, b.run.versions)


def of_tasks(a: TaskResult, of_a: Score, b: TaskResult, of_b: Score) -> Iterator[Change]:
    def data(task: TaskResult) -> dict[str, Any]:
        files = {pin.path: pin.sha256 for pins in task.files.values() for pin in pins}
        return {
            "variant": task.variant,
            "change": task.change,
            "where": task.spec.where,
            "counts": task.counts.local,
            "file": files,
        }

    yield from _changes("data", a.name, data(a), data(b))
    yield from _changes("protocol", "", of_a.protocol, of_b.protocol)
    if data(a) == data(b) and of_a.protocol == of_b.protocol:
        yield from _changes(
            "data", f"{a.name} judgments", of_a.digests.judgments, of_b.digests.judgments
        )
    yield from _changes("render", "", a.render, b.render)
    yield from _changes("index", "", of_a.index, of_b.index)


def _changes(kind: str, name: str, a: object, b: object) -> Iterator[Change]:
    a, b = msgspec.to_builtins(a), msgspec.to_builtins(b)
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _changes(kind, f"{name}.{key}" if name else key, a.get(key), b.get(key))
    elif a != b:
        yield Change(kind, name, a, b)
