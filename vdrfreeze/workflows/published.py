"""Sets MTEB's published scores beside ours, for `show --published` and `compare RESULT FILE`."""

from collections.abc import Sequence
from pathlib import Path

from vdrfreeze.catalog import mteb
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.manifest import FILE_NAME, TaskResult
from vdrfreeze.metrics import derived
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.report.leaderboard.board import Board
from vdrfreeze.report.published import counterparts, gaps, mteb_files, rankings
from vdrfreeze.report.published.counterparts import Counterpart
from vdrfreeze.report.published.gaps import Gap, OurScore
from vdrfreeze.report.published.mteb_files import PublishedTask
from vdrfreeze.report.published.rankings import Beside
from vdrfreeze.results.result import Result


def beside(boards: Sequence[Board], folder: Path, metric: str | None, reporter: Reporter) -> Beside:
    """Read a folder's files for the boards' tasks or, if it has none, for the catalog's.

    A file that cannot be read is left out with a warning.
    """
    found = mteb_files.find(folder)
    wanted = mteb_files.of_tasks(found, rankings.task_names(boards))
    if not wanted:
        in_catalog = {row.name for rows in mteb.counterparts().values() for row in rows}
        wanted = mteb_files.of_tasks(found, in_catalog)
    if not wanted:
        problem = f"{folder} has no result file of MTEB's for your tasks, or for the catalog's"
        raise Unavailable(problem, "To compare with one file, use `compare RESULT FILE`.")
    distinct: dict[str, PublishedTask] = {}  # MTEB's cache may hold a file twice
    with reporter.stage("Reading", len(wanted) if len(wanted) > 1000 else 0, "file") as advance:
        for path in wanted:
            try:
                file = mteb_files.read(path)
                distinct.setdefault(repr(file._replace(path=Path())), file)
            except BadInput as error:
                reporter.warn(f"left out: {error.problem}")
            advance(1)
    if others := len(found) - len(wanted):
        reporter.note(f"not shown: {counted(others, 'file')} of other tasks in {folder}")
    shown = rankings.beside(boards, list(distinct.values()), metric)
    in_tables = {line.path for table in shown.tables for line in table.lines}
    if lacking := sum(str(file.path) not in in_tables for file in distinct.values()):
        reporter.note(f"not shown: {counted(lacking, 'published file')} without the metric")
    return shown


def is_published(path: Path | None) -> bool:
    """Say whether an argument of `compare` is a JSON file, and not one of our results."""
    return path is not None and path.suffix == ".json" and path.name != FILE_NAME and path.is_file()


def compare(
    result: Path,
    file: Path,
    indexes: Sequence[str],
    protocols: Sequence[str],
    metric: str | None,
) -> list[Gap]:
    """Return the gap for each task of a result that a published file has too.

    By default that is for the first index, the protocol `mteb` if the result has it, and each
    task's own metric. Raises BadInput if they share no task.
    """
    if len(indexes) > 1 or len(protocols) > 1:
        raise BadInput("a published file has one score", "Give --index and --protocol only once.")
    published = mteb_files.read(file)
    loaded = Result.load(result).with_metrics([derived.metric_named(metric)] if metric else [])
    manifest = loaded.manifest
    index = loaded.index(indexes[0] if indexes else None)
    preferred = [name for name in loaded.protocols if name == counterparts.PROTOCOL]
    protocol = loaded.choose(
        "protocol", [*protocols, *preferred, *loaded.protocols][0], loaded.protocols
    )
    name = manifest.name
    scores = [
        OurScore(name, manifest, task, score)
        for task in manifest.tasks
        for score in task.results
        if (score.index, score.protocol, task.variant) == (index, protocol, None)
    ]
    found = []
    for ours in scores:
        if counterpart := _counterpart(ours.task, published, is_only_task=len(scores) == 1):
            chosen = derived.metric_named(metric or ours.task.spec.metric)
            if chosen not in published.scores[counterpart.part]:
                known = list(published.scores[counterpart.part])
                raise BadInput(f"{file} has no {chosen}", "Give --metric one of these.", known)
            found.append(gaps.between(ours, counterpart, published, chosen))
    if not found:
        raise BadInput(
            f"{result} and {file} have no task in common",
            "Give the file of one of the result's tasks.",
            [f"the file has {published.name}", *(f"the result has {s.task.name}" for s in scores)],
        )
    return found


def _counterpart(
    task: TaskResult, published: PublishedTask, is_only_task: bool
) -> Counterpart | None:
    """Match a task by name. A lone task that MTEB may not know pairs with a lone score anyway."""
    matched = counterparts.matching(counterparts.of_task(task), published)
    parts = [part for part in published.scores if part.split == task.spec.split]
    parts = parts or list(published.scores)
    is_lone_pair = is_only_task and len(parts) == 1
    if matched is None and is_lone_pair and not counterparts.known_tasks(task):
        return Counterpart(published.name, parts[0], frozenset())
    return matched
