"""Says which of MTEB's tasks, and which published model, stand for those of a result."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from vdrfreeze.catalog import identity, mteb
from vdrfreeze.catalog.mteb import MtebTask
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.models import finding
from vdrfreeze.report.published import query_count
from vdrfreeze.report.published.mteb_files import (
    PublishedModel,
    PublishedPart,
    PublishedTask,
    task_key,
)

PROTOCOL = "mteb"
# The built-in systems, with the names under which MTEB has the same model or method.
BUILT_IN = {
    "bm25": ("mteb/baseline-bm25s", "bm25s"),
    "dense-minilm": ("sentence-transformers/all-MiniLM-L6-v2",),
    "colpali": ("vidore/colpali-v1.3",),
}


class Counterpart(NamedTuple):
    """A part of one of MTEB's tasks that goes by the name of a task of ours."""

    name: str
    part: PublishedPart
    revisions: frozenset[str]  # of MTEB's data, at which it is known to be that task's


def of_task(task: TaskResult) -> list[Counterpart]:
    """Return a task's counterparts: by the catalog, or else by its repository's or its own name."""
    spec = task.spec
    own = frozenset([spec.source.revision] if spec.source.hub and spec.source.revision else [])
    if task.variant:
        return []
    if known := known_tasks(task):
        entry = identity.entry_for(task)
        # MTEB's copy has the counts of the catalog's revision. Of any other, nothing is known.
        is_copied = entry is not None and entry.source.revision in own
        return [_counterpart(one, own | {one.revision} if is_copied else own) for one in known]
    if identity.entry_for(task):  # MTEB may use other data, which is the task FAMILY@mteb
        copy = re.sub(r"(?=/|$)", "@mteb", spec.name, count=1)
        return [_counterpart(one, frozenset()) for one in mteb.counterparts().get(copy, [])]
    if spec.name.startswith("hub:") and spec.source.hub:
        name = spec.source.hub.partition("/")[2]
        return [Counterpart(name, PublishedPart(spec.split, _hub_subset(task)), own)]
    return [Counterpart(spec.name, PublishedPart(spec.split, "default"), frozenset())]


def known_tasks(task: TaskResult) -> list[MtebTask]:
    """Return the catalog's rows for MTEB's tasks that read this task's data."""
    if identity.entry_for(task):
        return mteb.counterparts().get(task.name, [])
    if not task.name.startswith("hub:") or task.variant:
        return []
    source = task.spec.source
    wanted = (source.hub, source.revision, task.spec.split, _hub_subset(task))
    rows = (row for rows in mteb.counterparts().values() for row in rows)
    return [row for row in rows if (row.dataset, row.revision, row.split, row.subset) == wanted]


def matching(ours: Iterable[Counterpart], published: PublishedTask) -> Counterpart | None:
    """Return the counterpart for which a file has a score, in any version of its task."""
    key = task_key(published.name)
    return next((c for c in ours if task_key(c.name) == key and c.part in published.scores), None)


def is_same_test(score: Score, ours: Counterpart, published: PublishedTask) -> bool:
    """Say whether a published score has the data, the queries and the protocol of ours."""
    return (
        score.protocol == PROTOCOL
        and published.revision in ours.revisions
        and query_count.fits(published.scores[ours.part], score.counts.queries)
    )


def hub_model(system: SystemRecord) -> Source | None:
    """Return the Hub repository of a model that its own library ran, as the result states it."""
    kind = finding.class_of(system)
    return kind.hub_source(system) if kind else None


def is_same_model(manifest: Manifest, model: PublishedModel) -> bool:
    """Say whether a result's system has a published model's Hub id, or is named after it."""
    system = manifest.system
    source = hub_model(system)
    names = [manifest.run.name, source.hub if source else system.name]
    names += BUILT_IN.get(system.name, ())
    theirs = model.name.casefold()
    spellings = (theirs, theirs.rpartition("/")[2], theirs.replace("/", "__"))
    return any(name.casefold() in spellings for name in names if name)


def _counterpart(task: MtebTask, revisions: frozenset[str]) -> Counterpart:
    return Counterpart(task.name, PublishedPart(task.split, task.subset), revisions)


def _hub_subset(task: TaskResult) -> str:
    """Return the subset in a name of the form hub:ORG/NAME[/SUBSET]."""
    return "/".join(task.spec.name.split("/")[2:]) or "default"
