"""Counts what this store has scored on each benchmark. It is no cache, and nothing removes it."""

from collections.abc import Iterable
from pathlib import Path

from vdrfreeze import canonical, files
from vdrfreeze.formats.manifest import History
from vdrfreeze.workspace.store.home import Store


def record(store: Store, data: str, encoder: object, settings: Iterable[object]) -> History:
    """Record that `encoder` was scored with each of `settings`, and count all so far.

    `data` is the benchmark's data id. Each pair of an encoder and a setting is one empty file,
    so it counts once, and jobs that run at the same time need no lock.
    """
    folder = _folder(store, data)
    for setting in settings:
        path = folder / f"{_short_digest(encoder)}-{_short_digest(setting)}"
        if not path.exists():
            files.write(path, b"")
    pairs = [path.name for path in folder.glob("[!.]*")]
    encoders = {name.partition("-")[0] for name in pairs}
    return History(len(encoders), len(pairs))


def has_scored(store: Store, data: str, encoder: object) -> bool:
    """Say whether `record` has recorded `encoder`, with any setting, for the data id `data`."""
    return any(_folder(store, data).glob(f"{_short_digest(encoder)}-*"))


def _folder(store: Store, data: str) -> Path:
    return store.root / "scored" / data


def _short_digest(value: object) -> str:
    return canonical.digest(value)[:24]
