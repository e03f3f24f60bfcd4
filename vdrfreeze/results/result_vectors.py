"""Finds the vectors that a signed result names, by their content."""

import hashlib
from collections.abc import Iterable, Iterator

from vdrfreeze import parallel
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.manifest import Manifest, Score
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.models.source import TaskEmbeddings
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import REFS_AT_ONCE, RefTable, VectorRef

ADVICE = "Unpack a bundle that was packed with --vectors, or run the same eval here."


def listing(vectors: Iterable[VectorRef]) -> bytes:
    """Return the file that lists some vectors: one digest a line."""
    return "".join(f"{ref.digest}\n" for ref in vectors).encode()


def listing_digest(vectors: Iterable[VectorRef]) -> str:
    """Return the digest by which a result names a list of vectors."""
    hasher = hashlib.sha256()
    for batch in parallel.batches(vectors, REFS_AT_ONCE):
        hasher.update(listing(batch))
    return hasher.hexdigest()


def distinct_scores(manifest: Manifest) -> list[Score]:
    """Return one score for each distinct pool and list of queries, which indexes share."""
    scores = (score for task in manifest.tasks for score in task.results)
    return list({(s.digests.pool, s.digests.query_vectors): s for s in scores}.values())


def query_digests(store: Store, result: SignedResult, score: Score) -> list[str]:
    """Return the digests of a score's query vectors."""
    listed = score.digests.query_vectors
    if listed is None:
        raise Unavailable("there are no vectors: the rankings were imported, fused or made by BM25")
    if any(path.name.startswith("query-vectors-") for path in result.files.values()):
        queries = result.read(listed)
    elif store.blobs.holds(listed):  # some results leave this list to the store
        queries = store.blobs.path(listed).read_bytes()
    else:
        raise Unavailable("the result does not list its queries' vectors", ADVICE)
    return queries.decode(errors="replace").split()


def find(store: Store, result: SignedResult, score: Score) -> TaskEmbeddings:
    """Return a score's vectors, each hashed again. Raises Unavailable if the store lacks any."""
    missing = 0

    def verified(digests: Iterable[str]) -> Iterator[VectorRef]:
        nonlocal missing
        for batch in parallel.batches(digests, REFS_AT_ONCE):
            found = store.vectors.find_verified(batch)
            missing += len(set(batch)) - len(found)
            yield from (found[digest] for digest in batch if digest in found)

    queries = list(verified(query_digests(store, result, score)))
    pool = result.each_line(score.digests.pool, PoolPage)
    pages = RefTable.of(verified(page.vectors for page in pool if page.vectors))
    if missing:
        raise Unavailable(f"the store lacks the vectors of {missing:,} pages or queries", ADVICE)
    return TaskEmbeddings(pages, queries)
