"""`store gc`: removes what no lockfile and no result refers to."""

from vdrfreeze.errors import Unavailable
from vdrfreeze.store import leases
from vdrfreeze.store.home import Store
from vdrfreeze.workflows.store import disk, gc_roots


def collect(store: Store, dry_run: bool) -> dict[str, int]:
    """Remove unreferenced blobs and unfinished work, and return the size of each, by path.

    Raises Unavailable, having removed nothing, while another job runs, a lockfile or a result
    cannot be read, or a result has lost vectors. A `dry_run` differs only in removing nothing.
    """
    with leases.exclusive(store.root):
        store.vectors.reindex()  # so that of two copies of a vector, an intact one is kept
        references = gc_roots.gather(store)
        _require_complete(references)
        garbage = [path for path in disk.blob_paths(store) if path.name not in references.blobs]
        garbage += [*store.root.glob("tmp/*"), *store.root.glob("partial/*")]
        sizes = {path: disk.size(path) for path in garbage}
        sizes |= dict.fromkeys(store.root.glob("views/*"), 0)  # these hold links to blobs
        if not dry_run:
            for path in sizes:
                disk.remove(path)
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
