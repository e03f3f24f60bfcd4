"""Rendered pages that a bundle brought, found by their pixel hash.

They never stand in for our own rendering, which a bundle must not be able to replace.
"""

from collections.abc import Iterable, Mapping

from PIL import Image

from vdrfreeze.pages import pixels
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

BY_PIXELS = CacheKeys("page by pixel hash")


def register(store: Store, blobs: Mapping[str, str]) -> None:
    store.cache.put({BY_PIXELS.key(digest): blob for digest, blob in blobs.items()})


def blobs_of(store: Store, hashes: Iterable[str]) -> list[str]:
    return list(store.cache.get(map(BY_PIXELS.key, hashes), str).values())


def load(store: Store, digest: str) -> Image.Image | None:
    for blob in filter(store.blobs.holds, blobs_of(store, [digest])):
        try:
            image = pixels.decompress(store.blobs.path(blob).read_bytes())
        except ValueError:
            return None
        return image if pixels.digest(image) == digest else None
    return None
