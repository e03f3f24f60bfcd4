"""Takes a fusion or a reranking apart, so that it can be put together again elsewhere."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vdrfreeze import files
from vdrfreeze.results.result import Scored


def all_of(scored: Scored) -> Iterator[Scored]:
    """Yield a score, and all from which it is derived."""
    yield scored
    for source in scored.sources():
        yield from all_of(source)


def first_stages(scored: Scored) -> dict[str, Scored]:
    """Return the systems that search the whole pool, each once, by a name that fits a folder."""
    distinct = {one.result.manifest.result_id: one for one in all_of(scored) if not one.sources()}
    named: dict[str, Scored] = {}
    for one in distinct.values():
        names = (
            path.name for path in files.numbered(Path(), files.safe_name(one.result.name).lower())
        )
        named[next(name for name in names if name not in named)] = one
    return named


def described(scored: Scored, folders: Mapping[str, str]) -> dict[str, Any]:
    """Describe a system and its parents. `folders` has those that were exported, by result id."""
    manifest = scored.result.manifest
    system = manifest.system
    about = {"name": manifest.name, "kind": system.kind, "result_id": manifest.result_id}
    if not scored.sources():
        return about | {"index": scored.score.index, "folder": folders.get(manifest.result_id)}
    settings = {key: value for key, value in system.settings.items() if key != "parents"}
    model = {"files": system.files, "origin": system.origin} if system.origin else {}
    parents = [described(source, folders) for source in scored.sources()]
    return about | {"settings": settings, **model, "parents": parents}
