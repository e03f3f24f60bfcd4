"""Builds each index from stored page vectors, with no second pass through the encoder."""

from collections.abc import Iterable, Iterator, Sequence

from vdrfreeze import parallel
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval.compress import compress
from vdrfreeze.store.shelf import Stored
from vdrfreeze.store.steps import Recipe
from vdrfreeze.workflows.workspace import Workspace


def require_width(specs: Iterable[IndexSpec], width: int | None) -> None:
    for spec in specs:
        if width and spec.d and spec.d > width:
            raise BadInput(
                f"index {spec} keeps {spec.d} numbers of each vector, and they have {width}",
                f"Use d={width} or less.",
            )


def build(workspace: Workspace, pages: Sequence[Stored], spec: IndexSpec) -> dict[str, Stored]:
    """Return each page's entry in the index, by the digest of the page's own vectors."""
    distinct = {page.digest: page for page in pages}
    if spec.method == "full" and spec.d in (None, pages[0].width):
        return distinct
    recipe = Recipe("compress", str(spec))
    keys = {digest: recipe.key(digest) for digest in distinct}
    stored = workspace.shelf.find(keys.values())
    todo = [page for digest, page in distinct.items() if keys[digest] not in stored]

    def entries() -> Iterator[tuple[bytes, Embedding]]:
        loaded = map(workspace.shelf.load, todo)
        compressed = parallel.in_threads(lambda page: compress(page, spec), loaded, 1)
        for page, entry in zip(todo, compressed, strict=True):
            yield keys[page.digest], entry
            advance(1)

    with workspace.stage("Compressing", len(todo), "page") as advance:
        stored |= workspace.shelf.save(entries())
    return {digest: stored[key] for digest, key in keys.items()}


def notes(spec: IndexSpec, pages: Sequence[Stored], trained: Sequence[int] | None) -> list[str]:
    """Say where an index was not built as its name suggests."""
    said = []
    if spec.d and trained is not None and spec.d not in trained:
        said.append(f"the encoder was not trained for a width of {spec.d}")
    if spec.method == "hac" and spec.w and any(page.tokens and not page.placed for page in pages):
        said.append("vectors without positions were clustered with w=0")
    return said
