"""Repeats a result from its manifest, in a scratch store whose cache starts empty."""

from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vdrfreeze.attest.keyring import Signer
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.pipeline import result_files
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.data.prepare import PreparedTasks
from vdrfreeze.pipeline.text import language_files
from vdrfreeze.results.result import Result
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.systems import kinds
from vdrfreeze.workflows import evaluate
from vdrfreeze.workflows.rerun import changes
from vdrfreeze.workflows.steps import Step
from vdrfreeze.workspace.workspace import Workspace


class Repeated(Record, frozen=True):
    """How a second run compares with a result, as --json prints it."""

    same_id: bool
    result_id: str
    new_id: str
    differences: list[str]  # in what the id covers
    environment: list[str]  # the devices and libraries that differ, which may be the cause


def repeat(ws: Workspace, path: Path, copies: Sequence[Path]) -> Repeated:
    """Score a result's system, and its parents, on its tasks again."""
    result = Result.load(path)
    manifest = result.manifest
    needed = result_files.of(result.signed)
    _obtain(ws.fetcher, [*needed.data, *needed.encoder], copies)
    language_files.adopt(ws.fetcher, needed.ocr)
    scratch = ws.scratch()
    planned: dict[str, Step] = {}

    def plan(one: Result) -> str:
        parents = list(map(plan, one.parents))
        if one.manifest.result_id not in planned:
            own = scratch.for_result()
            out = scratch.store.root / "results" / str(len(planned))
            planned[one.manifest.result_id] = Step(
                kinds.from_result(own, one, copies), own, parents, None, out
            )
        return one.manifest.result_id

    plan(result)
    tasks = [
        t for one in manifest.tasks for t in reload.protocol_tasks(scratch.store, one).values()
    ]
    throwaway = Signer(Ed25519PrivateKey.generate(), None)
    again = evaluate.score(scratch, planned, PreparedTasks(tasks, [], None), throwaway)[
        manifest.result_id
    ]
    return Repeated(
        same_id=again.manifest.result_id == manifest.result_id,
        result_id=manifest.result_id,
        new_id=again.manifest.result_id,
        differences=list(changes.in_content(result.signed, again.signed)),
        environment=list(dict.fromkeys(changes.in_environment(manifest, again.manifest))),
    )


def _obtain(fetcher: Fetcher, needed: Sequence[SourcedPin], copies: Sequence[Path]) -> None:
    """Bring the pinned files into the store: from the user's copies, or else from their sources."""
    try:
        reload.obtain(fetcher.store, needed, copies)
    except Unavailable:
        fetcher.fetch([FileRequest.pinned(source, pin) for source, pin in needed if source])
        reload.obtain(fetcher.store, needed, copies)
