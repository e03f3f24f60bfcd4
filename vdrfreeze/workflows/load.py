"""`vdrfreeze.load`: the rows of `show`, and each query's metrics, as Arrow tables."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from vdrfreeze.benchmarks import sensitive
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.paths import store_folder
from vdrfreeze.progress import Reporter
from vdrfreeze.report import exports
from vdrfreeze.report.columns import COLUMNS
from vdrfreeze.results.result import Scored
from vdrfreeze.workflows import show
from vdrfreeze.workspace.store.home import Store, open_for_reading


class Tables(NamedTuple):
    """Some results as tables."""

    rows: pa.Table  # one for each system and index, as in `show --json`
    queries: pa.Table  # one for each of those rows' queries, with all of its metrics


def load(paths: Sequence[Path], options: show.ShowOptions) -> Tables:
    """Rank results as `show` does. Raises the error of any result that it would leave out."""
    shown = show.show(paths, options, Reporter())
    if shown.left_out:
        raise shown.left_out[0]
    store = open_for_reading(store_folder(), Reporter())
    texts: dict[object, dict[str, str]] = {}
    rows = []
    queries = {}  # by score, since a result may be in more than one table
    for board, _ in shown.standings:
        for row, entry in zip(board.rows, board.group.entries, strict=True):
            rows.append(row.as_json())
            names = {"name": row.name, "result_id": row.result_id}
            for scored in entry.scores:
                lines = exports.query_rows([scored])
                key = (
                    scored.task.name,
                    scored.score.digests.judgments,
                    data_id(scored.task.spec, scored.task.files),
                )
                if key not in texts:
                    texts[key] = _texts(store, scored)
                table = pa.Table.from_pylist([names | line for line in lines])
                asked = map(texts[key].get, table["query"].to_pylist())
                table = table.append_column("text", pa.array(list(asked), pa.string()))
                queries[row.path, scored.task.name, row.index, row.protocol] = table
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    may_be_null = ["corrected", *(column.key for column in COLUMNS)]
    types = dict.fromkeys(may_be_null, pa.float64()) | {"tasks": pa.map_(pa.string(), pa.float64())}
    types["corrected_interval"] = pa.list_(pa.float64())
    return Tables(
        rows=pa.table({name: pa.array(cells, types.get(name)) for name, cells in columns.items()}),
        queries=pa.concat_tables(queries.values(), promote_options="default"),
    )


def _texts(store: Store, scored: Scored) -> dict[str, str]:
    """Return the queries' text by id, unless the task is sensitive or is not in the store."""
    with suppress(VdrfreezeError):
        if not sensitive.among(store, [scored.task]):
            return {query.id: query.text for query in scored.read(store).queries}
    return {}
