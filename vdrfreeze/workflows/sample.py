"""`sample`: exports a seeded, stratified sample of queries with their pages, for people to review.

The sample holds only relevant pages, so it can never stand in for a task's pool.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from vdrfreeze import canonical, files
from vdrfreeze.benchmarks import lock, resolve, sensitive
from vdrfreeze.benchmarks.lock import LockOptions
from vdrfreeze.benchmarks.resolve import ResolvedTask
from vdrfreeze.content.page_job import RenderRequest, in_reading_order
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.task import Page, Query, Task
from vdrfreeze.outputs.folder import OutputFolder, require_new
from vdrfreeze.progress import counted
from vdrfreeze.report.exports import File
from vdrfreeze.workflows.export.top_pages import as_png
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.workspace import Workspace

SHEET = "samples.jsonl"
MAX_IMAGES = 10  # for one query; its record still lists every relevant page
GITIGNORE = b"# Test data, exported for review only.\n*\n"

Member = TypeVar("Member")


class SampleOptions(NamedTuple):
    """What to sample, and where to put it. The fields mirror the flags."""

    benches: Sequence[Bench]
    size: int = 100
    seed: int = 0
    out: Path | None = None
    sensitive: bool = False
    force: bool = False


class Sampled(Record, frozen=True):
    """What was written."""

    path: str
    samples: int
    images: int
    seed: int
    left_out: list[str]  # the names of sensitive tasks


def sample(ws: Workspace, options: SampleOptions) -> Sampled:
    """Write samples.jsonl and images/, taking one query from each task in turn.

    An earlier sample in the folder is replaced. Raises BadInput if the folder holds anything else,
    since its .gitignore would hide that from git.
    """
    resolved, left_out = _select(options, ws.fetcher)
    folder = options.out or Path("review") / files.safe_name(resolved[0].benchmark.name)
    output = OutputFolder(folder, "sample", options.force, is_exclusive=True)
    if not options.force and not (folder / SHEET).exists():
        require_new(folder, "Give --out a new or empty folder, or add --force to write in it.")
    output.require_free([".gitignore", SHEET])
    tasks = lock.fetch_tasks(ws.fetcher, resolved, LockOptions(), review=True).tasks
    if not options.sensitive:  # one may have been marked so elsewhere
        left_out += [task.name for task in sensitive.among(ws.store, tasks)]
        tasks = sensitive.without(ws.store, tasks)

    seed = options.seed
    shuffled = sorted(tasks, key=lambda task: canonical.digest([seed, task.name]))
    chosen = islice(_round_robin(_stratified(task, seed) for task in shuffled), options.size)
    pages = {task.name: {page.id: page for page in task.pages} for task in tasks}
    images: dict[RenderRequest, str] = {}
    records = [_record(task, query, pages[task.name], images) for task, query in chosen]
    output.write(_files(ws, records, images))
    return Sampled(str(folder), len(records), len(images), seed, left_out)


def _select(options: SampleOptions, fetcher: Fetcher) -> tuple[list[ResolvedTask], list[str]]:
    """Return the tasks to sample, and the names of those that are left out as sensitive.

    Translations are sampled only if there is nothing else.
    """
    named, _ = resolve.select(options.benches, (), fetcher)
    resolve.require_retrieval(named)
    allowed = [task for task in named if options.sensitive or not task.spec.sensitive]
    left_out = [task.spec.name for task in named if task.spec.sensitive and not options.sensitive]
    if not allowed:
        raise BadInput(f"{left_out[0]} is sensitive", sensitive.ADVICE)
    if left_out:
        how_many = counted(len(left_out), "sensitive task")
        fetcher.reporter.note(f"left out {how_many}; see --sensitive")
    originals = [task for task in allowed if not task.spec.translated]
    return originals or allowed, left_out


def _stratified(task: Task, seed: int) -> list[tuple[Task, Query]]:
    """Order a task's distinct queries that have a relevant page, one from each stratum in turn.

    A stratum is one combination of facet values. Those that bring a new value come first, so that
    even a small sample has the rare ones.
    """
    distinct = {(q.text, tuple(q.grades)): q for q in task.queries if max(q.grades.values()) > 0}
    strata: dict[str, list[Query]] = defaultdict(list)
    for query in sorted(distinct.values(), key=lambda q: canonical.digest([seed, task.name, q.id])):
        strata[repr(sorted(query.facets.items()))].append(query)
    seen: set[tuple[str, str]] = set()
    with_new_value = []
    others = []
    for stratum in strata.values():
        labels = {(facet, value) for facet, values in stratum[0].facets.items() for value in values}
        if labels <= seen:
            others.append(stratum)
        else:
            with_new_value.append(stratum)
        seen |= labels
    return [(task, query) for query in _round_robin(with_new_value + others)]


def _round_robin(groups: Iterable[Sequence[Member]]) -> Iterator[Member]:
    """Yield the first member of every group, then the second of those that have one, and so on."""
    return (member for member in chain.from_iterable(zip_longest(*groups)) if member is not None)


def _record(
    task: Task, query: Query, pages: dict[str, Page], images: dict[RenderRequest, str]
) -> dict[str, Any]:
    """Return a query's line of samples.jsonl, and add its pages to `images` with their paths."""
    positives: list[dict[str, Any]] = []
    for page_id, grade in sorted(query.grades.items(), key=lambda pair: -pair[1]):
        if grade <= 0:
            continue
        positive: dict[str, Any] = {"page_id": page_id, "grade": grade}
        if page_id in pages and len(positives) < MAX_IMAGES:
            request = RenderRequest.of(pages[page_id], task)
            path = f"images/{len(images):04d}_{files.safe_name(task.name)}.png"
            positive["image"] = images.setdefault(request, path)
            positive["source_file"] = request.location.file.path
            if request.location.kind == "row":
                positive["source_row"] = request.location.index
        positives.append(positive)
    return {
        "evaluation_only": True,
        "task": task.name,
        "query_id": query.id,
        "row": query.row,
        "query": query.text,
        "image": next((positive["image"] for positive in positives if "image" in positive), None),
        "positives": positives,
        "facets": query.facets | {column: [value] for column, value in task.spec.where.items()},
        **{f"{name.replace('-', '_')}_review_only": value for name, value in query.review.items()},
    }


def _files(
    ws: Workspace, records: Sequence[object], images: dict[RenderRequest, str]
) -> Iterator[File]:
    renderer = PageRenderer(ws)
    renderer.render(images)
    renderer.require_no_errors()
    yield ".gitignore", GITIGNORE
    requests = in_reading_order(images)
    with ws.stage("Exporting", len(requests), "page") as advance:
        for request, load_image in zip(requests, renderer.image_loaders(requests), strict=True):
            yield images[request], as_png(load_image)
            advance(1)
    lines = (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
    yield SHEET, "".join(lines).encode()
