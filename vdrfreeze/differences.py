"""Finds the innermost values at which two documents differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec


class ValueChange(NamedTuple):
    """Two unequal values, and the keys that lead to them. A value that is absent is None."""

    path: tuple[Any, ...]
    a: Any
    b: Any


def between(a: object, b: object, into_lists: bool = True) -> Iterator[ValueChange]:
    """Compare two values member by member. Without `into_lists`, a list counts as one value."""
    if a == b:
        return
    a, b = msgspec.to_builtins(a), msgspec.to_builtins(b)
    if into_lists and isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if not isinstance(a, dict) or not isinstance(b, dict):
        yield ValueChange((), a, b)
        return
    for key in a | b:
        for inner in between(a.get(key), b.get(key), into_lists):
            yield inner._replace(path=(key, *inner.path))
