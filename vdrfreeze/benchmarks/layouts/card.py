"""Reads which files a Hub data set's card, its README.md, gives for each config and split."""

import re
from contextlib import suppress
from typing import Any

Splits = dict[str, list[str]]  # each split's globs


def configs(card: str) -> dict[str, Splits]:
    """Return the globs that a data set card's YAML header gives, by config and then by split.

    A card that does not have the expected form names no further files, and is not an error.
    """
    import yaml

    found: dict[str, Splits] = {}
    header = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    if header is None:
        return found
    with suppress(yaml.YAMLError, KeyError, TypeError, RecursionError):
        for entry in yaml.safe_load(header[1])["configs"]:
            with suppress(KeyError, TypeError):
                _add_files(found.setdefault(str(entry["config_name"]), {}), entry)
    return found


def _add_files(splits: Splits, entry: dict[str, Any]) -> None:
    prefix = f"{entry['data_dir']}/" if entry.get("data_dir") else ""
    for item in _as_list(entry["data_files"]):
        named = item if isinstance(item, dict) else {"split": "train", "path": item}
        globs = [prefix + path for path in _as_list(named["path"])]
        splits.setdefault(str(named["split"]), []).extend(globs)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
