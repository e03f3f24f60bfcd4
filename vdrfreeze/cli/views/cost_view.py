"""Prints what each index cost, and says why any figure is missing."""

from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.metrics import derived

FIGURES = ("of full", "nDCG kept", "build s", "latency ms", "queries/s", "memory MB")
CACHED = "cached"
CACHED_LEGEND = (
    "cached: not timed, since an earlier run or an index with the same vectors did the work."
)


def show(manifest: Manifest) -> None:
    """Print a row for each task and index. A figure that the system lacks gets no column."""
    if not manifest.run.costs:
        terminal.show((f"No costs are measured for {manifest.system.description}.", "dim"))
        return
    rows = [
        _row(manifest, task, score)
        for task in manifest.tasks
        for score in task.results
        if score.protocol == task.results[0].protocol
    ]
    names = ["task", "index"] if len(manifest.tasks) > 1 else ["index"]
    figures = [figure for figure in FIGURES if any(figure in row for row in rows)]
    cells = [[row.get(column, "-") for column in (*names, *figures)] for row in rows]
    terminal.show_table([*names, *(f">{figure}" for figure in figures)], cells)
    if any(CACHED in row.values() for row in rows):
        terminal.show((CACHED_LEGEND, "dim"))
    if any("-" in row for row in cells):
        terminal.show(("-: this machine does not tell, or `full` scores 0.", "dim"))
    if manifest.tasks[0].results[0].has_vectors and all(row["index"] != "full" for row in rows):
        terminal.show(
            ("Add `--index full` to see how much nDCG each index keeps, and its overlap.", "dim")
        )


def _row(manifest: Manifest, task: TaskResult, score: Score) -> dict[str, str]:
    """Return one index's cells by their columns' names."""

    def timed(value: float | None, form: str, scale: float = 1) -> str:
        return CACHED if value is None else format(value * scale, form)

    costs = manifest.run.costs[task.name][score.index]
    row = {
        "task": identity.shown_name(task.name, task),
        "index": score.index,
        "build s": timed(costs.build_seconds, ",.2f"),
        "latency ms": timed(costs.latency_seconds, ",.1f", 1e3),
        "queries/s": timed(costs.queries_per_second, ",.1f"),
    }
    if memory := [size for size in (costs.memory_bytes, costs.gpu_memory_bytes) if size]:
        row["memory MB"] = " + ".join(f"{size / 1e6:,.0f}" for size in memory)
    elif costs.latency_seconds is None:
        row["memory MB"] = CACHED
    if score.has_vectors:
        trade_off = derived.trade_off(task, score)
        if trade_off.ratio_to_full is not None:
            row["of full"] = f"{trade_off.ratio_to_full:.2%}"
        if trade_off.ndcg_kept is not None:
            row["nDCG kept"] = f"{trade_off.ndcg_kept:.1%}"
    return row
