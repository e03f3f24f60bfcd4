"""What this store has scored on each benchmark. It is no cache, and nothing removes it."""

from collections.abc import Iterable

from vdrfreeze import canonical, files
from vdrfreeze.formats.manifest import History
from vdrfreeze.store.home import Store


def note(store: Store, data: str, encoder: object, settings: Iterable[object]) -> History:
    """Add a run's trials on the benchmark whose data id is `data`, and count all so far."""
    folder = store.root / "scored" / data
    for setting in settings:
        path = folder / f"{canonical.digest(encoder)[:24]}-{canonical.digest(setting)[:24]}"
        if not path.exists():
            files.write(path, b"")
    trials = [path.name for path in folder.glob("[!.]*")]
    return History(len({name.partition("-")[0] for name in trials}), len(trials))
