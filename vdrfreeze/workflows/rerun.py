"""`rerun`: repeats a result with nothing cached and says what differs, or does so on other data."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vdrfreeze import differences
from vdrfreeze.benchmarks import reload, resolve, sensitive
from vdrfreeze.benchmarks.prepare import EvalOptions, PreparedTasks, prepare_tasks
from vdrfreeze.benchmarks.variants import BY_NAME
from vdrfreeze.content.text import language_files
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import revisions, scenes
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench, RenderSettings, SourcedPin
from vdrfreeze.formats.manifest import Manifest, Score
from vdrfreeze.formats.ranking import Judgment, PoolPage, Ranking
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.results import keyring, result_files, seal
from vdrfreeze.results.result import Result
from vdrfreeze.systems import kinds
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workflows import evaluate
from vdrfreeze.workflows.evaluate import Evaluated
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
    scratch = ws.scratch(resumes=["rerun", manifest.result_id])
    planned = _steps(scratch, result, copies, scratch.store.root / "results")
    tasks = [
        t for one in manifest.tasks for t in reload.protocol_tasks(scratch.store, one).values()
    ]
    prepared = PreparedTasks(tasks, [], None)
    again = evaluate.score(scratch, planned, prepared, keyring.throwaway())[manifest.result_id]
    repeated = Repeated(
        same_id=again.manifest.result_id == manifest.result_id,
        result_id=manifest.result_id,
        new_id=again.manifest.result_id,
        differences=list(_content_changes(result.signed, again.signed)),
        environment=list(dict.fromkeys(_environment_changes(manifest, again.manifest))),
    )
    scratch.store.discard()
    return repeated


def on_other_data(
    ws: Workspace,
    path: Path,
    benches: Sequence[str],
    copies: Sequence[Path],
    out: Path | None,
    key: Path | None,
) -> Evaluated:
    """Score a result's system on other benchmarks, as it was scored, and sign that."""
    result = Result.load(path)
    manifest = result.manifest
    if imported := next(
        (one for one in manifest.lineage if one.system.is_imported and not one.parents), None
    ):
        problem = f"{imported.name} was imported, so it cannot rank other data"
        raise BadInput(problem, "Make its run or its vectors anew, and import those.")
    seal.require_folder(out)
    needed = result_files.of(result.signed)
    _obtain(ws.fetcher, needed.encoder, copies)
    language_files.adopt(ws.fetcher, needed.ocr)
    prepared = prepare_tasks(ws.fetcher, _same_options(ws, manifest, benches))
    is_parsed = any(
        s.text and s.text.files for one in manifest.lineage for s in one.tasks[0].results
    )
    known = set().union(*map(sensitive.page_files, manifest.tasks))
    if is_parsed and not all(sensitive.page_files(task.base) <= known for task in prepared.tasks):
        problem = f"{path} read a parser's output, which lacks the new documents"
        raise BadInput(problem, "Parse them, and run `eval` with --text again.")
    signer = keyring.signer(key, ws.reporter)
    parents = ws.store.scratch()  # the result carries its parents, so they need no folders
    planned = _steps(ws, result, copies, parents.root)
    planned[manifest.result_id] = planned[manifest.result_id]._replace(out=out)
    return Evaluated([evaluate.score(ws, planned, prepared, signer)[manifest.result_id]], signer)


def _same_options(ws: Workspace, manifest: Manifest, benches: Sequence[str]) -> EvalOptions:
    """Return the flags that a result was made with, as far as they can hold for other data."""
    spec = manifest.tasks[0].spec
    settings = (
        {**spec.reading, "facets": spec.facets, "languages": spec.languages}
        if spec.source.folder
        else {}
    )

    def bench(name: str) -> Bench:
        is_bare = Path(name).is_dir() and not Path(name, resolve.DESCRIPTION).exists()
        return Bench(
            name,
            {key: value for key, value in settings.items() if is_bare and value not in ({}, [])},
        )

    variants = {task.variant: task.change for task in manifest.tasks if task.variant}
    scenes_of = {
        name: change for name, change in variants.items() if name.startswith(scenes.PREFIX)
    }
    for name in variants.keys() - BY_NAME.keys() - scenes_of.keys():
        ws.reporter.note(f"+{name} was made from a file for the earlier data, and is left out")
    protocols = list(
        dict.fromkeys(score.protocol for task in manifest.tasks for score in task.results)
    )
    return EvalOptions(
        list(map(bench, benches)),
        protocols,
        [name for name in variants if name in BY_NAME],
        degrade=[name.removeprefix(scenes.PREFIX) for name in scenes_of],
        seed=next((change.get("seed", 0) for change in scenes_of.values()), 0),
        dpi=None if spec.render.dpi == RenderSettings().dpi else spec.render.dpi,
    )


def _steps(ws: Workspace, result: Result, copies: Sequence[Path], folder: Path) -> dict[str, Step]:
    """Make a result's system again, after its parents'. Each is labelled by its result's id."""
    planned: dict[str, Step] = {}

    def plan(one: Result) -> str:
        parents = list(map(plan, one.parents))
        label = one.manifest.result_id
        if label not in planned:
            own = ws.for_result()
            system = kinds.from_result(own, one, copies)
            planned[label] = Step(
                system, own, parents, one.manifest.run.name, folder / str(len(planned))
            )
        return label

    plan(result)
    return planned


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
