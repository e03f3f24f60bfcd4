"""The `scores` depth: compression and MaxSim give the very same sizes and rankings."""

from collections.abc import Iterator, Mapping
from itertools import chain

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.models import source
from vdrfreeze.models.source import TaskEmbeddings
from vdrfreeze.reproduce import findings
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import text
from vdrfreeze.results import result_vectors
from vdrfreeze.retrieval import indexing, kernels
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.retrieval.search import Search, scoring_stage, stages
from vdrfreeze.systems import import_checks
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workspace.store.refs import RefTable


def check(context: ReproduceContext) -> str:
    """Build every index from the signed vectors, and search it again."""
    if context.manifest.system.traits.reads_text:
        text.require_counts(context)
    ws = context.ws
    pages = RefTable.joined([_whole_vectors(context, one).pages for one in context.checks])
    specs = {s.index: index.parse(s.index)[0] for one in context.checks for s in one.scores}
    indexing.require_width(specs.values(), pages[0].width)
    built = indexing.build(ws, pages, list(dict.fromkeys(specs.values())))
    problems = [f"{name} is not spelt as an index is" for name in specs if str(specs[name]) != name]
    for one in context.checks:
        problems += [f"{one}: {line}" for line in _finding_mismatches(context, one)]
    for stage in stages(built, len(pages)):
        indexes = {name: built[spec] for name, spec in specs.items() if spec in stage}
        problems += _search_mismatches(context, indexes)
    require_none("the rankings do not follow from the vectors", problems)
    kernel = kernels.of(ws.machine).name
    return f"compression and MaxSim give the same sizes and rankings, on {kernel}"


def _search_mismatches(
    context: ReproduceContext, indexes: Mapping[str, indexing.Index]
) -> Iterator[str]:
    """Search these indexes, which go by their signed names, under one progress bar."""
    ws = context.ws
    searches = []
    for one in context.checks:
        vectors = context.vectors(one)
        for score in one.scores:
            if own := indexes.get(score.index):
                search = Search(ws, one.task, own, vectors.pages, vectors.queries)
                searches.append((one, score, search))
    with scoring_stage(ws, (search for *_, search in searches)) as advance:
        for one, score, search in searches:
            found = [
                *_size_mismatches(score, search, context.vectors(one)),
                *ranking_mismatches(context.result, score, search.rank(advance)),
            ]
            yield from (f"{one}, {score.index}: {line}" for line in found)


def _whole_vectors(context: ReproduceContext, one: TaskCheck) -> TaskEmbeddings:
    """Return a task's vectors, which all its indexes must share, and which must have one width."""
    vectors = context.vectors(one)
    named = {(score.digests.pool, score.digests.query_vectors) for score in one.scores}
    widths = {ref.width for ref in chain(vectors.pages, vectors.queries)}
    is_whole = len(vectors.pages) == len(one.task.pages) and len(vectors.queries) == len(
        one.task.queries
    )
    if not is_whole or len(named) > 1 or len(widths) > 1:
        raise CheckFailed(f"{one}: there is not one set of vectors for each page and query")
    return vectors


def _finding_mismatches(context: ReproduceContext, one: TaskCheck) -> Iterator[str]:
    """Check the findings on empty and collapsed vectors, from an original's first run."""
    if one.has_findings:
        vectors = context.vectors(one)
        kinds = source.FINDINGS | import_checks.VECTOR_FINDINGS
        signed = [finding for finding in one.signed.findings if finding.kind in kinds]
        reads_text_layer = any(finding.kind == "no-text-layer" for finding in signed)
        found = source.empty_findings(one.task, vectors, reads_text_layer)
        if context.manifest.system.is_imported:
            store = context.ws.store.vectors
            found += import_checks.vector_findings(store, one.task, vectors.pages, vectors.queries)
        known = context.lacking.known(one.signed.name, signed, found)
        yield from findings.mismatches(signed, known)


def _size_mismatches(score: Score, search: Search, vectors: TaskEmbeddings) -> Iterator[str]:
    yield from compare("vectors", score.vectors, sum(entry.tokens for entry in search.entries))
    yield from compare("bytes", score.bytes, sum(entry.size for entry in search.entries))
    if score.full_bytes is not None:
        yield from compare("full_bytes", score.full_bytes, sum(page.size for page in vectors.pages))
    digest = result_vectors.listing_digest(search.entries)
    yield from compare("the index's digest", score.digests.index_vectors, digest)


def ranking_mismatches(
    result: SignedResult, score: Score, rankings: Rankings, origin: str = "the vectors give"
) -> Iterator[str]:
    """Yield the ways in which a score's signed rankings are not these."""
    digests = (score.digests.rankings, score.digests.mrr_rankings)
    for digest, ours in zip(digests, rankings, strict=True):
        if digest is None or ours is None:
            continue  # the `metrics` depth checks that a protocol has the right files
        signed = result.lines(digest, Ranking)
        by_query = {ranking.query: ranking for ranking in signed}
        differing = [ranking.query for ranking in ours if by_query.get(ranking.query) != ranking]
        yield from (f"query {query}'s ranking is not what {origin}" for query in differing)
        if signed != ours and not differing:
            yield "there are other rankings too, or they are in another order"
