"""The `scores` depth: compression and MaxSim give the very same sizes and rankings."""

from collections.abc import Iterator

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows import indexing, stored_vectors
from vdrfreeze.workflows.audit import Audit, Trial
from vdrfreeze.workflows.recomputing import compare
from vdrfreeze.workflows.searching import Search


def check(audit: Audit) -> str:
    scratch = audit.scratch
    pages = [page for trial in audit.trials for page in _vectors_of(audit, trial)]
    specs = {s.index: index.parse(s.index)[0] for trial in audit.trials for s in trial.scores}
    indexing.require_width(specs.values(), pages[0].width)
    built = indexing.build(scratch, pages, list(dict.fromkeys(specs.values())))
    jobs = []
    for trial in audit.trials:
        vectors = audit.vectors(trial)
        for score in trial.scores:
            entries = [built[specs[score.index]].entries[page.digest] for page in vectors.pages]
            jobs.append((trial, score, Search(scratch, trial.view, entries, vectors.queries)))

    problems = [
        f"{text} is not spelt as an index is" for text, s in specs.items() if str(s) != text
    ]
    pending = {key: size for *_, search in jobs for key, size in search.pending().items()}
    with scratch.stage("Scoring", sum(pending.values()), "pair") as advance:
        for trial, score, search in jobs:
            found = _differences(audit, trial, score, search, search.rank(advance))
            problems += [f"{trial}, {score.index}: {line}" for line in found]
    if problems:
        raise CheckFailed("the rankings do not follow from the vectors", evidence=problems)
    return f"compression and MaxSim give the same sizes and rankings, on {scratch.kernel.name}"


def _vectors_of(audit: Audit, trial: Trial) -> list[VectorRef]:
    vectors, view = audit.vectors(trial), trial.view
    shared = {(score.digests.pool, score.digests.query_vectors) for score in trial.scores}
    widths = {item.width for item in (*vectors.pages, *vectors.queries)}
    counts = len(vectors.pages), len(vectors.queries), len(shared), len(widths)
    if counts != (len(view.pages), len(view.queries), 1, 1):
        raise CheckFailed(f"{trial}: there is not one set of vectors for each page and query")
    return vectors.pages


def _differences(
    audit: Audit, trial: Trial, score: Score, search: Search, ranked: list[list[Ranking]]
) -> Iterator[str]:
    entries = search.entries
    yield from compare("vectors", score.vectors, sum(entry.tokens for entry in entries))
    yield from compare("bytes", score.bytes, sum(entry.size for entry in entries))
    if score.full_bytes is not None:
        yield from compare(
            "full_bytes", score.full_bytes, sum(p.size for p in audit.vectors(trial).pages)
        )
    found = stored_vectors.digest_of([entry.digest for entry in entries])
    yield from compare("the index's digest", score.digests.index_vectors, found)
    named = filter(None, (score.digests.rankings, score.digests.mrr_rankings))
    for digest, rankings in zip(named, ranked, strict=False):
        signed = audit.signed.lines(digest, Ranking)
        by_query = {line.query: line for line in signed}
        differing = [line.query for line in rankings if by_query.get(line.query) != line]
        yield from (f"query {query}'s ranking is not what the vectors give" for query in differing)
        if signed != rankings and not differing:
            yield "there are other rankings too, or they are in another order"
