"""`rerun`: repeats a result from its manifest, with nothing cached, and says what differs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vdrfreeze import differences
from vdrfreeze.benchmarks import reload
from vdrfreeze.benchmarks.prepare import PreparedTasks
from vdrfreeze.content.text import language_files
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.manifest import Manifest, Score
from vdrfreeze.formats.ranking import Judgment, PoolPage, Ranking
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.results import result_files
from vdrfreeze.results.keyring import Signer
from vdrfreeze.results.result import Result
from vdrfreeze.systems import kinds
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows import evaluate
from vdrfreeze.workflows.steps import Step
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.workspace import Workspace

HEADLINE = "ndcg@10"


class Repeated(Record, frozen=True):
    """How a second run compares with a result, as --json prints it."""

    same_id: bool
    result_id: str
    new_id: str
    differences: list[str]  # in what the id covers
    environment: list[str]  # the devices and libraries that differ, which may be the cause


def rerun(ws: Workspace, path: Path, copies: Sequence[Path]) -> Repeated:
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
        differences=list(_content_changes(result.signed, again.signed)),
        environment=list(dict.fromkeys(_environment_changes(manifest, again.manifest))),
    )


def _obtain(fetcher: Fetcher, needed: Sequence[SourcedPin], copies: Sequence[Path]) -> None:
    """Bring the pinned files into the store: from the user's copies, or else from their sources."""
    try:
        reload.obtain(fetcher.store, needed, copies)
    except Unavailable:
        fetcher.fetch([FileRequest.pinned(source, pin) for source, pin in needed if source])
        reload.obtain(fetcher.store, needed, copies)


def _content_changes(signed: SignedResult, again: SignedResult) -> Iterator[str]:
    """Yield a line for each thing that the result id covers, and that differs."""
    before = signed.retrieval()
    after = again.retrieval()
    if before.result_id == after.result_id:
        return
    for old, new in zip(signed.parents(), again.parents(), strict=True):
        name = old.retrieval().system.name
        yield from (f"parent {name}, {line}" for line in _content_changes(old, new))
    yield from _values("the system's", before.system.settings, after.system.settings)
    for task, repeated in zip(before.tasks, after.tasks, strict=True):
        yield from _values(f"{task.name}: count of", task.counts.local, repeated.counts.local)
        yield from _values(f"{task.name}: render", task.render, repeated.render)
        now = {(score.index, score.protocol): score for score in repeated.results}
        for score in task.results:
            where = f"{task.name}, {score.index}, {score.protocol}"
            other = now.get((score.index, score.protocol))
            lines = _score_changes(signed, score, again, other) if other else ["it is not made"]
            yield from (f"{where}: {line}" for line in lines)


def _environment_changes(before: Manifest, after: Manifest) -> Iterator[str]:
    """Yield a line for each rule, platform, device or library that was another in the first run."""
    for old, new in zip(before.parents, after.parents, strict=True):
        yield from _environment_changes(old, new)
    for words in revisions.lacked_by(before.run.revision).values():
        yield f"vdrfreeze now {words}"
    yield from _values("the platform", before.run.platform, after.run.platform)
    yield from _values("the device", *(", ".join(one.run.devices) for one in (before, after)))
    for name in sorted(before.run.versions.keys() & after.run.versions.keys() - {revisions.KEY}):
        yield from _values(name, before.run.versions[name], after.run.versions[name])
    yield from _values(
        "the model's", *(one.system.origin.get("versions") for one in (before, after))
    )


def _score_changes(
    signed: SignedResult, old: Score, again: SignedResult, new: Score
) -> Iterator[str]:
    pool = signed.lines(old.digests.pool, PoolPage)
    new_pool = again.lines(new.digests.pool, PoolPage)
    for field in ("id", "pixels", "vectors"):
        values = ([getattr(page, field) for page in pages] for pages in (pool, new_pool))
        yield from _share(f"pages have other {'ids' if field == 'id' else field}", *values)
    if old.text != new.text:
        yield "the pages' text differs"
    if old.digests.query_vectors != new.digests.query_vectors:
        yield "the queries' vectors differ"
    if old.digests.index_vectors != new.digests.index_vectors:
        yield "the index's vectors differ"
    judged = signed.lines(old.digests.judgments, Judgment)
    yield from _share(
        "queries have other judgments", judged, again.lines(new.digests.judgments, Judgment)
    )
    ranked = signed.lines(old.digests.rankings, Ranking)
    new_ranked = again.lines(new.digests.rankings, Ranking)
    yield from _share("queries have other scores", ranked, new_ranked)
    tops = ([ranking.pages[:10] for ranking in one] for one in (ranked, new_ranked))
    yield from _share("queries have another top 10", *tops)
    yield from _values("the size in bytes", old.bytes, new.bytes)
    if old.digests != new.digests or old.metrics != new.metrics:
        gaps = {name: new.metrics[name] - value for name, value in old.metrics.items()}
        for name in dict.fromkeys([HEADLINE, max(gaps, key=lambda name: abs(gaps[name]))]):
            if gaps[name] or name == HEADLINE:
                change = f"{old.metrics[name]:.4f} and is {new.metrics[name]:.4f}"
                yield f"{metric_title(name)} was {change} ({gaps[name]:+.4f})"


def _share(what: str, before: Sequence[object], after: Sequence[object]) -> Iterator[str]:
    total = max(len(before), len(after))
    same = sum(old == new for old, new in zip(before, after, strict=False))
    if same < total:
        yield f"{total - same:,} of {total:,} {what}"


def _values(name: str, before: object, after: object) -> Iterator[str]:
    for path, old, new in differences.between(before, after):
        yield f"{' '.join(map(str, (name, *path)))} was {old}, and is {new}"
