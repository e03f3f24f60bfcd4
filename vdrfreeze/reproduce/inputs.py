"""The `inputs` depth: pools, judgments, counts and pixels follow from the pinned files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vdrfreeze import version
from vdrfreeze.benchmarks import variants
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.errors import BadInput, CheckFailed, RendererDrift
from vdrfreeze.formats import task
from vdrfreeze.formats.manifest import TaskResult
from vdrfreeze.formats.ranking import Judgment, PoolPage
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.render import bundled_pages
from vdrfreeze.pipeline.render.page_job import RenderRequest
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.sources import folders
from vdrfreeze.verifier.mismatch import compare


def check(context: ReproduceContext) -> str:
    problems = [
        f"{t.name}: {line}" for t in context.manifest.tasks for line in _of_files(context, t)
    ]
    is_drawn = context.manifest.system.traits.renders
    for trial in context.checks:
        problems += [f"{trial}: {line}" for line in _of_trial(context, trial, is_drawn)]
    if problems:
        raise CheckFailed("the result does not follow from its files", evidence=problems)
    if is_drawn:
        _require_same_pixels(context)
    return "pools, judgments, counts and pixels follow from the pinned files"


def _of_files(context: ReproduceContext, claimed: TaskResult) -> Iterator[str]:
    """A folder's files must be those that its layout picks, so that none was left out."""
    spec = claimed.spec
    if not (spec.source.folder or spec.source.package) or spec.sources:
        return
    pinned = {
        role: [pin.path for pin in claimed.files.get(role, [])]
        for role in locate.ROLES[spec.layout]
    }
    paths = [path for of_role in pinned.values() for path in of_role]
    if any(path.endswith(".parquet") for path in paths):
        return  # a card, which is not pinned, may have chosen them
    for root in reload.copy_roots(spec.source, context.options.copies):
        if _holds_all(root, paths):
            paths = list(folders.listing(spec.source, root).entries)
            break
    for role, expected in pinned.items():
        try:
            found = locate.files_for(role, spec, sorted(set(paths)), str)
        except BadInput:
            found = []
        for path in sorted(set(found) ^ set(expected)):
            yield f"{path} is {'left out' if path in found else 'not one'} of the {role}"


def _holds_all(root: Path, paths: Sequence[str]) -> bool:
    return all(folders.file_in(root, path).is_file() for path in paths)


def _of_trial(context: ReproduceContext, trial: TaskCheck, is_drawn: bool) -> Iterator[str]:
    claimed, view, scores = trial
    read = view.base
    has_pdfs = any(page.location and page.location.kind == "pdf" for page in read.pages)
    yield from compare("name", claimed.name, read.name)
    yield from compare("variant", claimed.variant, read.variant)
    yield from compare("change", claimed.change, read.change)
    roles = {*locate.ROLES[read.spec.layout], variants.FILE_ROLES.get(read.variant or "")}
    yield from (f"nothing reads the {role} files" for role in claimed.files.keys() - roles)
    yield from compare("local counts", claimed.counts.local, read.counts)
    yield from compare(
        "render", claimed.render, read.spec.render if is_drawn and has_pdfs else None
    )
    for score in scores:
        yield from compare("counts", score.counts, task.count(view.pages, view.queries))
        yield from compare("image rules", score.images, view.protocol.images if is_drawn else None)
    for digest in dict.fromkeys(score.digests.pool for score in scores):
        pool = context.result.lines(digest, PoolPage)
        yield from _of_ids("page", [page.id for page in pool], [page.id for page in view.pages])
        if not is_drawn and any(page.pixels for page in pool):
            yield "the pool has pixel hashes, though nothing was drawn"
    for digest in dict.fromkeys(score.digests.judgments for score in scores):
        signed = context.result.lines(digest, Judgment)
        yield from _of_ids("query", [line.query for line in signed], [q.id for q in view.queries])
        found = {line.query: line for line in view.judgments()}
        for line in signed:
            if found.get(line.query, line) != line:
                yield f"query {line.query}'s judgments or facets are not those in the files"


def _of_ids(noun: str, signed: list[str], found: list[str]) -> Iterator[str]:
    yield from (f"{noun} {name} was left out" for name in sorted(set(found) - set(signed)))
    yield from (f"{noun} {name} is not in the files" for name in sorted(set(signed) - set(found)))
    if signed != found and set(signed) == set(found):
        yield f"the {noun} ids are in another order, or repeat"


def _require_same_pixels(context: ReproduceContext) -> None:
    """The files match their pins by now, so other pixels mean another renderer or a false claim."""
    differing = {}
    for trial, pictures in zip(context.checks, context.rendered_pages, strict=True):
        for digest in {score.digests.pool for score in trial.scores}:
            for page, picture in zip(context.result.lines(digest, PoolPage), pictures, strict=True):
                if page.pixels != context.renderer.rendered[picture].pixels:
                    differing[f"{trial.signed.name}: page {page.id}"] = picture, page.pixels
    if not differing:
        return
    lines = [f"{name} has other pixels{_extent(context, *how)}" for name, how in differing.items()]
    ours, theirs = version.installed(*version.RENDERERS), context.manifest.run.versions
    if drift := [
        f"{n} {theirs.get(n)} there, {v} here" for n, v in ours.items() if theirs.get(n) != v
    ]:
        problem = f"renderer drift, not changed data: {'; '.join(drift)}"
        raise RendererDrift(problem, "Verify with the signer's release of vdrfreeze.", lines)
    raise CheckFailed("the same renderer and files give other pixels", evidence=lines)


def _extent(context: ReproduceContext, picture: RenderRequest, signed: str | None) -> str:
    """Measure the difference, if a bundle brought the signer's page."""
    theirs = bundled_pages.load(context.store, signed) if signed else None
    if theirs is None:
        return ""
    ours = next(context.renderer.image_loaders([picture]))()
    if ours.size != theirs.size:
        return f": {theirs.size} there, {ours.size} here"
    return f": {(np.asarray(ours) != np.asarray(theirs)).any(axis=2).mean():.4%} of them differ"
