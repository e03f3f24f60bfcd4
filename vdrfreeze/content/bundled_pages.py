"""Finds the rendered pages that a bundle brought, by their pixel hash.

They serve only to measure renderer drift. They never stand in for our own rendering, which a
bundle must not be able to replace.
"""

from collections.abc import Iterable, Mapping

from PIL import Image

from vdrfreeze.pages import pixels
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store

BY_PIXELS = CacheKeys("page by pixel hash")  # where the first release noted them


def register(store: Store, blobs: Mapping[str, str]) -> None:
    """Note the blob that is said to hold the page with each pixel hash."""
    for pixel_hash, blob in blobs.items():
        store.note_page(pixel_hash, blob)


def blobs_of(store: Store, pixel_hashes: Iterable[str]) -> list[str]:
    """Return the blobs that are registered for any of these pages."""
    noted = {pixel_hash: store.noted_page(pixel_hash) for pixel_hash in pixel_hashes}
    keys = [BY_PIXELS.key(pixel_hash) for pixel_hash, blob in noted.items() if blob is None]
    return [*filter(None, noted.values()), *store.cache.get(keys, str).values()]


def load(store: Store, pixel_hash: str) -> Image.Image | None:
    """Return the page with this pixel hash, or None if no bundle brought a true copy of it."""
    for blob in filter(store.blobs.holds, blobs_of(store, [pixel_hash])):
        try:
            image = pixels.decompress(store.blobs.path(blob).read_bytes())
        except ValueError:
            return None
        return image if pixels.digest(image) == pixel_hash else None
    return None
