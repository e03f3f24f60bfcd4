"""Ranks published scores: with ours where the test is the same, and otherwise apart.

Published files hold no query's score, so these tables have no intervals and make no choice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import fsum
from typing import NamedTuple

from vdrfreeze.catalog import mteb
from vdrfreeze.formats.base import Record
from vdrfreeze.report.leaderboard.board import DEFAULT_METRIC, Board
from vdrfreeze.report.published import counterparts, gaps, query_count
from vdrfreeze.report.published.counterparts import Counterpart
from vdrfreeze.report.published.gaps import Gap, OurScore
from vdrfreeze.report.published.mteb_files import PublishedPart, PublishedTask, task_key


class Line(Record, frozen=True):
    """One row of a table: a published model, or one index of one of our results."""

    name: str
    value: float
    path: str
    published: bool
    index: str | None = None
    result_id: str | None = None
    trusted: bool = False


class Ranked(NamedTuple):
    """A table of scores on the same data, best first."""

    benchmark: str
    metric: str
    queries: int | None  # inferred, in a table that has none of our results
    revision: str | None  # of the data, in such a table, if the files state it
    lines: list[Line]
    apart: str = ""  # why our results on this task are not in the table

    @property
    def has_ours(self) -> bool:
        """Whether one of our results is among the lines."""
        return not all(line.published for line in self.lines)


class Beside(NamedTuple):
    """All that `show --published` adds."""

    tables: list[Ranked]
    gaps: list[Gap]


class _Match(NamedTuple):
    """A published score on the counterpart of one of a board's tasks."""

    place: int  # of that task in the board
    counterpart: Counterpart
    published: PublishedTask


def task_names(boards: Sequence[Board]) -> set[str]:
    """Return the names that MTEB may have for the boards' tasks."""
    tasks = (task for board in boards for _, task, _ in board.group.tasks)
    return {counterpart.name for task in tasks for counterpart in counterparts.of_task(task)}


def beside(boards: Sequence[Board], files: Sequence[PublishedTask], metric: str | None) -> Beside:
    """Put each file in a table, and give the gaps for the models that we ran too.

    `metric` is for the tables without our results. None means MTEB's main one.
    """
    names = _model_names(files)
    joint: dict[object, Ranked] = {}
    found: dict[object, Gap] = {}
    placed = set()
    reasons: dict[object, str] = {}
    for board in boards:
        matches = list(_matches(board, files))
        for gap in _gaps(board, matches):
            found.setdefault((gap.name, gap.task, gap.path, gap.metric), gap)
        same = [match for match in matches if not _obstacle(board, match)]
        reasons |= {match.published.path: _obstacle(board, match) for match in matches}
        for table, paths in _joint_tables(board, same, names):
            key = (table.benchmark, table.metric, table.queries)
            # A result is on several boards if it has more tasks than another.
            joint[key] = max(joint.get(key, table), table, key=lambda one: len(one.lines))
            placed |= paths
    others = [file for file in files if str(file.path) not in placed]
    apart = _tables_apart(others, names, metric, reasons)
    return Beside([*joint.values(), *apart], list(found.values()))


def _model_names(files: Sequence[PublishedTask]) -> dict[object, str]:
    """Name each file's model, by the file's path, with its folder if the model has several."""
    folders = Counter(name for name, _ in {(file.model.name, file.path.parent) for file in files})
    names: dict[object, str] = {}
    for file in files:
        name, folder = file.model.name, file.path.parent.name
        version = folder[:8] if folder == file.model.revision else folder
        names[file.path] = name if folders[name] == 1 else f"{name}@{version}"
    return names


def _matches(board: Board, files: Sequence[PublishedTask]) -> Iterator[_Match]:
    by_task = defaultdict(list)
    for file in files:
        by_task[task_key(file.name)].append(file)
    for place, (_, task, _) in enumerate(board.group.tasks):
        for ours in counterparts.of_task(task):
            for file in by_task[task_key(ours.name)]:
                if board.metric in file.scores.get(ours.part, {}):
                    yield _Match(place, ours, file)


def _obstacle(board: Board, match: _Match) -> str:
    """Say why a published score may not be ranked with a board's, or nothing if it may."""
    score = board.group.tasks[match.place].score
    _, ours, file = match
    obstacles = []
    if not query_count.fits(file.scores[ours.part], score.counts.queries):
        obstacles.append("these scores are of another number of queries")
    if file.revision not in ours.revisions:
        obstacles.append("the data is not known to be the same")
    if score.protocol != counterparts.PROTOCOL:
        obstacles.append("yours were not scored with --protocol mteb")
    return "; ".join(obstacles)


def _gaps(board: Board, matches: Sequence[_Match]) -> Iterator[Gap]:
    """Yield the gaps of each result's first index, which is usually the uncompressed one."""
    for row, entry in zip(board.rows, board.group.entries, strict=True):
        manifest = entry.result.manifest
        for place, counterpart, file in matches:
            _, task, score = entry.scores[place]
            is_first = score.index == task.results[0].index
            if is_first and counterparts.is_same_model(manifest, file.model):
                ours = OurScore(row.name, manifest, task, score)
                yield gaps.between(ours, counterpart, file, board.metric)


