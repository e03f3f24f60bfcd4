"""Finds pages that a pool has in two forms, such as a PDF's page and a PNG file of it.

A query's judgments name one of them, so a system that ranks the other first is marked wrong.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

from vdrfreeze import version
from vdrfreeze.pages import likeness
from vdrfreeze.pipeline.render import page_content, page_job
from vdrfreeze.pipeline.render.page_job import RenderInfo, RenderRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store


def find(
    store: Store, pages: Mapping[str, RenderRequest], rendered: Mapping[RenderRequest, RenderInfo]
) -> Iterator[tuple[str, str]]:
    """Yield the ids of each two rendered pages that look alike, in files of different types."""
    by_form: dict[str, list[str]] = defaultdict(list)
    for page_id, request in pages.items():
        if request.location.kind != "row":
            name = request.location.inner or request.location.file.path
            by_form[name.rpartition(".")[2].lower()].append(page_id)
    if len(by_form) < 2:
        return
    thumbnails = _thumbnails(store, pages, rendered)

    def are_alike(*ids: str) -> bool:
        requests = [pages[page_id] for page_id in ids]
        one, other = (next(page_content.image_loaders(store, [r], rendered))() for r in requests)
        return likeness.are_alike(one, other)

    for fewer, more in combinations(sorted(by_form.values(), key=len), 2):
        wanted, others = ([thumbnails[page_id] for page_id in ids] for ids in (fewer, more))
        for page_id, nearest in zip(fewer, likeness.candidates(wanted, others), strict=True):
            if twin := next((more[n] for n in nearest if are_alike(page_id, more[n])), None):
                yield page_id, twin


def _thumbnails(
    store: Store, pages: Mapping[str, RenderRequest], rendered: Mapping[RenderRequest, RenderInfo]
) -> dict[str, bytes]:
    """Return each page's thumbnail by its id, through the cache."""
    cache_keys = CacheKeys("page thumbnail", version.installed("pillow"))
    keys = {request: cache_keys.key(rendered[request].pixels) for request in pages.values()}
    known = store.cache.get(keys.values(), bytes)
    missing = page_job.in_reading_order(r for r, key in keys.items() if key not in known)
    loaders = zip(missing, page_content.image_loaders(store, missing, rendered), strict=True)
    made = {keys[request]: likeness.thumbnail(load()) for request, load in loaders}
    store.cache.put(made)
    known |= made
    return {page_id: known[keys[request]] for page_id, request in pages.items()}
