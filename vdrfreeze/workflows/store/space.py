"""`store usage` and `store gc`: what the store's space is used for, and what can be freed."""

import shutil
from pathlib import Path

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Record
from vdrfreeze.workflows.store import gc_roots
from vdrfreeze.workspace.store import leases
from vdrfreeze.workspace.store.home import Store

KINDS = ("data", "encoders", "vectors", "text", "pages", "index", "cached work", "unfinished")


def collect(store: Store, dry_run: bool) -> dict[str, int]:
    """Remove unreferenced blobs and unfinished work, and return the size of each, by path.

    Raises Unavailable, having removed nothing, while another job runs, a lockfile or a result
    cannot be read, or a result has lost vectors. A `dry_run` differs only in removing nothing.
    """
    with leases.exclusive(store.root):
        store.vectors.reindex()  # so that of two copies of a vector, an intact one is kept
        references = gc_roots.gather(store)
        _require_complete(references)
        garbage = [path for path in blob_paths(store) if path.name not in references.blobs]
        garbage += [*store.root.glob("tmp/*"), *store.root.glob("partial/*")]
        sizes = {path: size(path) for path in garbage}
        sizes |= dict.fromkeys(store.root.glob("views/*"), 0)  # these hold links to blobs
        if not dry_run:
            for path in sizes:
                remove(path)
            store.forget_absent()
    return {str(path): size for path, size in sizes.items()}


def _require_complete(references: gc_roots.References) -> None:
    """Raise Unavailable if a blob that looks unreferenced might be needed after all."""
    if references.unreadable:
        raise Unavailable(
            "some lockfiles or results cannot be read, so gc cannot tell what they need",
            "Nothing was removed. Restore or delete these, and run again.",
            references.unreadable,
        )
    if references.lost_vectors:
        raise Unavailable(
            "some results have vectors that cannot be found in the store",
            "Nothing was removed. Run `vdrfreeze store check`. Then run each result's eval again, "
            "unpack a bundle of it that has --vectors, or delete the result if it is not needed.",
            [f"{path}: {problem}" for path, problem in references.lost_vectors.items()],
        )


class Usage(Record, frozen=True):
    """A store's size, as --json prints it."""

    path: str
    bytes: dict[str, int]  # by kind; gc frees the last two


def usage(store: Store) -> Usage:
    """Add up the store's bytes by kind. A blob that nothing refers to counts as cached work."""
    referenced = gc_roots.gather(store).blobs
    sizes = dict.fromkeys(KINDS, 0)
    for path in blob_paths(store):
        reference = referenced.get(path.name)
        sizes[reference.kind if reference else "cached work"] += size(path)
    sizes["index"] = size(store.cache.path)
    sizes["unfinished"] = size(store.root / "tmp") + size(store.root / "partial")
    return Usage(str(store.root), sizes)


def blob_paths(store: Store) -> list[Path]:
    """Return everything that lies where blobs do, in order, with any stray files."""
    paths = []
    for entry in sorted(store.root.glob("blobs/*")):
        paths += sorted(entry.iterdir()) if entry.is_dir() else [entry]
    return paths


def size(path: Path) -> int:
    """Return the bytes in a file or below a folder. Links are not followed."""
    if path.is_dir() and not path.is_symlink():
        return sum(map(size, path.iterdir()))
    try:
        return path.lstat().st_size
    except FileNotFoundError:  # another job finished with it
        return 0


def remove(path: Path) -> None:
    """Remove a file or a whole folder. Links are not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
