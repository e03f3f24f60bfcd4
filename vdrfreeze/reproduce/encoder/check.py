"""Runs the `encoder` depth: samples each task, encodes the samples, and scores them again."""

import secrets

from vdrfreeze.errors import CheckFailed, RendererDrift, Unavailable
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.verdict import EncoderSample, TaskSample
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.encode import Model
from vdrfreeze.pipeline.embed.from_text import source_for
from vdrfreeze.pipeline.embed.python_object import ObjectModel
from vdrfreeze.pipeline.models import library_model, snapshot
from vdrfreeze.pipeline.models.library_model import LibraryModel
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder import bound, closeness, effect
from vdrfreeze.reproduce.encoder.closeness import Tolerances
from vdrfreeze.reproduce.encoder.sampled_task import SampledTask


def check(context: ReproduceContext) -> str:
    """Encode each task's sample again. Raises CheckFailed if the signed vectors are not honest."""
    model, tolerances = _model(context)
    if (kind := model.record().kind) != context.manifest.system.kind:
        raise CheckFailed(
            f"it is signed as {context.manifest.system.kind}, and its encoder is {kind}"
        )
    options = context.options
    seed = secrets.randbelow(2**32) if options.seed is None else options.seed
    renders = context.manifest.system.traits.renders
    rendered = context.rendered_pages if renders else [[] for _ in context.checks]
    tasks = [
        SampledTask(context, one, requests, seed)
        for one, requests in zip(context.checks, rendered, strict=True)
    ]
    source = source_for(context.scratch, context.executor, model, None)
    queries = source.encode_queries({t: n for task in tasks for t, n in task.query_names().items()})
    for task in tasks:
        task.encode_pages(source)
        task.set_fresh_queries(queries)

    problem = f"the vectors are not this encoder's (seed {seed})"
    faults = list(dict.fromkeys(line for task in tasks for line in task.faults(tolerances)))
    samples: list[TaskSample] = []
    if not faults:
        problem = f"the signed vectors favour the judgments more than noise can (seed {seed})"
        with context.executor.stage("Rescoring", len(tasks), "task") as advance:
            for task in tasks:
                samples += task.rescore()
                faults += task.aimed_effects(tolerances, effect.FALSE_ALARM / len(tasks))
                advance(1)
    if faults and any(task.has_other_pixels() for task in tasks):
        advice = "Verify with the signer's release of vdrfreeze."
        raise RendererDrift("the pages render differently here, and so do their vectors", advice)
    if faults:
        raise CheckFailed(problem, evidence=faults)

    pairs = {(signed.digest, fresh.digest) for task in tasks for signed, fresh in task.references()}
    exact = sum(signed == fresh for signed, fresh in pairs)
    found = EncoderSample(options.sample, seed, bound.CONFIDENCE, len(pairs), exact, samples)
    context.sample = found
    return _describe(found)


def _model(context: ReproduceContext) -> tuple[Model, Tolerances]:
    """Return the encoder that the result names: rebuilt from its files, or the caller's object."""
    record = context.manifest.system
    if record.traits.is_imported:
        raise Unavailable("the result was imported, so it names no encoder")
    if record.traits.is_library:
        library = rebuilt_library(context, record)
        return library, closeness.by_dtype(library.settings.dtype)
    if not record.traits.is_package:
        if "roles" in record.settings:
            raise CheckFailed(f"it is signed as {record.kind}, and has a package's settings")
        if context.options.encoder is None:
            raise Unavailable("the encoder is a Python object", "Pass it to vdrfreeze.verify.")
        model = ObjectModel(context.options.encoder)
        if model.record().settings["declared"] != record.settings.get("declared"):
            raise CheckFailed("the object's settings are not those that were signed")
        return model, closeness.tolerances(None)
    reload.obtain(context.scratch, find_package.sourced_files(record), context.options.copies)
    package = find_package.recorded(context.scratch, record)
    return package, closeness.tolerances(package.spec)


def rebuilt_library(context: ReproduceContext, record: SystemRecord) -> LibraryModel:
    """Return a model that its own library runs, from the store's files and the user's copies."""
    try:
        reload.obtain(context.scratch, snapshot.sourced_files(record), context.options.copies)
    except Unavailable as error:
        if name := snapshot.hub_name(record):
            advice = f"{error.advice} `vdrfreeze encoder check {name}` fetches this one."
            raise Unavailable(error.problem, advice, error.evidence) from error
        raise
    return library_model.recorded(context.scratch, context.executor, record)


def _describe(found: EncoderSample) -> str:
    """Say what was sampled, and give the largest bound of any score."""
    worst = max(found.tasks, key=lambda task: task.max_inflation)
    exact = f"{found.exact:,} of {found.encoded:,} pages and queries to the bit"
    if all(
        task.queries[0] == task.queries[1] and task.pages[0] == task.pages[1]
        for task in found.tasks
    ):
        gap = max(found.tasks, key=lambda task: abs(task.signed - task.fresh))
        where = f" ({gap})" if len(found.tasks) > 1 and gap.signed != gap.fresh else ""
        compared = f"nDCG@10 is {gap.signed:.4f} as signed and {gap.fresh:.4f} anew{where}"
        return f"everything was encoded again, {exact}; {compared}"
    escaped = f"nDCG@10 could be inflated by at most {worst.max_inflation:.4f} in any one task"
    return f"{escaped}, at {found.confidence:.0%} confidence; {exact}; seed {found.seed}"
