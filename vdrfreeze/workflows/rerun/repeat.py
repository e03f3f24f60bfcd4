"""Repeats a result from its manifest, in a scratch store whose cache starts empty."""

from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vdrfreeze.attest.keyring import Signer
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.pipeline import load_result, result_files
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.data.prepare import PreparedTasks
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.text import language_files
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows.evaluate import Entry, Evaluation, Published
from vdrfreeze.workflows.rerun import changes, systems


class Repeated(Record, frozen=True):
    """How a second run compares with a result, as --json prints it."""

    same_id: bool
    result_id: str
    new_id: str
    differences: list[str]  # in what the id covers
    environment: list[str]  # the devices and libraries that differ, which may be the cause


def repeat(
    fetcher: Fetcher, scratch: Store, executor: Executor, path: Path, copies: Sequence[Path]
) -> Repeated:
    """Score a result's system, and its parents, on its tasks again. `scratch` takes the work."""
    signed = load_result.load(path).signed
    manifest = signed.retrieval()
    oldest_first = {one.result_id: one for one in reversed(result_files.lineage(manifest))}
    for one in oldest_first.values():
        systems.require_repeatable(one.system, copies)
    needed = result_files.of(signed)
    _obtain(fetcher, [*needed.data, *needed.encoder], copies)
    language_files.adopt(fetcher, needed.ocr)

    tasks = [t for one in manifest.tasks for t in reload.protocol_tasks(scratch, one).values()]
    throwaway = Signer(Ed25519PrivateKey.generate(), None)
    offline = Fetcher(scratch, fetcher.reporter, offline=True)
    evaluation = Evaluation(offline, PreparedTasks(tasks, [], None), throwaway)

    def entry(number: int, one: Manifest) -> Entry:
        own = executor.fresh()
        system = systems.recorded(scratch, own, one, copies)
        return Entry(system, own, out=scratch.root / "results" / str(number))

    entries = [entry(*numbered) for numbered in enumerate(oldest_first.values())]
    evaluation.require_room(entries)
    results: dict[str, Published] = {}
    for one, made in zip(oldest_first.values(), entries, strict=True):
        results[one.result_id] = evaluation.run(made, [results[p.result_id] for p in one.parents])

    again = results[manifest.result_id]
    return Repeated(
        same_id=again.manifest.result_id == manifest.result_id,
        result_id=manifest.result_id,
        new_id=again.manifest.result_id,
        differences=list(changes.in_content(signed, signed_result.read(again.path))),
        environment=list(dict.fromkeys(changes.in_environment(manifest, again.manifest))),
    )


def _obtain(fetcher: Fetcher, needed: Sequence[SourcedPin], copies: Sequence[Path]) -> None:
    """Bring the pinned files into the store: from the user's copies, or else from their sources."""
    try:
        reload.obtain(fetcher.store, needed, copies)
    except Unavailable:
        fetcher.fetch([FileRequest.pinned(source, pin) for source, pin in needed if source])
        reload.obtain(fetcher.store, needed, copies)
