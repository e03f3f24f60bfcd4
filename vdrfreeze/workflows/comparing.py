"""`compare`: two results, or two indexes of one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.metrics import query
from vdrfreeze.progress import Reporter
from vdrfreeze.report import comparison, inputs
from vdrfreeze.report.comparison import Damage, Difference, Move
from vdrfreeze.report.outcomes import Scored
from vdrfreeze.workflows.reading import Result

MAX_MOVES = 20


class Request(NamedTuple):
    indexes: Sequence[str] = ()  # none, one for both sides, or one for each
    protocols: Sequence[str] = ()
    metric: str = "ndcg@10"
    seed: int = 0
    allow_different: bool = False


class Side(Record, frozen=True):
    path: str
    result_id: str
    index: str
    protocol: str


class Compared(Record, frozen=True):
    a: Side
    b: Side
    metric: str
    seed: int
    inputs: list[inputs.Change]
    differences: list[Difference]
    moved: list[Move]
    damage: Damage


def compare(path_a: Path, path_b: Path | None, request: Request, reporter: Reporter) -> Compared:
    metric = request.metric.lower()
    if metric not in query.NAMES:
        raise BadInput(f"there is no metric {metric}", "Use one such as ndcg@10 or recall@5.")
    a = Result(path_a)
    b = a if path_b is None or path_b.resolve() == path_a.resolve() else Result(path_b)
    side_a, side_b = _sides(a, b, request)
    of_a, of_b = (list(r.scored(s.index, s.protocol)) for r, s in ((a, side_a), (b, side_b)))
    of_a, of_b, changes = _aligned(of_a, of_b)
    for one, other in zip(of_a, of_b, strict=True):
        changes += inputs.of_tasks(one.task, one.score, other.task, other.score)
    changes = list({str(c): c for c in (*changes, *inputs.of_runs(a.claims, b.claims))}.values())
    blocking = [str(change) for change in changes if change.kind in inputs.INCOMPARABLE]
    if blocking and not request.allow_different:
        advice = "--allow-different compares the queries that have the same id."
        raise BadInput("these runs have different data or protocols", advice, blocking)

    tasks = comparison.paired(of_a, of_b)
    if not tasks:
        raise BadInput("these runs have no query in common", "Compare runs of one benchmark.")
    originals = {
        s.task.name: tasks[s.task.name] for s in of_a if s.task.name in tasks and not s.task.variant
    }
    with reporter.stage("Resampling", len(tasks) if len(tasks) > 4 else 0, "task") as advance:
        rows = comparison.differences(tasks, list(originals), metric, request.seed, advance)
    moved = [move for move in comparison.moves(originals or tasks, metric) if move.difference]
    damage = comparison.damage(originals or tasks, metric)
    return Compared(side_a, side_b, metric, request.seed, changes, rows, moved[:MAX_MOVES], damage)


def _sides(a: Result, b: Result, request: Request) -> tuple[Side, Side]:
    if len(request.indexes) > 2 or len(request.protocols) > 2:
        raise BadInput("a comparison has two sides", "Give --index or --protocol at most twice.")
    indexes = request.indexes or _shared(a.indexes, b.indexes)
    protocols = request.protocols or _shared(a.protocols, b.protocols)
    if a is b and len(protocols) < 2 and len(indexes) < 2:
        indexes = list(dict.fromkeys([a.indexes[0], *map(a.index, request.indexes), *a.indexes]))[
            :2
        ]
        if len(indexes) < 2:
            raise BadInput(f"{a.signed.folder} has just one index", "Name a second result.")

    def side(result: Result, place: int) -> Side:
        protocol = result.choose("protocol", protocols[place], result.protocols)
        return Side(
            str(result.signed.folder),
            result.claims.result_id,
            result.index(indexes[place]),
            protocol,
        )

    return side(a, 0), side(b, -1)


def _shared(a: Sequence[str], b: Sequence[str]) -> list[str]:
    return [name for name in a if name in b][:1] or [a[0], b[0]]


def _aligned(
    a: list[Scored], b: list[Scored]
) -> tuple[list[Scored], list[Scored], list[inputs.Change]]:
    """Pair tasks by name. Lone tasks pair up anyhow, since a folder may have been renamed."""
    ours, theirs = ({scored.task.name: scored for scored in side} for side in (a, b))
    if len({s.task.spec.name for s in a}) == len({s.task.spec.name for s in b}) == 1:
        ours, theirs = ({scored.task.variant or "": scored for scored in side} for side in (a, b))
    alone = [
        inputs.Change("data", f"task {scored.task.name}", name in ours, name in theirs)
        for name, scored in (ours | theirs).items()
        if not (name in ours and name in theirs) and not scored.task.variant
    ]
    common = [name for name in ours if name in theirs]
    return [ours[name] for name in common], [theirs[name] for name in common], alone
