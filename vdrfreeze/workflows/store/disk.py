"""Lists, measures and removes what lies in a store's folder, whatever it turns out to be."""

import shutil
from pathlib import Path

from vdrfreeze.store.home import Store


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
