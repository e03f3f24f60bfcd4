"""`sample`: a seeded, stratified export for people to review. It never stands for a pool."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from vdrfreeze import canonical, files
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.task import Page, Query, Task
from vdrfreeze.progress import counted
from vdrfreeze.workflows import freezing, selection, trials
from vdrfreeze.workflows.drawing import Drawer, picture_of
from vdrfreeze.workflows.pictures import Picture, in_reading_order
from vdrfreeze.workflows.planning import Pinning
from vdrfreeze.workflows.workspace import Workspace

MAX_IMAGES = 10  # for one query; its record still lists every positive
IGNORE_ALL = b"# Test data, exported for review only.\n*\n"

Member = TypeVar("Member")


class Exported(Record, frozen=True):
    path: str
    samples: int
    images: int
    seed: int
    left_out: list[str]  # sensitive tasks


def export(
    workspace: Workspace,
    scope: trials.Scope,
    size: int,
    seed: int,
    out: Path | None,
    sensitive: bool,
) -> Exported:
    named, _ = selection.select(scope.benches, (), workspace.reporter)
    selection.require_retrieval(named)
    items = [item for item in named if sensitive or not item.spec.sensitive]
    left_out = [item.spec.name for item in named if item.spec.sensitive and not sensitive]
    if not items:
        raise BadInput(f"{left_out[0]} is sensitive", "Add --sensitive if you may review it.")
    if left_out:
        workspace.reporter.note(
            f"left out {counted(len(left_out), 'sensitive task')}; see --sensitive"
        )
    items = [item for item in items if not item.spec.translated] or items
    folder = out or Path("review") / files.safe_name(items[0].benchmark.name)
    _require_free(folder)
    tasks = freezing.freeze(workspace, items, Pinning(locked=scope.locked), review=True).tasks

    shuffled = sorted(tasks, key=lambda task: canonical.digest([seed, task.name]))
    chosen = list(islice(_in_turn(_stratified(task, seed) for task in shuffled), size))
    pages = {task.name: {page.id: page for page in task.pages} for task in tasks}
    images: dict[Picture, str] = {}
    records = [_record(task, query, pages[task.name], images) for task, query in chosen]
    _write(workspace, folder, records, images)
    return Exported(str(folder), len(records), len(images), seed, left_out)


def _stratified(task: Task, seed: int) -> list[tuple[Task, Query]]:
    """Order the queries so that rare facet values come early and every stratum gets its turn."""
    distinct = {(q.text, tuple(q.grades)): q for q in task.queries if max(q.grades.values()) > 0}
    strata: dict[str, list[Query]] = defaultdict(list)
    for query in sorted(distinct.values(), key=lambda q: canonical.digest([seed, task.name, q.id])):
        strata[repr(sorted(query.facets.items()))].append(query)
    seen: set[tuple[str, str]] = set()
    fresh: list[list[Query]] = []
    rest: list[list[Query]] = []
    for stratum in strata.values():
        labels = {(facet, v) for facet, values in stratum[0].facets.items() for v in values}
        (rest if labels <= seen else fresh).append(stratum)
        seen |= labels
    return [(task, query) for query in _in_turn(fresh + rest)]


def _in_turn(groups: Iterable[Sequence[Member]]) -> Iterator[Member]:
    return (member for member in chain.from_iterable(zip_longest(*groups)) if member is not None)


def _record(
    task: Task, query: Query, pages: dict[str, Page], images: dict[Picture, str]
) -> dict[str, Any]:
    """Describe one sample, and add its pictures to `images` under the names that they will have."""
    positives: list[dict[str, Any]] = []
    for page_id, grade in sorted(query.grades.items(), key=lambda pair: -pair[1]):
        positive: dict[str, Any] = {"page_id": page_id, "grade": grade}
        if grade > 0 and page_id in pages and len(positives) < MAX_IMAGES:
            picture = picture_of(pages[page_id], task)
            name = f"images/{len(images):04d}_{files.safe_name(task.name)}.png"
            location = picture.location
            positive |= {
                "image": images.setdefault(picture, name),
                "source_file": location.file.path,
            }
            positive |= {"source_row": location.index} if location.kind == "row" else {}
        positives += [positive] if grade > 0 else []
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


def _require_free(folder: Path) -> None:
    marker = folder / ".gitignore"
    is_ours = marker.is_file() and marker.read_bytes() == IGNORE_ALL
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} holds other files", "Give --out a new or empty folder.")


def _write(
    workspace: Workspace, folder: Path, records: Sequence[object], images: dict[Picture, str]
) -> None:
    drawer = Drawer(workspace)
    drawer.draw(images)
    drawer.require_no_faults()
    files.write(folder / ".gitignore", IGNORE_ALL)
    for earlier in folder.glob("images/[0-9][0-9][0-9][0-9]*_*.png"):
        earlier.unlink()
    ordered = in_reading_order(images)
    with workspace.stage("Exporting", len(ordered), "page") as advance:
        for picture, load in zip(ordered, drawer.openers(ordered), strict=True):
            load().save(png := io.BytesIO(), "PNG", compress_level=1)
            files.write(folder / images[picture], png.getvalue())
            advance(1)
    lines = (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
    files.write(folder / "samples.jsonl", "".join(lines).encode())
