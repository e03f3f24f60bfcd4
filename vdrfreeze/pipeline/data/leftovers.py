"""Names the files of a benchmark's folder that no task reads.

These findings come from listing the folder, so they cannot be worked out from the pinned files.
"""

from collections.abc import Collection, Iterable

from vdrfreeze.benchmarks.layouts import pool
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.findings import Finding
from vdrfreeze.sources.listing import FINDINGS, Listing
from vdrfreeze.tables import names

DESCRIPTION = "benchmark.toml"
MAX_NAMED = 1000


def findings(listing: Listing, used: Collection[str]) -> list[Finding]:
    """Return the findings for a folder, given the paths of the files that its tasks read."""
    unused = [path for path in listing.entries if path not in used and path != DESCRIPTION]
    # What looks like a document comes first, since the terminal shows only a few.
    unused.sort(key=_is_document, reverse=True)
    hidden = [path for path in listing.hidden if path not in used]
    cases = {"unused-files": unused, "hidden-files": hidden, "own-outputs": listing.outputs}
    return [
        Finding(kind, len(paths), FINDINGS[kind], paths[:MAX_NAMED])
        for kind, paths in cases.items()
        if paths
    ]


def explain(error: BadInput, found: Iterable[Finding]) -> BadInput:
    """Add to an error that a file which it misses is in the folder, and is not read."""
    cited = {names.stem(line.partition(" (")[0]) for line in error.evidence}
    unused = (path for one in found if one.kind == "unused-files" for path in one.examples)
    paths = [path for path in unused if _is_document(path) and names.stem(path) in cited]
    if not paths:
        return error
    advice = (
        "Only the folder documents/ is read, or the patterns in benchmark.toml. Move the files "
        'there, or set files = { documents = ["**.pdf"] } in benchmark.toml.'
    )
    outside = [f"{path} is in the folder, and outside the pool" for path in paths]
    return BadInput(error.problem, advice, [*error.evidence, *outside])


def _is_document(path: str) -> bool:
    return path.lower().endswith(pool.SUFFIXES)
