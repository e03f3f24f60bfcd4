"""Reads which files a Hub data set's card, its README.md, gives for each config and split."""

import re
from collections.abc import Iterator
from typing import Any


def patterns(card: str, config: str, split: str) -> Iterator[str]:
    """Yield the globs that a data set card's YAML header gives for a config and a split.

    A card that does not have the expected form names no further files, and is not an error.
    """
    import yaml

    header = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    if header is None:
        return
    try:
        for entry in yaml.safe_load(header[1])["configs"]:
            if entry["config_name"] != config:
                continue
            prefix = f"{entry['data_dir']}/" if entry.get("data_dir") else ""
            for item in _as_list(entry["data_files"]):
                named = item if isinstance(item, dict) else {"split": "train", "path": item}
                if named["split"] == split:
                    yield from (prefix + path for path in _as_list(named["path"]))
    except (yaml.YAMLError, KeyError, TypeError, RecursionError):
        return


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
