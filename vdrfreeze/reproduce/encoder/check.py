"""Runs the `encoder` depth: samples each task, encodes the samples, and scores them again."""

from functools import partial

from vdrfreeze.errors import CheckFailed, RendererDrift, Unavailable
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.verdict import TaskSample
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.encode import Model
from vdrfreeze.pipeline.embed.from_text import TextSource, source_for
from vdrfreeze.pipeline.embed.python_object import ObjectModel
from vdrfreeze.pipeline.models import library_model
from vdrfreeze.pipeline.models.library_model import LibraryModel
from vdrfreeze.pipeline.snapshots import snapshot
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder import bound, closeness, cut, effect
from vdrfreeze.reproduce.encoder.closeness import Tolerances
from vdrfreeze.reproduce.encoder.sampled_task import SampledTask


def check(context: ReproduceContext) -> str:
    """Encode each task's sample again. Raises CheckFailed if the signed vectors are not honest."""
    model, tolerances = _model(context)
    if (kind := model.record().kind) != context.manifest.system.kind:
        raise CheckFailed(
            f"it is signed as {context.manifest.system.kind}, and its encoder is {kind}"
        )
    seed = context.seed
    renders = context.manifest.system.traits.renders
    rendered = context.rendered_pages if renders else [[] for _ in context.checks]
    tasks = [
        SampledTask(context, one, requests)
        for one, requests in zip(context.checks, rendered, strict=True)
    ]
    source = source_for(context.scratch, context.executor, model, None)
    for one, task in zip(context.checks, tasks, strict=True):
        own = source.for_task(one.task.base)
        task.set_fresh_queries(own.encode_queries(task.query_names()))
        task.encode_pages(own)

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
    if isinstance(source, TextSource):
        for one in context.checks:
            count = partial(source.for_task(one.task.base).cut_findings, one.task)
            cut.require_as_signed(context, one, count)

    pairs = {(signed.digest, fresh.digest) for task in tasks for signed, fresh in task.references()}
    exact = sum(signed == fresh for signed, fresh in pairs)
    return bound.conclude(context, samples, len(pairs), exact)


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
