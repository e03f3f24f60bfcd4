"""The main job: fetch, render, encode, compress, rank, measure and sign."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import index
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import PoolPage, Ranking
from vdrfreeze.workflows import indexing, packages, signing, stored_vectors, trials
from vdrfreeze.workflows.encoding import EncoderSupplier
from vdrfreeze.workflows.externals import ExternalModel
from vdrfreeze.workflows.results import Published, ResultBuilder
from vdrfreeze.workflows.searching import Search
from vdrfreeze.workflows.supply import Supplied, Supplier
from vdrfreeze.workflows.workspace import Workspace

FINDINGS = {
    "pages-without-vectors": "pages with no vectors, which rank last",
    "queries-without-vectors": "queries with no vectors, for which all pages tie",
}


def supplier_of(
    workspace: Workspace, encoder: object, settings: Sequence[str] = (), locked: bool = False
) -> Supplier:
    """`encoder` is a name, a folder, None for the default, or the caller's own object."""
    if encoder is None or isinstance(encoder, str | PathLike):
        name = None if encoder is None else fspath(encoder)
        return EncoderSupplier(workspace, packages.named(workspace, name, settings, locked))
    return EncoderSupplier(workspace, ExternalModel(workspace, encoder))


def evaluate(
    workspace: Workspace,
    scope: trials.Scope,
    supplier: Supplier,
    indexes: Sequence[str] = (),
    key: Path | None = None,
    out: Path | None = None,
) -> Published:
    # Whatever can fail on its arguments alone does so before the long work starts.
    specs = list(
        dict.fromkeys(spec for text in indexes or index.DEFAULTS for spec in index.parse(text))
    )
    indexing.require_width(specs, supplier.width)
    if scope.degrade and not supplier.sees_pixels:
        problem = "--degrade changes pixels, and these vectors are not made from pixels here"
        raise BadInput(problem, "Use an encoder that reads them, such as ocr-minilm.")
    kernel = workspace.kernel.name
    builder = ResultBuilder(workspace, signing.signer(key, workspace.reporter), out)

    prepared = trials.prepare(workspace, scope, also=supplier.needs())
    supplied = supplier.supply(prepared.views)
    indexing.require_width(specs, supplier.width)
    pages = [page for of_view in supplied for page in of_view.pages]
    workspace.shelf.register(
        [*pages, *(query for of_view in supplied for query in of_view.queries)]
    )
    built = indexing.build(workspace, pages, specs)
    jobs = [
        (
            spec,
            Search(
                workspace,
                view,
                [built[spec].entries[p.digest] for p in vectors.pages],
                vectors.queries,
            ),
            vectors,
        )
        for spec in specs
        for view, vectors in zip(prepared.views, supplied, strict=True)
    ]
    pending = {key: size for _, search, _ in jobs for key, size in search.pending().items()}
    scores: dict[str, list[Score]] = {view.task.name: [] for view in prepared.views}
    findings: dict[str, list[Finding]] = {}
    with workspace.stage("Scoring", sum(pending.values()), "pair") as advance:
        for spec, search, vectors in jobs:
            score = _score(builder, spec, search, vectors, search.rank(advance))
            notes = indexing.notes(spec, vectors.pages, supplier.trained_widths)
            name = search.view.task.name
            scores[name].append(replace(score, notes=notes))
            findings.setdefault(name, _findings(search, vectors))
            if str(spec) not in (costs := workspace.costs.setdefault(name, {})):
                costs[str(spec)] = replace(search.measure(), build_seconds=built[spec].seconds)

    for view, *_ in prepared.by_task:
        name = view.task.name
        builder.add(view.task, scores[name], findings[name], drawn=supplied[0].pixels is not None)
    return builder.publish(supplier.record(), prepared.groups, supplier.provider, kernel)


def _score(
    builder: ResultBuilder,
    spec: IndexSpec,
    search: Search,
    vectors: Supplied,
    ranked: Sequence[list[Ranking]],
) -> Score:
    view = search.view
    pixels: Sequence[str | None] = vectors.pixels or [None] * len(view.pages)
    rows = zip(view.pages, pixels, vectors.pages, strict=True)
    pool = (PoolPage(page.id, digest, stored.digest) for page, digest, stored in rows)
    score = builder.score(view, str(spec), pool, ranked)
    size = sum(entry.size for entry in search.entries)
    return replace(
        score,
        digests=replace(
            score.digests,
            query_vectors=builder.subjects.add(
                "query-vectors",
                stored_vectors.listing([query.digest for query in search.queries]),
                "txt",
            ),
            index_vectors=stored_vectors.digest_of([entry.digest for entry in search.entries]),
        ),
        images=view.protocol.images if vectors.pixels else None,
        vectors=sum(entry.tokens for entry in search.entries),
        full_bytes=sum(page.size for page in vectors.pages),
        bytes=size,
        bytes_per_page=size / len(view.pages),
    )


def _findings(search: Search, vectors: Supplied) -> list[Finding]:
    findings = Findings(FINDINGS)
    if not any(finding.kind == "no-text-layer" for finding in vectors.findings):
        pages = zip(search.view.pages, vectors.pages, strict=True)
        findings.add("pages-without-vectors", *(p.id for p, item in pages if not item.tokens))
    queries = zip(search.view.queries, vectors.queries, strict=True)
    findings.add("queries-without-vectors", *(f"query {q.id}" for q, v in queries if not v.tokens))
    return vectors.findings + findings.summarise()
