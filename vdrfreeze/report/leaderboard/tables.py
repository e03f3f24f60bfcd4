"""Lays out a table of systems in words and figures, and writes it as CSV, Markdown or LaTeX."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vdrfreeze import text
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.report import document, index_words, latex
from vdrfreeze.report.columns import COLUMNS, COSTS, cells, spelt
from vdrfreeze.report.document import Block, Heading, Paragraph, Section, Table
from vdrfreeze.report.leaderboard import labels
from vdrfreeze.report.leaderboard.board import ALPHA, Board, Row
from vdrfreeze.report.leaderboard.choice import Choice

TIE_MARK = "*"
UNTRUSTED_MARK = "(untrusted)"
IMPORTED_MARK = "(imported)"


class Standing(NamedTuple):
    """A table of systems, with the choice that follows from it."""

    board: Board
    choice: Choice


def title(board: Board) -> str:
    """Say what a table ranks: the data, its size, the protocol, and a lone index."""
    group = board.group
    pages = sum(score.counts.pages for _, _, score in group.tasks)
    counts = f"{counted(board.queries, 'query')}, {counted(pages, 'page')}"
    protocol = "" if group.protocol == "standard" else f", {group.protocol} protocol"
    index = board.rows[0].index
    lone = f", index {index}" if _has_one_index(board) and index != "full" else ""
    return f"{group.title}: {counts}{protocol}{lone}"


def ranking(board: Board) -> Table:
    """Return a row for each system and index, without the columns that would say nothing."""
    reference = board.baseline or board.rows[0]
    has_rivals = len(board.rows) > 1
    columns = _names(board)
    ranked_by = f">{metric_title(board.metric)}"
    if board.labels.corrected:
        columns[ranked_by] = [f"{row.value:.4f}" for row in board.rows]
        ranked_by = ">corrected"
    columns[ranked_by] = [
        f"{TIE_MARK if row.tied_with_best and has_rivals else ''}{row.score:.4f}"
        for row in board.rows
    ]
    columns[">95% interval"] = ["{:.3f}-{:.3f}".format(*row.score_interval) for row in board.rows]
    if has_rivals:
        word = "baseline" if board.baseline else "best"
        columns[f">vs {word}"] = [
            word if row is reference else _difference(row) for row in board.rows
        ]
    if board.baseline:
        columns[">p"] = ["" if row is reference else _p(row.p_corrected) for row in board.rows]
    if any(row.less_judged for row in board.rows):
        columns[">judged"] = [f"{row.figures['judged']:.0%}" for row in board.rows]
    figures = [row.figures for row in board.rows]
    columns |= cells(figures, with_details=False)
    numbers: dict[str, Sequence[float | None]] = {
        f">{metric_title(board.metric)}": [row.value for row in board.rows],
        ">corrected": [row.corrected for row in board.rows],
        ">vs best": [row.difference for row in board.rows],
        ">vs baseline": [row.difference for row in board.rows],
        **{f">{one.title}": [row[one.key] for row in figures] for one in COLUMNS},
    }
    ranges = [(row.score_interval[0], row.score, row.score_interval[1]) for row in board.rows]
    return _table(columns)._replace(numbers=numbers, ranges={">95% interval": ranges})


def costs(board: Board) -> Table | None:
    """Return what each row costs beside its median time, if that is known of any."""
    figures = [row.figures for row in board.rows]
    known = spelt(figures, COSTS)
    numbers = {f">{one.title}": [row[one.key] for row in figures] for one in COSTS}
    return _table(_names(board) | known)._replace(numbers=numbers) if known else None


def costs_legend(board: Board) -> str:
    """Say what the times are, and where they were measured."""
    return (
        "A query's time is from its text to its ranking: the median, and for a slow one the 95th "
        f"percentile. The signer states them, for {board.machine or 'an unknown machine'}."
    )


def scores(board: Board, columns: Mapping[str, Sequence[float]]) -> Table:
    """Return a table of the board's systems, with a score for each in each of these columns."""
    numbers = {f">{header}": values for header, values in columns.items()}
    texts = {header: [f"{value:.4f}" for value in values] for header, values in numbers.items()}
    return _table(_names(board) | texts)._replace(numbers=numbers, is_shaded=True)


def by_task(board: Board, tasks: Sequence[str] = ()) -> Table:
    """Return systems by tasks, for these tasks or for all."""
    short = short_task_names(board)
    wanted = tasks or board.group.task_names
    return scores(board, {short[task]: [row.tasks[task] for row in board.rows] for task in wanted})


def short_task_names(board: Board) -> dict[str, str]:
    """Return each task's name without the family, if all tasks have the same one."""
    names = board.group.task_names
    families = {name.partition("/")[0] if "/" in name else None for name in names}
    has_one = len(families) == 1 and None not in families
    return {name: name.partition("/")[2] if has_one else name for name in names}


