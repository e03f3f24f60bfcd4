"""The `inputs` depth: pools, judgments, counts, findings and pixels follow from the files."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from vdrfreeze import version
from vdrfreeze.benchmarks import variants
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.content import bundled_pages, renderer
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.text import parsed, stored
from vdrfreeze.errors import CheckFailed, RendererDrift
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import Judgment, PoolPage, Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import count
from vdrfreeze.models import cut_pages, source
from vdrfreeze.reproduce import copies, drift, findings
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.systems import import_checks, imported_vectors, run_file
from vdrfreeze.verifier import text_modes
from vdrfreeze.verifier.mismatch import compare, require_none

NOT_AS_SIGNED = "the result does not follow from its files"


def check(context: ReproduceContext) -> str:
    """Read every task again, and render its pages if the system did.

    Raises RendererDrift if all else holds, and another version of the renderer gives other pixels.
    """
    manifest = context.manifest
    problems = [f"{one}: {line}" for one in context.checks for line in _settings(context, one)]
    originals = [task for task in manifest.tasks if not task.variant and task in context.tasks]
    compared = 0
    for task in originals:
        comparison = copies.compare_task(manifest, task, context.options.copies)
        problems += [f"{task.name}: {line}" for line in comparison.mismatches]
        context.lacking.note_corrections(task.name, comparison.concerned)
        for finding in comparison.unnamed:
            context.lacking.note("your copy has files that the result does not name", finding)
        compared += comparison.is_complete
    misread = [f"{one}: {line}" for one in context.checks for line in _reading(context, one)]
    require_none(NOT_AS_SIGNED, problems + misread, context.lacking.advice if misread else "")
    for one in context.checks:
        context.lacking.note_corrections(one.signed.spec.name, one.task.base.concerned)

    traits = manifest.system.traits
    if traits.renders:
        _require_same_pixels(context)
        require_none(NOT_AS_SIGNED, _render_finding_mismatches(context))
        detail = "pools, judgments, counts, findings and pixels follow from the pinned files"
    elif traits.reads_text and not traits.is_derived:
        detail = "pools, judgments, counts and findings follow from the pinned files"
    elif traits.is_derived:
        detail = "its pools, judgments and counts, and its parents', follow from the pinned files"
    else:
        imported = "the imported vectors' files" if traits.has_vectors else "the run file"
        detail = f"pools, judgments and counts follow from the pinned files, without {imported}"
    if context.options.copies:
        detail += f"; --from describes {compared} of {len(originals)} tasks"
    context.matches_copies = compared == len(originals)
    return detail


def renderer_drift(context: ReproduceContext) -> str:
    """Name each rendering library whose version here is not the signer's."""
    return drift.between(context.manifest, version.installed(*version.RENDERERS))


def _settings(context: ReproduceContext, one: TaskCheck) -> Iterator[str]:
    """Yield the mismatches in what does not depend on how the files are read."""
    signed, task, scores = one
    base = task.base
    traits = context.manifest.system.traits
    yield from compare("variant", signed.variant, base.variant)
    yield from compare("change", signed.change, base.change)
    roles = {*locate.ROLES[base.spec.layout], variants.FILE_ROLES.get(base.variant or "")}
    yield from (f"nothing reads the {role} files" for role in signed.files.keys() - roles)
    render = base.spec.render if (traits.renders or traits.reads_text) and base.has_pdfs else None
    yield from compare("render", signed.render, render)
    for score in scores:
        yield from compare(
            "image rules", score.images, task.protocol.images if traits.renders else None
        )
        yield from compare("whether it read text", bool(score.text), traits.reads_text)
        if "rescore=" in score.index and score.full_bytes is None:
            yield f"{score.index} reads the full vectors too, and gives no full_bytes"
    if base.degradation and not _reads_pixels(context.manifest.system, scores):
        yield "it is a simulated scene, and the system did not read the changed pixels"


def _reads_pixels(system: SystemRecord, scores: list[Score]) -> bool:
    """Say whether all that a system read of the pages came from their pixels.

    A fusion reads nothing itself, and each of its parents is checked in turn.
    """
    if system.kind == "fusion":
        return True
    reads_pages = system.traits.renders or system.traits.reads_text
    return reads_pages and text_modes.of(system, scores) <= {"ocr"}


