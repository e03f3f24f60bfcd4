"""Builds each index from stored page vectors, with no second pass through the encoder."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from vdrfreeze import parallel
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval.compress import compress
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows.jobs import Job, by_shard
from vdrfreeze.workflows.workspace import Workspace

PAGES_PER_JOB = 8


class Index(NamedTuple):
    entries: dict[str, VectorRef]  # by the digest of the page's own vectors
    seconds: float | None  # for all the indexes of its basis; None: some of it was stored already


def require_width(specs: Iterable[IndexSpec], width: int | None) -> None:
    for spec in specs:
        if width and spec.d and spec.d > width:
            raise BadInput(
                f"index {spec} keeps {spec.d} numbers of each vector, and they have {width}",
                f"Use d={width} or less.",
            )


def build(
    workspace: Workspace, pages: Sequence[VectorRef], specs: Sequence[IndexSpec]
) -> dict[IndexSpec, Index]:
    distinct = {page.digest: page for page in pages}
    as_stored = (IndexSpec("full"), IndexSpec("full", d=pages[0].width))
    built = {spec: Index(distinct, 0.0) for spec in specs if spec in as_stored}
    by_basis = defaultdict(list)
    for spec in specs:
        if spec not in built:
            by_basis[spec.basis].append(spec)
    for alike in by_basis.values():
        built |= _build_alike(workspace, distinct, alike)
    return built


def compressed(
    workspace: Workspace, specs: Sequence[IndexSpec], pages: Sequence[VectorRef]
) -> Iterator[list[Embedding]]:
    """Yield each page's entries, on all cores."""
    kernel = workspace.kernel

    def work(batch: list[Embedding]) -> list[list[Embedding]]:
        return [compress(page, specs, kernel) for page in batch]

    batches = parallel.batches(map(workspace.shelf.load, pages), PAGES_PER_JOB)
    with threadpool_limits(1):
        for outcomes in parallel.in_threads(work, batches, workspace.threads):
            yield from outcomes


def _check(
    workspace: Workspace,
    specs: Sequence[IndexSpec],
    pages: list[VectorRef],
    entries: list[list[Embedding]],
    redo: bool,
) -> bool:
    widths = [[entry.vectors.shape[1] for entry in of_page] for of_page in entries]
    if widths != [[spec.d or page.width for spec in specs] for page in pages]:
        return False
    redone = zip(compressed(workspace, specs, pages[: int(redo)]), entries, strict=False)
    return all([*map(vectors.digest, a)] == [*map(vectors.digest, b)] for a, b in redone)


COMPRESS = Job(
    compressed,
    lambda _, pages: (page.shard for page in pages),
    _check,
    cut=lambda pages: by_shard(pages, lambda page: page),
)


def notes(spec: IndexSpec, pages: Sequence[VectorRef], trained: Sequence[int] | None) -> list[str]:
    """Say where an index was not built as its name suggests."""
    said = []
    if spec.d and trained is not None and spec.d not in trained:
        said.append(f"the encoder was not trained for a width of {spec.d}")
    if (
        spec.method == "hac"
        and spec.w
        and any(page.tokens and not page.has_positions for page in pages)
    ):
        said.append("vectors without positions were clustered with w=0")
    return said


def _build_alike(
    workspace: Workspace, pages: dict[str, VectorRef], specs: Sequence[IndexSpec]
) -> dict[IndexSpec, Index]:
    recipes = [CacheKeys("compress", str(spec)) for spec in specs]
    keys = {digest: [recipe.key(digest) for recipe in recipes] for digest in pages}
    stored = workspace.shelf.find(key for of_page in keys.values() for key in of_page)
    todo = [
        page for digest, page in pages.items() if not all(key in stored for key in keys[digest])
    ]

    def entries() -> Iterator[tuple[bytes, Embedding, int]]:
        for page, of_page in zip(todo, workspace.spread(COMPRESS, specs, todo), strict=True):
            for group, (key, entry) in enumerate(zip(keys[page.digest], of_page, strict=True)):
                if key not in stored:
                    yield key, entry, group
            advance(1)

    start = time.perf_counter()
    with workspace.stage("Compressing", len(todo), "page") as advance:
        stored |= workspace.shelf.save_groups(entries()) if todo else {}
    seconds = time.perf_counter() - start if len(todo) == len(pages) else None
    return {
        spec: Index({digest: stored[of_page[place]] for digest, of_page in keys.items()}, seconds)
        for place, spec in enumerate(specs)
    }
