"""Tells Python rerankers apart by their code and their plain values, which probes may not show."""

import dis
import inspect
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

from vdrfreeze import canonical

PLAIN = (bool, int, float, str, bytes, type(None))
STORES = ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")


def digest(given: Any) -> str:
    """Hash a callable's code, and the values that it reads and does not itself change."""
    if isinstance(given, partial):
        return canonical.digest(
            [digest(given.func), _plain(given.args), _plain(tuple(given.keywords.items()))]
        )
    owner = getattr(given, "__self__", given)
    function = getattr(
        given, "__func__", given if inspect.isfunction(given) else type(given).__call__
    )
    if not inspect.isfunction(function):
        return ""
    values = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    codes = list(_codes(function.__code__))
    names = {name for code in codes for name in (*code.co_names, *code.co_freevars)}
    values |= getattr(owner, "__dict__", {})
    changed = {
        step.argval
        for code in codes
        for step in dis.get_instructions(code)
        if step.opname in STORES
    }
    read = {name: _plain(values[name]) for name in sorted(names - changed) if name in values}
    body = [[code.co_code.hex(), code.co_names, _plain(code.co_consts)] for code in codes]
    defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
    return canonical.digest([body, read, _plain(defaults)])


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _plain(value: object) -> object:
    """Spell a value that cannot change. A list or any other object may be a log or a model."""
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return repr(value) if isinstance(value, PLAIN) else None