def legend(board: Board) -> Iterator[str]:
    """Yield a sentence for each mark in the table."""
    if len(board.rows) > 1:
        yield (
            f"{TIE_MARK} The best, and each row whose gap to it could be chance (at {ALPHA:.0%}, "
            "for the whole table). ± is that gap's 95% interval."
        )
    if indexes := index_words.legend(row.index for row in board.rows):
        yield indexes
    yield board.sample.units.method
    yield from labels.sentences(board.labels, board.queries)
    yield from _judging_themselves(board)
    if any(row.imported for row in board.rows):
        mark = "Every row was imported:" if _is_all_imported(board) else IMPORTED_MARK
        yield f"{mark} vectors or rankings made elsewhere, by whatever model their signer says."
    yield from _text_differences(board)
    elsewhere = [
        r.name for r in board.rows if r.figures["seconds_per_query"] and not board.seconds(r)
    ]
    if elsewhere:
        names = ", ".join(dict.fromkeys(elsewhere))
        yield f"Timed on another kind of machine, so that time is not compared: {names}."
    if board.group.changes:
        yield f"Since the version before: {'; '.join(board.group.changes)}."
    if any(row.rescore_bytes_per_page for row in board.rows):
        yield "On disk: a page's full vectors, which rescoring needs besides the index in memory."
    if not all(row.trusted for row in board.rows):
        yield (
            f"{UNTRUSTED_MARK} No key that you trust signed this result, or it failed a check. "
            "--key names a public key to trust."
        )


def as_csv(standings: Sequence[Standing], more: Sequence[Mapping[str, object]] = ()) -> str:
    """Return all rows, and then `more`, as one table of unrounded numbers."""
    records = [_record(row, choice) for board, choice in standings for row in board.rows]
    records += [
        {key: _cell(value) for key, value in record.items() if value is not None} for record in more
    ]
    out = io.StringIO()
    columns = list(dict.fromkeys(column for record in records for column in record))
    writer = csv.DictWriter(out, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue()


def as_markdown(standings: Sequence[Standing], more: Sequence[Section] = ()) -> str:
    """Return each table under a heading, followed by its legend and the choice, and then `more`."""
    blocks: list[Block] = []
    for heading, table, notes in (*map(_section, standings), *more):
        blocks += [Heading(heading, 3), table, *map(Paragraph, notes)]
    return document.markdown_blocks(blocks)


def as_latex(standings: Sequence[Standing], more: Sequence[Section] = ()) -> str:
    """Return a `table` for each, with the legend and the choice as its caption, and then `more`."""
    sections = (*map(_section, standings), *more)
    return latex.tables(
        (" ".join([f"{title}.", *notes]), table) for title, table, notes in sections
    )


def _section(standing: Standing) -> Section:
    board, choice = standing
    conclusion = " ".join([choice.headline, *choice.reasons])
    return Section(title(board), _whole(board), [*legend(board), conclusion])


def _whole(board: Board) -> Table:
    """Return the ranking with a column for each of several tasks, where width is no limit."""
    table = ranking(board)
    if len(board.values) == 1:
        return table
    tasks = by_task(board)
    first = len(_names(board))
    rows = [[*row, *more[first:]] for row, more in zip(table.rows, tasks.rows, strict=True)]
    return Table([*table.headers, *tasks.headers[first:]], rows)


def _names(board: Board) -> dict[str, list[str]]:
    """Return the columns that name the rows. A lone index is in the title instead."""
    names = [
        row.name
        + f" {IMPORTED_MARK}" * (row.imported and not _is_all_imported(board))
        + f" {UNTRUSTED_MARK}" * (not row.trusted)
        for row in board.rows
    ]
    if _has_one_index(board):
        return {"system": names}
    rows = zip(board.rows, board.group.entries, strict=True)
    return {
        "system": names,
        "index": [row.index if one.scores[0].score.has_vectors else "-" for row, one in rows],
    }


def _is_all_imported(board: Board) -> bool:
    return all(row.imported for row in board.rows)


def _text_differences(board: Board) -> Iterator[str]:
    """Say which systems read which text of the pages, if they did not all read the same."""
    readers: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for row, entry in zip(board.rows, board.group.entries, strict=True):
        for digests, mode in entry.texts.items():
            readers[digests][row.name] = mode
    for name, mode in readers.pop((), {}).items():
        readers[next((key for key in readers if mode in readers[key].values()), (mode,))][name] = (
            mode
        )
    if len(readers) > 1:
        parts = (
            ", ".join(f"{n} (--text {mode})" for n, mode in one.items()) for one in readers.values()
        )
        yield f"The rows read different text of the pages: {'; '.join(parts)}."


def _judging_themselves(board: Board) -> Iterator[str]:
    """Warn of a system whose model also wrote the questions or gave the grades."""
    makers = {name.rpartition(":")[2] for name in board.labels.judges + board.labels.drafters}
    for row, entry in zip(board.rows, board.group.entries, strict=True):
        lineage = entry.result.manifest.lineage
        if any(one.system.model.name.rpartition(":")[2] in makers for one in lineage):
            yield f"{row.name} uses the model that made the labels, which may favour it."


def _has_one_index(board: Board) -> bool:
    return len({row.index for row in board.rows}) == 1


def _table(columns: dict[str, list[str]]) -> Table:
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _difference(row: Row) -> str:
    """Write a difference with the longer arm of its interval."""
    arm = max(abs(end - row.difference) for end in row.difference_interval)
    return f"{row.difference:+.3f} ±{arm:.3f}"


def _p(p_value: float) -> str:
    return "<.001" if p_value < 0.001 else f"{p_value:.3f}"


def _record(row: Row, choice: Choice) -> dict[str, object]:
    record: dict[str, object] = {}
    for column, value in row.as_json().items():
        if isinstance(value, tuple):
            record[f"{column}_low"], record[f"{column}_high"] = value
        elif column.endswith("interval"):
            record[f"{column}_low"] = record[f"{column}_high"] = None
        elif column != "tasks":
            record[column] = _cell(value)
    record["chosen"] = row is choice.row
    if len(row.tasks) > 1:
        record |= {text.cell(f"task {name}"): value for name, value in row.tasks.items()}
    return record


def _cell(value: object) -> object:
    return text.cell(value) if isinstance(value, str) else value
