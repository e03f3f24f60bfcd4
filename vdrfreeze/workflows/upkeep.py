"""`store check`, `store usage` and `store gc`."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from vdrfreeze import digests, parallel
from vdrfreeze.errors import Unavailable, VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store import leases
from vdrfreeze.workflows import needs
from vdrfreeze.workflows.workspace import Workspace

LEFTOVERS = ("tmp", "partial", "views")


class Damage(Record, frozen=True):
    kind: str
    path: str
    detail: str
    repaired: bool = False


class Usage(Record, frozen=True):
    path: str
    bytes: dict[str, int]  # by kind; gc frees the last two


def check(workspace: Workspace, repair: bool) -> list[Damage]:
    """Repairing removes what is damaged, and fetches again what a source still has."""
    store = workspace.store
    found = [*_of_blobs(workspace)]
    found += [
        Damage("damaged cache", str(store.cache.path), fault) for fault in store.cache.faults()
    ]
    if repair:
        for damage in found:
            store.cache.repair() if damage.kind == "damaged cache" else _remove(Path(damage.path))
        found = [Damage(d.kind, d.path, d.detail, repaired=True) for d in found]
    elif any(damage.kind == "damaged cache" for damage in found):
        return found + list(_missing(workspace.scratch(), repair, found))
    missing = list(_missing(workspace, repair, found))
    return [damage for damage in found if damage.path not in {m.path for m in missing}] + missing


def usage(workspace: Workspace) -> Usage:
    needed, sizes = needs.gather(workspace).blobs, Counter[str]()
    for path in _blobs(workspace):
        sizes[needed[path.name].kind if path.name in needed else "cached work"] += _size(path)
    sizes["index"] = _size(workspace.store.cache.path)
    sizes["unfinished"] = sum(_size(workspace.store.root / name) for name in ("tmp", "partial"))
    kinds = ("data", "encoders", "vectors", "pages", "index", "cached work", "unfinished")
    return Usage(str(workspace.store.root), {kind: sizes[kind] for kind in kinds})


def collect(workspace: Workspace, dry_run: bool) -> dict[str, int]:
    """Return the size of everything that is removed, by path."""
    root = workspace.store.root
    with leases.alone(root):
        needed = needs.gather(workspace)
        if needed.unreadable:
            advice = "Nothing was removed. Restore or delete these, and run again."
            raise Unavailable("cannot tell what these need", advice, needed.unreadable)
        unneeded = [path for path in _blobs(workspace) if path.name not in needed.blobs]
        unneeded += [path for name in LEFTOVERS for path in root.glob(f"{name}/*")]
        sizes = {str(path): 0 if path.parent.name == "views" else _size(path) for path in unneeded}
        for path in () if dry_run else unneeded:
            _remove(path)
        if not dry_run:
            workspace.store.forget_absent()
    return sizes


def _of_blobs(workspace: Workspace) -> Iterator[Damage]:
    def examine(path: Path) -> Damage | None:
        if not re.fullmatch("[0-9a-f]{64}", path.name) or path != workspace.store.blobs.path(
            path.name
        ):
            return Damage("stray file", str(path), "no blob has such a name or place")
        try:
            digest = digests.of_file(path)
        except OSError as error:
            return Damage("unreadable blob", str(path), error.strerror or "")
        return (
            None
            if digest == path.name
            else Damage("damaged blob", str(path), f"its hash is {digest}")
        )

    paths = _blobs(workspace)
    with workspace.reporter.stage("Checking", sum(map(_size, paths)), "byte") as advance:
        for path, damage in zip(
            paths, parallel.in_threads(examine, paths, workspace.threads), strict=True
        ):
            advance(_size(path))
            yield from filter(None, [damage])


def _missing(workspace: Workspace, repair: bool, found: list[Damage]) -> Iterator[Damage]:
    needed, known = needs.gather(workspace), {damage.path: damage for damage in found}
    yield from (
        Damage("unreadable keeper", line, "restore or delete it") for line in needed.unreadable
    )
    for digest, need in needed.blobs.items():
        path = workspace.store.blobs.path(digest)
        if str(path) not in known and (path.exists() or not need.is_required):
            continue
        source, pin = need.located or (None, None)
        kind = known[str(path)].kind if str(path) in known else "missing blob"
        detail, is_back = f"{pin.path if pin else need.kind}, which {need.keeper} needs", False
        if repair and source and pin:
            try:
                is_back = bool(workspace.fetcher.fetch([FileRequest.pinned(source, pin)]))
            except VdrfreezeError as error:
                detail += f"; {error.problem}"
        elif repair:
            detail += "; run its eval, or unpack its bundle, again"
        yield Damage(kind, str(path), detail, is_back)


def _blobs(workspace: Workspace) -> list[Path]:
    entries = sorted(workspace.store.root.glob("blobs/*"))
    return [
        path
        for entry in entries
        for path in (sorted(entry.iterdir()) if entry.is_dir() else [entry])
    ]


def _size(path: Path) -> int:
    if path.is_dir() and not path.is_symlink():
        return sum(map(_size, path.iterdir()))
    try:
        return path.lstat().st_size
    except FileNotFoundError:  # another job finished with it
        return 0


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
