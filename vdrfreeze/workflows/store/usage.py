"""`store usage`: says what the store's space is used for."""

from vdrfreeze.formats.base import Record
from vdrfreeze.store.home import Store
from vdrfreeze.workflows.store import disk, gc_roots

KINDS = ("data", "encoders", "vectors", "text", "pages", "index", "cached work", "unfinished")


class Usage(Record, frozen=True):
    """A store's size, as --json prints it."""

    path: str
    bytes: dict[str, int]  # by kind; gc frees the last two


def usage(store: Store) -> Usage:
    """Add up the store's bytes by kind. A blob that nothing refers to counts as cached work."""
    referenced = gc_roots.gather(store).blobs
    sizes = dict.fromkeys(KINDS, 0)
    for path in disk.blob_paths(store):
        reference = referenced.get(path.name)
        sizes[reference.kind if reference else "cached work"] += disk.size(path)
    sizes["index"] = disk.size(store.cache.path)
    sizes["unfinished"] = disk.size(store.root / "tmp") + disk.size(store.root / "partial")
    return Usage(str(store.root), sizes)
