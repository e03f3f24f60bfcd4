"""`compare`: tests the difference between two results, or between two indexes of one result."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks import sensitive
from vdrfreeze.catalog import identity
from vdrfreeze.errors import BadInput, VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import TaskResult
from vdrfreeze.metrics import derived
from vdrfreeze.report import comparison, inputs
from vdrfreeze.report.comparison import Damage, Difference, Move
from vdrfreeze.results.result import Outcome, Result, Scored
from vdrfreeze.verifier import signed_result
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

MAX_MOVES = 20
QUERY_ROLES = ("queries", "questions", "rows")
MIN_TASKS_FOR_PROGRESS = 5


class CompareOptions(NamedTuple):
    """What to compare, and how. The fields mirror the flags."""

    indexes: Sequence[str] = ()  # none, one for both sides, or one for each
    protocols: Sequence[str] = ()  # likewise
    metric: str = "ndcg@10"
    seed: int = 0
    allow_different: bool = False


class Side(Record, frozen=True):
    """One side of a comparison: a result's scores under one index and protocol."""

    path: str
    result_id: str
    index: str
    protocol: str


class Compared(Record, frozen=True):
    """The outcome of a comparison. Every difference is B minus A."""

    a: Side
    b: Side
    metric: str
    seed: int
    inputs: list[inputs.Change]
    differences: list[Difference]
    moved: list[Move]  # the queries that changed most
    damage: Damage
    borrowed_names: list[str]  # the tasks that bear a catalog name, and are not the catalog's
    unpaired: tuple[int, int]  # the queries of A, and of B, that the other does not ask
    model_labelled: bool = False


def compare(ws: Workspace, path_a: Path, path_b: Path | None, options: CompareOptions) -> Compared:
    """Compare two results query by query. Without `path_b`, both sides come from `path_a`.

    Raises BadInput if they share no query, or if their data or protocols differ and
    `options.allow_different` is not set.
    """
    metric = derived.metric_named(options.metric)
    a = Result.load(path_a).with_metrics([metric])
    b = a
    if path_b and path_b.resolve() != path_a.resolve():
        b = Result.load(path_b).with_metrics([metric])
    side_a, side_b = _choose_sides(a, b, options)
    scored_a, scored_b, changes = _pair_tasks(
        list(a.scores(None, side_a.index, side_a.protocol)),
        list(b.scores(None, side_b.index, side_b.protocol)),
    )
    for one, other in zip(scored_a, scored_b, strict=True):
        changes += inputs.task_changes(one.task, one.score, other.task, other.score)
    changes += inputs.run_changes(a.manifest, b.manifest)
    changes = list({str(change): change for change in changes}.values())
    blocking = [str(change) for change in changes if change.kind in inputs.INCOMPARABLE]
    if blocking and not options.allow_different:
        advice = "--allow-different compares the queries that ask the same."
        raise BadInput("these runs have different data or protocols", advice, blocking)

    asked = [sum(one.score.counts.queries for one in side) for side in (scored_a, scored_b)]
    tasks = comparison.paired(scored_a, map(partial(_as_asked_in, ws), scored_a, scored_b))
    if not tasks:
        raise BadInput("these runs have no query in common", "Compare runs of one benchmark.")
    # A variant repeats its original's queries, so the totals leave it out.
    originals = {
        task.name: tasks[task.name]
        for _, task, _ in scored_a
        if task.name in tasks and not task.variant
    }
    shown_total = len(tasks) if len(tasks) >= MIN_TASKS_FOR_PROGRESS else 0
    with ws.reporter.stage("Resampling", shown_total, "task") as advance:
        by_name = {one.task.name: one for one in scored_a}
        rows = comparison.differences(
            tasks, by_name, list(originals), metric, options.seed, advance
        )
    moved = [move for move in comparison.moves(originals or tasks, metric) if move.difference]
    damage = comparison.damage(originals or tasks, metric)
    borrowed = {one.task.name for one in scored_a + scored_b if identity.borrows_name(one.task)}
    pairs = sum(map(len, tasks.values()))
    unpaired = asked[0] - pairs, asked[1] - pairs
    most_moved = moved[:MAX_MOVES]
    return Compared(
        side_a,
        side_b,
        metric,
        options.seed,
        changes,
        rows,
        most_moved,
        damage,
        sorted(borrowed),
        unpaired,
        any(one.task.model_judges for one in scored_a + scored_b),
    )


