"""The test side of a scan: the fingerprints of benchmarks, or of blocklists."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vdrfreeze import parallel, version
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import blocklist
from vdrfreeze.formats.base import says_format
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.blocklist import PageFingerprint, TaskFingerprints
from vdrfreeze.formats.leakage import Rules
from vdrfreeze.formats.task import Task
from vdrfreeze.leakage import matching, minhash, phash, training
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workflows import freezing, selection
from vdrfreeze.workflows.drawing import Drawer, picture_of
from vdrfreeze.workflows.pictures import Picture, in_reading_order
from vdrfreeze.workflows.planning import Pinning
from vdrfreeze.workflows.workspace import Workspace

PAGES_PER_STEP = 64


class TestSide(NamedTuple):
    prints: list[TaskFingerprints]
    content: matching.Content | None  # None: blocklists
    texts: dict[tuple[str, str], str]  # as they were written, by task and query


def gather(workspace: Workspace, names: Sequence[str], locked: bool = False) -> TestSide:
    lists = [name for name in names if says_format(Path(name), "vdrfreeze-blocklist")]
    if lists and len(lists) < len(names):
        raise BadInput(f"{lists[0]} is a blocklist, and others are not", "Scan them separately.")
    if lists:
        tasks = {(t.name, t.data): t for name in lists for t in blocklist.read(Path(name)).tasks}
        if len(dict(tasks.keys())) < len(tasks) or not tasks:
            raise BadInput("the blocklists are empty, or differ on a task", "Scan them separately.")
        return TestSide(list(tasks.values()), None, {})
    items, _ = selection.select(names, (), workspace.reporter)
    selection.require_retrieval(items)
    return _of_tasks(workspace, freezing.freeze(workspace, items, Pinning(locked=locked)).tasks)


def _of_tasks(workspace: Workspace, tasks: Sequence[Task]) -> TestSide:
    drawer = Drawer(workspace)
    pictures = dict.fromkeys(picture_of(p, t) for t in tasks for p in t.pages if p.location)
    drawer.draw(pictures)
    drawer.require_no_faults()
    hashed = _hashes(workspace, drawer, in_reading_order(pictures))
    prints = []
    for one in tasks:
        evidence = defaultdict(list)
        for query in one.queries:
            for name in (name for name, grade in query.grades.items() if grade > 0):
                evidence[name].append(query.id)
        pages = []
        for page in one.pages:
            picture = picture_of(page, one) if page.location else None
            file, look = hashed[picture] if picture else (None, None)
            pixels = drawer.drawn[picture].pixels if picture else None
            pages.append(
                PageFingerprint(page.id, page.document, file, pixels, look, evidence[page.id])
            )
        queries = [matching.query_fingerprint(query.id, query.text) for query in one.queries]
        prints.append(TaskFingerprints(one.name, data_id(one.spec, one.files), queries, pages))

    by_pixels = {drawer.drawn[picture].pixels: picture for picture in pictures}
    texts = {(one.name, query.id): query.text for one in tasks for query in one.queries}
    normal = {q.text: minhash.normalise(texts[t.name, q.id]) for t in prints for q in t.queries}

    def image(pixels: str) -> Image.Image:
        with training.PDF_LOCK:  # a page that is no longer cached is rendered again
            opener = next(drawer.openers([by_pixels[pixels]]))
        return opener()

    return TestSide(prints, matching.Content(normal, image), texts)


def _hashes(
    workspace: Workspace, drawer: Drawer, pictures: Sequence[Picture]
) -> dict[Picture, tuple[str, bytes | None]]:
    """Each picture's file, and its perceptual hash."""

    def look(opener: Callable[[], Image.Image]) -> bytes | None:
        return phash.of_page(opener().convert("L"))

    recipe = CacheKeys("page fingerprint", Rules().version, version.installed("pymupdf", "pillow"))
    keys = {picture: recipe.key(*picture.inputs) for picture in pictures}
    known = workspace.store.cache.get(keys.values(), tuple[str, bytes | None])
    todo = [picture for picture in pictures if keys[picture] not in known]
    found = parallel.in_threads(look, drawer.openers(todo), workspace.threads)
    with workspace.stage("Fingerprinting", len(todo), "page") as advance:
        for batch in parallel.batches(
            zip(todo, drawer.origins(todo), found, strict=True), PAGES_PER_STEP
        ):
            workspace.store.cache.put(new := {keys[p]: (file, hashed) for p, file, hashed in batch})
            known |= new
            advance(len(batch))
    return {picture: known[key] for picture, key in keys.items()}
