"""Reads --set into a mapping of dotted keys, which each system and model checks for itself."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from vdrfreeze.errors import BadInput

Changes = Mapping[str, Any]
CHUNK_KEYS = ("pages.chunk", "pages.overlap")  # which every text system has
ADVICE = "Write a setting as in pages.most_tokens=768 or 'queries.prefix=Query: '."


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """Read each KEY=VALUE. A value is TOML, in which text needs no quotes unless it has escapes."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise BadInput(f"{assignment!r} is not a setting", ADVICE)
        key = key.strip()
        changes[key] = text
        if text.startswith('"') or not key.endswith(("prefix", "suffix")):
            with suppress(tomllib.TOMLDecodeError, RecursionError):
                changes[key] = tomllib.loads(f"value = {text}")["value"]
    return changes


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give each innermost value its dotted key. TOML nests the dotted keys that have no quotes."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