def _reading(context: ReproduceContext, one: TaskCheck) -> Iterator[str]:
    """Yield the mismatches in a task's counts, findings, pool and judgments."""
    signed, task, scores = one
    base = task.base
    traits = context.manifest.system.traits
    yield from compare(
        "shared facets", signed.shared_facets or base.shared_facets, base.shared_facets
    )
    yield from compare("model judges", signed.model_judges or [], base.model_judges)
    yield from compare("local counts", signed.counts.local, base.counts)
    for score in scores:
        yield from compare("counts", score.counts, count(task.pages, task.queries))

    from_the_run = _checked_elsewhere(context.manifest.system, scores[0])
    had_a_run = not base.variant
    found = list(base.findings)
    if traits.is_imported and had_a_run and not traits.is_derived:
        from_the_run.update(import_checks.VECTOR_FINDINGS if traits.has_vectors else ())
        if scores[0] is signed.results[0]:  # a task's findings are those of its first run
            rankings = context.result.lines(scores[0].digests.rankings, Ranking)
            found += import_checks.ranking_findings(task, rankings)
        else:
            from_the_run.update(import_checks.RANKING_FINDINGS)
    known = context.lacking.known(signed.name, signed.findings, found)
    yield from findings.mismatches(signed.findings, known, from_the_run if had_a_run else ())

    for digest in dict.fromkeys(score.digests.pool for score in scores):
        pool = partial(context.result.each_line, digest, PoolPage)
        yield from _id_mismatches("page", [page.id for page in pool()], [p.id for p in task.pages])
        if not traits.renders and any(page.pixels for page in pool()):
            yield "the pool has pixel hashes, though nothing was rendered"
    for digest in dict.fromkeys(score.digests.judgments for score in scores):
        yield from _judgment_mismatches(context.result.lines(digest, Judgment), task.judgments())


def _checked_elsewhere(system: SystemRecord, score: Score) -> set[str]:
    """Return the kinds of finding that a system's own work makes.

    Rendering and the deeper levels check these. Nothing can check those that need an imported file.
    """
    traits = system.traits
    kinds = set(source.FINDINGS) if traits.has_vectors else set(run_file.FINDINGS)
    kinds.update(renderer.FINDINGS if traits.renders else imported_vectors.FINDINGS)
    if traits.reads_text:
        kinds -= {*run_file.FINDINGS, *imported_vectors.FINDINGS} - set(source.FINDINGS)
        kinds.update(stored.FINDINGS)
    if traits.is_derived:  # it has only those on the pages that it read itself
        kinds &= {*renderer.FINDINGS, *stored.FINDINGS}
    if score.text and score.text.files:
        kinds.update(parsed.FINDINGS)
    if traits.reads_text and system.files:
        kinds.add(cut_pages.KIND)
    return kinds


def _judgment_mismatches(signed: list[Judgment], found: list[Judgment]) -> Iterator[str]:
    yield from _id_mismatches("query", [j.query for j in signed], [j.query for j in found])
    by_query = {judgment.query: judgment for judgment in found}
    for judgment in signed:
        if by_query.get(judgment.query, judgment) != judgment:
            yield f"query {judgment.query}'s judgments or facets are not those in the files"


def _id_mismatches(noun: str, signed: list[str], found: list[str]) -> Iterator[str]:
    if signed == found:
        return
    yield from (f"{noun} {name} was left out" for name in sorted(set(found) - set(signed)))
    yield from (f"{noun} {name} is not in the files" for name in sorted(set(signed) - set(found)))
    if set(signed) == set(found):
        yield f"the {noun} ids are in another order, or repeat"


def _render_finding_mismatches(context: ReproduceContext) -> Iterator[str]:
    ignored = ["render-warnings"] if renderer_drift(context) else []
    originals = {one.signed.name: one for one in context.checks if not one.signed.variant}
    for name, one in originals.items():
        signed = [finding for finding in one.signed.findings if finding.kind in renderer.FINDINGS]
        found = context.lacking.known(name, signed, context.renderer.findings(one.task.base))
        yield from (f"{name}: {line}" for line in findings.mismatches(signed, found, ignored))


def _require_same_pixels(context: ReproduceContext) -> None:
    """Compare pixel hashes. With the files as pinned, a difference is drift or a false claim."""
    differing = {}
    for one, requests in zip(context.checks, context.rendered_pages, strict=True):
        traits = (trait for r in requests for trait in context.renderer.rendered[r].traits)
        context.lacking.note_corrections(one.signed.spec.name, traits)
        for digest in {score.digests.pool for score in one.scores}:
            for page, request in zip(context.result.lines(digest, PoolPage), requests, strict=True):
                if page.pixels != context.renderer.rendered[request].pixels:
                    extent = _extent_of_difference(context, request, page.pixels)
                    differing[f"{one.signed.name}: page {page.id} has other pixels"] = extent
    lines = [f"{page}{extent}" for page, extent in differing.items()]
    if lines and (libraries := renderer_drift(context)):
        problem = f"renderer drift, not changed data: {libraries}"
        raise RendererDrift(problem, drift.ADVICE, lines)
    if lines:
        raise CheckFailed("the same renderer and files give other pixels", evidence=lines)


def _extent_of_difference(
    context: ReproduceContext, page: RenderRequest, signed: str | None
) -> str:
    """Say how far our page is from the signer's, if a bundle brought theirs."""
    theirs = bundled_pages.load(context.store, signed) if signed else None
    if theirs is None:
        return ""
    (load,) = context.renderer.image_loaders([page])
    ours = load()
    if ours.size != theirs.size:
        return f": {theirs.size} there, {ours.size} here"
    return f": {(np.asarray(ours) != np.asarray(theirs)).any(axis=2).mean():.4%} of them differ"
