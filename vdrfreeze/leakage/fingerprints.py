"""Fingerprints the queries and pages of benchmarks, or reads the fingerprints in blocklists."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vdrfreeze import parallel, version
from vdrfreeze.benchmarks import lock, resolve, sensitive
from vdrfreeze.benchmarks.lock import LockOptions
from vdrfreeze.content import page_job
from vdrfreeze.content.page_job import RenderRequest, in_reading_order
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import Bench, data_id
from vdrfreeze.formats.json_files import says_format
from vdrfreeze.formats.leakage import Rules
from vdrfreeze.formats.task import Task
from vdrfreeze.leakage import blocklist, matching, minhash, phash, training
from vdrfreeze.leakage.blocklist import PageFingerprint, TaskFingerprints
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

PAGES_PER_CACHE_WRITE = 64


class TestSet(NamedTuple):
    """The tasks that a training set is compared with."""

    tasks: list[TaskFingerprints]
    content: matching.Content | None  # None for blocklists
    query_texts: dict[tuple[str, str], str]  # as they were written, by task and query id
    sensitive: set[str]  # the names of the tasks whose content is not shown


class _PageHashes(NamedTuple):
    file: str | None = None
    pixels: str | None = None
    phash: bytes | None = None


def load(ws: Workspace, benches: Sequence[Bench]) -> TestSet:
    """Return the fingerprints of either benchmarks, or blocklist files."""
    blocklists = [name for name, _ in benches if says_format(Path(name), "vdrfreeze-blocklist")]
    if blocklists and len(blocklists) < len(benches):
        problem = f"{blocklists[0]} is a blocklist, and others are not"
        raise BadInput(problem, "Scan them separately.")
    if blocklists:
        return _read_blocklists(blocklists)
    resolved, _ = resolve.select(benches, (), ws.fetcher)
    resolve.require_retrieval(resolved)
    tasks = lock.fetch_tasks(ws.fetcher, resolved, LockOptions()).tasks
    return _fingerprint_tasks(ws, tasks)


def _read_blocklists(names: Sequence[str]) -> TestSet:
    """Merge blocklists. Several may have one task, but only with the same data."""
    tasks = {
        (task.name, task.data): task for name in names for task in blocklist.read(Path(name)).tasks
    }
    task_names = {name for name, _ in tasks}
    if not tasks or len(task_names) < len(tasks):
        raise BadInput("the blocklists are empty, or differ on a task", "Scan them separately.")
    return TestSet(list(tasks.values()), None, {}, set())


def _fingerprint_tasks(ws: Workspace, tasks: Sequence[Task]) -> TestSet:
    renderer = PageRenderer(ws)
    requests = dict.fromkeys(
        RenderRequest.of(page, task) for task in tasks for page in task.pages if page.location
    )
    renderer.render(requests)
    renderer.require_no_errors()
    hashes = _hash_pages(ws, renderer, in_reading_order(requests))
    fingerprints = [_fingerprint_task(task, hashes) for task in tasks]

    texts = {(task.name, query.id): query.text for task in tasks for query in task.queries}
    normalised = {
        query.text: minhash.normalise(texts[task.name, query.id])
        for task in fingerprints
        for query in task.queries
    }
    by_pixels = {renderer.rendered[request].pixels: request for request in requests}

    def load_page(pixels: str) -> Image.Image:
        with training.PDF_LOCK:  # a page that is no longer cached is rendered again
            loader = next(renderer.image_loaders([by_pixels[pixels]]))
        return loader()

    withheld = {task.name for task in sensitive.among(ws.store, tasks)}
    return TestSet(fingerprints, matching.Content(normalised, load_page), texts, withheld)


def _fingerprint_task(task: Task, hashes: Mapping[RenderRequest, _PageHashes]) -> TaskFingerprints:
    evidence_for = defaultdict(list)
    for query in task.queries:
        for page_id, grade in query.grades.items():
            if grade > 0:
                evidence_for[page_id].append(query.id)
    pages = []
    for page in task.pages:
        own = hashes[RenderRequest.of(page, task)] if page.location else _PageHashes()
        pages.append(PageFingerprint(page.id, page.document, *own, evidence_for[page.id]))
    queries = [matching.query_fingerprint(query.id, query.text) for query in task.queries]
    return TaskFingerprints(task.name, data_id(task.spec, task.files), queries, pages)


def _hash_pages(
    ws: Workspace, renderer: PageRenderer, requests: Sequence[RenderRequest]
) -> dict[RenderRequest, _PageHashes]:
    """Hash rendered pages, which are in reading order, through the cache.

    A key covers both where the page lies, which decides its file's hash, and its pixel hash. So
    whatever changes the rendering, the perceptual hash is taken again.
    """
    libraries = version.installed(*version.RENDERERS)
    cache_keys = CacheKeys("page fingerprint", Rules().version, libraries)
    pixels = {request: renderer.rendered[request].pixels for request in requests}
    keys = {request: cache_keys.key(*request.cache_inputs, pixels[request]) for request in requests}

    def fingerprint(missing: list[RenderRequest]) -> Iterator[_PageHashes]:
        origins = page_job.origins(ws.store, missing)
        loaders = renderer.image_loaders(missing)
        phashes = parallel.in_threads(_perceptual_hash, loaders, ws.machine.threads)
        return map(_PageHashes, origins, map(pixels.get, missing), phashes)

    items = {key: request for request, key in keys.items()}
    known = ws.cached(
        "Fingerprinting", "page", fingerprint, items, _PageHashes, PAGES_PER_CACHE_WRITE
    )
    return {request: known[key] for request, key in keys.items()}


def _perceptual_hash(loader: page_job.ImageLoader) -> bytes | None:
    return phash.hash_page(loader().convert("L"))
