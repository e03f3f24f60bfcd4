"""The report's tables that say where systems differ: by task, facet, metric and query."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vdrfreeze.catalog import identity
from vdrfreeze.formats.manifest import TaskResult
from vdrfreeze.metrics import derived
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.parallel import batches
from vdrfreeze.progress import counted
from vdrfreeze.report import comparison
from vdrfreeze.report.document import Block, Fold, Heading, Paragraph, Table
from vdrfreeze.report.leaderboard import tables
from vdrfreeze.report.leaderboard.board import Board
from vdrfreeze.results.result import Result

OTHER_METRICS = ("ndcg@5", "ndcg@10", "recall@5", "recall@10", "mrr@10", "hit@1")
COLUMNS = 6  # of scores in one table, so that it fits on paper
MAX_FACET_VALUES = 24
MAX_OPEN_ROWS = 36  # in the facets that are shown without a click
MAX_FALLEN_QUERIES = 200  # listed for each index


def tasks(board: Board) -> Iterator[Block]:
    """Yield systems by tasks, if there are several."""
    if len(board.values) > 1:
        parts = [tables.by_task(board, part) for part in batches(board.group.task_names, COLUMNS)]
        title = f"{metric_title(board.metric)} on each of {len(board.values):,} tasks"
        yield Fold(title, parts, is_open=True)


def facets(board: Board) -> Iterator[Block]:
    """Yield systems by the values of each facet, over the queries of all tasks together."""
    labels = [
        {*judgment.facets, *_shared(task)}
        for task, _, judgments in board.group.judged()
        for judgment in judgments
    ]
    members: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, own in enumerate(labels):
        for facet, value in sorted(own):
            members[facet][value].append(number)
    values = np.concatenate(board.values)
    folds = []
    open_rows = 0
    for facet, by_value in sorted(members.items(), key=lambda item: (len(item[1]), item[0])):
        if len(by_value) == 1 and len(next(iter(by_value.values()))) == len(labels):
            continue  # it would repeat the table of systems
        sizes = Counter({value: len(queries) for value, queries in by_value.items()})
        columns = [
            (f"{value} ({size:,})", values[by_value[value]].mean(axis=0).tolist())
            for value, size in sizes.most_common(MAX_FACET_VALUES)
        ]
        parts: list[Block] = [tables.scores(board, dict(p)) for p in batches(columns, COLUMNS)]
        open_rows += len(parts) * len(board.rows)
        title = f"{metric_title(board.metric)} by {facet}"
        if len(sizes) > MAX_FACET_VALUES:
            title += f": the {MAX_FACET_VALUES} commonest of {len(sizes):,} values"
        folds.append(Fold(title, parts, is_open=open_rows <= MAX_OPEN_ROWS))
    if folds:
        note = "In brackets is the number of queries. A difference on a few of them may be chance."
        yield Paragraph(note, "quiet")
        yield from folds


def other_metrics(board: Board) -> Iterator[Block]:
    """Yield systems by the metrics that are most often asked for."""
    group = board.group
    columns = {
        metric_title(metric): [entry.mean(metric, group.weights) for entry in group.entries]
        for metric in OTHER_METRICS
    }
    yield Fold("Other metrics", [tables.scores(board, columns)])


def compression_damage(board: Board, texts: Mapping[tuple[int, str], str]) -> Iterator[Block]:
    """Yield what each index loses against the `full` index of the same result.

    `texts` has queries' texts, by the task's place and the query's id.
    """
    pairs = list(zip(board.rows, board.group.entries, strict=True))
    count_rows = []
    domain_rows = []
    fallen_rows = []
    for full_row, full in (pair for pair in pairs if pair[0].index == "full"):
        compressed = [(r, e) for r, e in pairs if r.path == full_row.path and r is not full_row]
        places = {task.name: place for place, (_, task, _) in enumerate(full.scores)}
        for row, entry in compressed:
            by_task = comparison.paired(full.scores, (one.outcomes() for one in entry.scores))
            damage = comparison.damage(by_task, board.metric)
            names = [row.name, row.index]
            counts = (damage.in_top_3, damage.stayed_in_top_3, len(damage.fell))
            count_rows.append([*names, *(f"{count:,}" for count in counts)])
            for domain, loss in damage.loss_by_domain.items():
                shown = identity.shown_name(domain, full.scores[0].task)
                is_task = identity.is_catalog_name(domain)
                domain_rows.append([*names, shown if is_task else domain, f"{-loss:+.4f}"])
            for move in damage.fell[:MAX_FALLEN_QUERIES]:
                query = texts.get((places[move.task], move.query), move.query)
                task = f"{board.group.task_names[places[move.task]]}: " if len(places) > 1 else ""
                ranks = [str(move.rank_a), str(move.rank_b or "over 100")]
                fallen_rows.append([*names, task + query, *ranks])
    if not count_rows:
        return
    key = (
        f"Of {counted(board.queries, 'query')}: those with a relevant page in the top 3 of the "
        "full index, those of them that stayed there, and those that fell out of the top 10."
    )
    blocks: list[Block] = [
        Paragraph(key, "quiet"),
        Table(["system", "index", ">in top 3", ">stayed", ">fell"], count_rows),
    ]
    if len(domain_rows) > len(count_rows):
        headers = ["system", "index", "domain", f">{metric_title(board.metric)} vs full"]
        blocks.append(Fold("By domain", [Table(headers, domain_rows)], is_printed=False))
    if fallen_rows:
        title = f"The queries that fell, at most {MAX_FALLEN_QUERIES} for each index"
        headers = ["system", "index", "query", ">rank in full", ">rank"]
        blocks.append(Fold(title, [Table(headers, fallen_rows)], is_printed=False))
    yield Fold("Queries that compression loses", blocks)


def simulated_scenes(results: Sequence[Result]) -> Iterator[Block]:
    """Yield what each simulated scene does to the score of the original pages."""
    rows = []
    for result in results:
        by_name = {task.name: task for task in result.manifest.tasks}
        for scene in derived.robustness(result.manifest):
            task = identity.shown_name(scene.task, by_name[scene.task])
            names = [result.name, scene.index, task, scene.protocol, scene.variant]
            rows.append([*names, f"{-scene.loss:+.4f}"])
    if rows:
        yield Heading("Simulated scenes")
        yield Table(["system", "index", "task", "protocol", "scene", ">nDCG@10 vs clean"], rows)


def _shared(task: TaskResult) -> list[tuple[str, str]]:
    """Return the facets that all of a task's queries have, and that its judgments leave out."""
    return [(facet, value) for facet, own in (task.shared_facets or {}).items() for value in own]