def query_texts(store: Store, compared: Compared) -> Callable[[Move], str | None]:
    """Return what gives a query's text, unless its task is sensitive or is not in the store."""
    a, b = (Result.of(signed_result.read(Path(side.path))) for side in (compared.a, compared.b))
    withheld = {
        task.name for task in sensitive.among(store, [*a.manifest.tasks, *b.manifest.tasks])
    }

    @cache
    def of_task(name: str) -> dict[str, str]:
        with suppress(VdrfreezeError):
            task = next(a.scores(name, None, compared.a.protocol)).read(store)
            return {query.id: query.text for query in task.queries}
        return {}

    return lambda move: None if move.task in withheld else of_task(move.task).get(move.query)


def _as_asked_in(ws: Workspace, a: Scored, b: Scored) -> dict[str, Outcome]:
    """Return B's outcomes under the ids of A's queries with the same text, without the others.

    An id may be only a row's number. Raises Unavailable if it takes texts that the store lacks.
    """
    outcomes = b.outcomes()
    if _asking(a.task) == _asking(b.task):
        return outcomes
    ids: list[dict[tuple[str, int], str]] = []
    for side in (a, b):
        seen: Counter[str] = Counter()
        ids.append({})
        for query in side.read(ws.store).queries:
            seen[query.text] += 1
            ids[-1][query.text, seen[query.text]] = query.id
    ours, theirs = ids
    shared = (asked for asked in theirs if asked in ours and theirs[asked] in outcomes)
    return {ours[asked]: outcomes[theirs[asked]] for asked in shared}


def _asking(task: TaskResult) -> object:
    """Return all that decides which text a query's id stands for."""
    roles = [[pin.sha256 for pin in task.files.get(role, ())] for role in QUERY_ROLES]
    return roles, task.spec.columns, task.spec.where, task.change


def _choose_sides(a: Result, b: Result, options: CompareOptions) -> tuple[Side, Side]:
    """Choose each side's index and protocol: those asked for, or else the first that both have.

    Within one result and one protocol, its first index is compared with the one asked for, or
    else with its second.
    """
    if len(options.indexes) > 2 or len(options.protocols) > 2:
        raise BadInput("a comparison has two sides", "Give --index or --protocol at most twice.")
    indexes = options.indexes or _first_shared(a.indexes, b.indexes)
    protocols = options.protocols or _first_shared(a.protocols, b.protocols)
    if a is b and len(protocols) < 2 and len(indexes) < 2:
        preferred = [a.indexes[0], *map(a.index, options.indexes), *a.indexes]
        indexes = list(dict.fromkeys(preferred))[:2]
        if len(indexes) < 2:
            raise BadInput(f"{a.path} has just one index", "Name a second result.")
    return _side(a, indexes[0], protocols[0]), _side(b, indexes[-1], protocols[-1])


def _side(result: Result, index: str, protocol: str) -> Side:
    protocol = result.choose("protocol", protocol, result.protocols)
    return Side(str(result.path), result.manifest.result_id, result.index(index), protocol)


def _first_shared(a: Sequence[str], b: Sequence[str]) -> list[str]:
    """Return the first name that both lists have, or else the first of each."""
    return [name for name in a if name in b][:1] or [a[0], b[0]]


def _pair_tasks(
    a: list[Scored], b: list[Scored]
) -> tuple[list[Scored], list[Scored], list[inputs.Change]]:
    """Return the tasks that both sides have, in one order, and a change for each that one lacks.

    Tasks pair by name. If each side has just one, it and its variants pair whatever their names,
    since a folder may have been renamed.
    """
    one_task_each = all(len({scored.task.spec.name for scored in side}) == 1 for side in (a, b))

    def key(scored: Scored) -> str:
        return (scored.task.variant or "") if one_task_each else scored.task.name

    in_a = {key(scored): scored for scored in a}
    in_b = {key(scored): scored for scored in b}
    common = [name for name in in_a if name in in_b]
    unpaired = [
        inputs.Change("data", f"task {scored.task.name}", name in in_a, name in in_b)
        for name, scored in (in_a | in_b).items()
        if name not in common and not scored.task.variant
    ]
    return [in_a[name] for name in common], [in_b[name] for name in common], unpaired
