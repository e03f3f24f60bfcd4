"""Finds the vectors that a result names, by their content."""

from vdrfreeze import digests
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.workflows.signed import Signed
from vdrfreeze.workflows.supply import Supplied
from vdrfreeze.workflows.workspace import Workspace

ADVICE = "Unpack a bundle that was packed with --vectors, or run the same eval here."


def listing(hashes: list[str]) -> bytes:
    """A list of vectors is named by the SHA-256 of this."""
    return "".join(f"{digest}\n" for digest in hashes).encode()


def digest_of(hashes: list[str]) -> str:
    return digests.of_bytes(listing(hashes))


def named_by(workspace: Workspace, signed: Signed, score: Score) -> tuple[list[str], list[str]]:
    """Return the digests of the pages' vectors, and of the queries'."""
    pages = [page.vectors for page in signed.lines(score.digests.pool, PoolPage) if page.vectors]
    listed = score.digests.query_vectors
    if listed is None:
        raise Unavailable("the rankings were imported, so there are no vectors")
    try:
        queries = signed.read(listed)
    except CheckFailed as error:
        if not workspace.store.blobs.holds(listed):
            raise Unavailable("the result does not list its queries' vectors", ADVICE) from error
        queries = workspace.store.blobs.path(listed).read_bytes()
    return pages, queries.decode(errors="replace").split()


def find(workspace: Workspace, signed: Signed, score: Score) -> Supplied:
    pages, queries = named_by(workspace, signed, score)
    found = workspace.shelf.find_verified({*pages, *queries})
    if missing := {*pages, *queries} - found.keys():
        raise Unavailable(
            f"the store lacks the vectors of {len(missing):,} pages or queries", ADVICE
        )
    drawn = [page.pixels for page in signed.lines(score.digests.pool, PoolPage) if page.pixels]
    return Supplied([found[d] for d in pages], [found[d] for d in queries], drawn or None, [])
