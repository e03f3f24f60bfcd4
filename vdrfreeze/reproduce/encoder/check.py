"""Runs the `encoder` depth: samples each task, encodes the samples, and scores them again."""

from functools import partial

from vdrfreeze.errors import CheckFailed, RendererDrift
from vdrfreeze.formats.verdict import TaskSample
from vdrfreeze.models import finding
from vdrfreeze.models.base import Model
from vdrfreeze.models.encoding import EncoderSource
from vdrfreeze.models.python_object import ObjectModel
from vdrfreeze.reproduce import drift
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.reproduce.encoder import bound, closeness, effect, text
from vdrfreeze.reproduce.encoder.sampled_task import SampledTask


def check(context: ReproduceContext) -> str:
    """Encode each task's sample again. Raises CheckFailed if the signed vectors are not honest."""
    model = model_of(context)
    tolerances = closeness.of_model(model)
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
    source = EncoderSource(context.ws, model, None)
    for one, task in zip(context.checks, tasks, strict=True):
        own = source.for_task(one.task.base)
        task.set_fresh_queries(own.encode_queries(task.query_names()))
        task.encode_pages(own)

    problem = f"the vectors are not this encoder's (seed {seed})"
    faults = list(dict.fromkeys(line for task in tasks for line in task.faults(tolerances)))
    samples: list[TaskSample] = []
    if not faults:
        problem = f"the signed vectors favour the judgments more than noise can (seed {seed})"
        with context.ws.stage("Rescoring", len(tasks), "task") as advance:
            for task in tasks:
                samples += task.rescore()
                faults += task.aimed_effects(tolerances, effect.FALSE_ALARM / len(tasks))
                advance(1)
    if faults and any(task.has_other_pixels() for task in tasks):
        raise RendererDrift(
            "the pages render differently here, and so do their vectors", drift.ADVICE
        )
    if faults:
        raise CheckFailed(problem, evidence=faults)
    for one in context.checks:
        count = partial(source.for_task(one.task.base).cut_findings, one.task)
        text.require_cut_as_signed(context, one, count)

    pairs = {(signed.digest, fresh.digest) for task in tasks for signed, fresh in task.references()}
    exact = sum(signed == fresh for signed, fresh in pairs)
    return bound.conclude(context, samples, len(pairs), exact)


def model_of(context: ReproduceContext) -> Model:
    """Return the model that the result names: rebuilt from its record, or the caller's object."""
    system = context.manifest.system
    record = system.model
    reranks = record is not system
    given = context.options.reranker if reranks else context.options.encoder
    if record.traits.model == "object" and "roles" in record.settings:
        raise CheckFailed(f"it is signed as {record.kind}, and has a package's settings")
    if record.traits.model != "object" or given is None:
        return finding.recorded(context.ws, system, context.options.copies)
    model = ObjectModel(context.ws.store, given, reranks)
    if model.record().settings["declared"] != record.settings.get("declared"):
        raise CheckFailed("the object's settings are not those that were signed")
    return model
