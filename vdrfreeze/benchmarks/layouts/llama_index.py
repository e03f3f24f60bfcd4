"""Recognises LlamaIndex's retrieval data set: one JSON file with all of BEIR's tables."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vdrfreeze.benchmarks.layouts.globs import matching
from vdrfreeze.formats.benchmark import TaskSpec

KEYS = {"queries": "queries", "corpus": "corpus", "qrels": "relevant_docs"}  # by role
START = re.compile(rb'\W*\{\s*("mode"[^,]*,\s*)?"(queries|corpus|relevant_docs)"\s*:\s*\{')


def files_in(spec: TaskSpec, paths: Sequence[str]) -> list[str]:
    """Return the data sets in a folder that has no tables of BEIR's."""
    if not spec.source.folder or matching("**qrels**", paths):
        return []
    return [one for one in matching("*.json", paths) if _is_one(Path(spec.source.folder, one))]


def records(role: str, document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return a role's table, or None if the document is no such data set."""
    if not all(isinstance(document.get(key), dict) for key in KEYS.values()):
        return None
    if role != "qrels":
        return [{"_id": name, "text": text} for name, text in document[KEYS[role]].items()]
    return [
        {"query-id": query, "corpus-id": page, "score": 1}
        for query, pages in document[KEYS[role]].items()
        for page in (pages if isinstance(pages, list) else [pages])
    ]


def _is_one(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(START.match(file.read(256).replace(b"\0", b"")))
    return False