def _joint_tables(
    board: Board, same: Sequence[_Match], names: dict[object, str]
) -> Iterator[tuple[Ranked, set[str]]]:
    """Yield a table for each of MTEB's tasks, after one for their mean, with the files in it."""
    by_task = defaultdict(list)
    for match in same:
        by_task[match.published.name].append(match)
    scopes = []
    if len({frozenset(match.place for match in each) for each in by_task.values()}) > 1:
        scopes.append((board.group.title, dict(enumerate(board.group.weights)), same))
    for name, matches in by_task.items():
        parts = {match.place: match.counterpart.part for match in matches}
        weights = dict.fromkeys(parts, 1 / len(parts))
        scopes.append((_title(name, list(parts.values())), weights, matches))
    for title, weights, in_scope in scopes:
        theirs = list(_published_lines(in_scope, weights, board.metric, names))
        queries = sum(board.group.tasks[place].score.counts.queries for place in weights)
        lines = _best_first([*_our_lines(board, weights), *theirs])
        if theirs:
            yield Ranked(title, board.metric, queries, None, lines), {line.path for line in theirs}


def _our_lines(board: Board, weights: dict[int, float]) -> Iterator[Line]:
    tasks = board.group.task_names
    for row in board.rows:
        value = fsum(weight * row.tasks[tasks[place]] for place, weight in weights.items())
        yield Line(row.name, value, row.path, False, row.index, row.result_id, row.trusted)


def _published_lines(
    matches: Sequence[_Match], weights: dict[int, float], metric: str, names: dict[object, str]
) -> Iterator[Line]:
    """Yield the mean of each model that has a score on every one of the weighted tasks."""
    by_model: dict[str, dict[int, _Match]] = defaultdict(dict)
    for match in matches:
        by_model[names[match.published.path]].setdefault(match.place, match)
    for name, by_place in by_model.items():
        if by_place.keys() == weights.keys():
            paths = [match.published.path for match in by_place.values()]
            value = fsum(
                weights[place] * file.scores[counterpart.part][metric]
                for place, counterpart, file in by_place.values()
            )
            yield Line(
                name, value, str(paths[0] if len(set(paths)) == 1 else paths[0].parent), True
            )


def _tables_apart(
    files: Sequence[PublishedTask],
    names: dict[object, str],
    metric: str | None,
    reasons: dict[object, str],
) -> Iterator[Ranked]:
    """Yield a table for each task, revision, set of subsets and number of queries."""
    main = {row.name: row.main_score for rows in mteb.counterparts().values() for row in rows}
    alike = defaultdict(list)
    for file in map(_test_split, files):
        alike[file.name, file.revision or "", tuple(sorted(file.scores))].append(file)
    for (name, revision, parts), candidates in sorted(alike.items()):
        chosen = metric or mteb.metric_named(main.get(name, DEFAULT_METRIC))
        scored = [file for file in candidates if all(chosen in one for one in file.scores.values())]
        for queries, members in _by_query_count(scored, parts):
            lines = [Line(names[f.path], _mean(f, chosen), str(f.path), True) for f in members]
            reason = next(filter(None, (reasons.get(file.path) for file in members)), "")
            title = _title(name, parts)
            yield Ranked(title, chosen, queries, revision or None, _best_first(lines), reason)


def _test_split(file: PublishedTask) -> PublishedTask:
    """Keep only a file's scores on the split `test`, or else on its first."""
    splits = [part.split for part in file.scores]
    split = "test" if "test" in splits else splits[0]
    return file._replace(scores={p: one for p, one in file.scores.items() if p.split == split})


def _by_query_count(
    files: Sequence[PublishedTask], parts: Sequence[PublishedPart]
) -> Iterator[tuple[int | None, list[PublishedTask]]]:
    """Split files by their numbers of queries. Each joins the greatest numbers that it fits."""
    least = ([query_count.least(file.scores[part]) or 0 for part in parts] for file in files)
    remaining = list(files)
    for counts in sorted({tuple(one) for one in least if all(one)}, reverse=True):
        members = [
            file
            for file in remaining
            if all(map(query_count.fits, (file.scores[part] for part in parts), counts))
        ]
        if members:
            yield sum(counts), members
            remaining = [file for file in remaining if file not in members]
    if remaining:
        yield None, remaining


def _mean(file: PublishedTask, metric: str) -> float:
    return fsum(metrics[metric] for metrics in file.scores.values()) / len(file.scores)


def _title(name: str, parts: Sequence[PublishedPart]) -> str:
    if len(parts) > 1:
        return f"{name}, mean of {len(parts)} subsets"
    return name if parts[0].subset == "default" else f"{name}, {parts[0].subset}"


def _best_first(lines: Sequence[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: -line.value)
