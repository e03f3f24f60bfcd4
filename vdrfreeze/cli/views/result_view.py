"""Shows a new result: one table, the counts, where it lies, and how to verify it."""

from collections.abc import Iterator, Sequence

from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.cli.command import Printout
from vdrfreeze.cli.terminal import Styled
from vdrfreeze.cli.views import cost_view, data_view, survey_view
from vdrfreeze.formats.manifest import Manifest, MeanScore, Score, TaskResult
from vdrfreeze.metrics import derived, query, ties
from vdrfreeze.report import columns
from vdrfreeze.results.result import Result
from vdrfreeze.systems import kinds
from vdrfreeze.workflows.evaluate import Outcome


def output(outcome: Outcome, metrics: Sequence[str], costs: bool = False) -> Printout:
    """Return what `eval` prints. With `costs`, a second table gives time and memory."""
    outcome = outcome._replace(results=[one.with_metrics(metrics) for one in outcome.results])

    def show() -> None:
        if outcome.survey:
            survey_view.show(outcome.survey)
        elif len(outcome.results) == 1:
            _show_one(outcome, metrics, costs)
        else:
            from vdrfreeze.cli.views import leaderboard_view

            show_several(outcome, costs)
            leaderboard_view.show_results([result.path for result in outcome.results], metrics)

    return Printout(outcome.as_json(), show)


def _show_one(outcome: Outcome, metrics: Sequence[str], costs: bool) -> None:
    """Print a result. The columns are `metrics`, or else the tasks' own, nDCG@10 and recall@10."""
    (result,) = outcome.results
    manifest = result.manifest
    terminal.show()
    _show_scores(result, metrics)
    if losses := derived.robustness(manifest):
        terminal.show()
        _show_losses(losses)
    if costs:
        terminal.show()
        cost_view.show(manifest)
    terminal.show()
    _show_tasks(manifest)
    terminal.show_field("Encoder", kinds.class_of(manifest.system).summary(manifest))
    data_view.show_findings([(task.name, task.findings) for task in manifest.tasks], examples=0)
    for note in dict.fromkeys(_notes(manifest)):
        terminal.show_field("Note", note)
    history = max(manifest.run.history.values(), key=lambda seen: (seen.encoders, seen.settings))
    if history.encoders > 1:
        tried = f"{history.encoders:,} encoders in {history.settings:,} settings"
        terminal.show_field("History", f"this store has scored {tried} on the same test set")
    terminal.show_signed(manifest.result_id, result.path, outcome.public_key)


def show_several(outcome: Outcome, costs: bool = False) -> None:
    """Print what the results share, and then each with what is its own."""
    results = outcome.results
    first = results[0].manifest
    shared = [
        [finding for finding in same[0].findings if all(finding in t.findings for t in same)]
        for same in zip(*(result.manifest.tasks for result in results), strict=True)
    ]
    terminal.show()
    _show_tasks(first)
    names = [task.name for task in first.tasks]
    data_view.show_findings(list(zip(names, shared, strict=True)), examples=0)
    for result in results:
        manifest = result.manifest
        terminal.show()
        terminal.show_field("System", kinds.class_of(manifest.system).summary(manifest))
        own = [
            (task.name, [finding for finding in task.findings if finding not in shown])
            for task, shown in zip(manifest.tasks, shared, strict=True)
        ]
        data_view.show_findings(own, examples=0)
        for note in dict.fromkeys(_notes(manifest)):
            terminal.show_field("Note", note)
        terminal.show_path("Result", result.path)
        if costs and manifest.run.costs:
            terminal.show()
            cost_view.show(manifest)
    key = outcome.public_key
    arguments = [*(result.path for result in results), *(["--key", key] if key else [])]
    terminal.show()
    terminal.show_field("Verify", terminal.command("verify", *arguments))


def _show_tasks(manifest: Manifest) -> None:
    if len(manifest.tasks) == 1:
        terminal.show_field("Task", _shown_name(manifest.tasks[0]))
        terminal.show_field("Counts", data_view.in_words(manifest.tasks[0].counts))
    else:
        data_view.show_counts([(_shown_name(task), task.counts) for task in manifest.tasks])
        terminal.show()


def _show_losses(losses: Sequence[derived.Loss]) -> None:
    varied = [n for n in ("task", "protocol") if len({getattr(loss, n) for loss in losses}) > 1]
    rows = []
    for loss in losses:
        figures = [f"{loss.clean:.4f}", f"{loss.simulated:.4f}", f"{0 - loss.loss:+.4f}"]
        rows.append([*(getattr(loss, name) for name in varied), loss.variant, loss.index, *figures])
    terminal.show_table([*varied, "scene", "index", ">nDCG@10", ">simulated", ">change"], rows)


def _show_scores(result: Result, chosen: Sequence[str]) -> None:
    """Print the scores and then the averages, with only the columns that tell rows apart."""
    manifest = result.manifest
    tasks = manifest.tasks
    scores = [score for task in tasks for score in task.results]
    headlines = [task.spec.metric for task in tasks if query.is_metric(task.spec.metric)]
    metrics = list(dict.fromkeys(chosen or [*headlines, "ndcg@10", "recall@10"]))
    has_tasks = len(tasks) > 1
    has_protocols = any(score.protocol != "standard" for score in scores)
    keys = [(task.name, score.index, score.protocol) for _, task, score in result.scores()]
    by_score = [columns.figures([scored]) for scored in result.scores()]
    trade_offs = columns.cells(by_score, with_details=len(result.indexes) > 1)
    figures = {key: [cells[row] for cells in trade_offs.values()] for row, key in enumerate(keys)}

    def rows(
        name: Styled, results: Sequence[Score | MeanScore], task: str = ""
    ) -> Iterator[list[Styled]]:
        for number, result in enumerate(results):
            score = result if isinstance(result, Score) else None
            row: list[Styled] = ["" if number else name] if has_tasks else []
            row.append(result.index)
            if has_protocols:
                row += [result.protocol, f"{score.counts.queries:,}" if score else ""]
            for metric in metrics:
                row.append(
                    (f"{result.metrics[metric]:.4f}", "bold" if metric == metrics[0] else "")
                )
            blank = [""] * len(trade_offs)
            yield [*row, *figures.get((task, result.index, result.protocol), blank)]

    headers = ["task", "index"] if has_tasks else ["index"]
    if has_protocols:
        headers += ["protocol", ">queries"]
    headers += [f">{derived.metric_title(metric)}" for metric in metrics]
    headers += trade_offs
    table: list[list[Styled] | None] = [
        row for t in tasks for row in rows(_shown_name(t), t.results, t.name)
    ]
    if manifest.summary:
        table.append(None)
    for name, mean in manifest.summary.items():
        shown = identity.shown_name(name, *(task for task in tasks if task.name in mean.members))
        table += rows((f"mean of {shown}", "bold"), mean.results)
    terminal.show_table(headers, table)
    if ">on disk" in trade_offs:
        terminal.show((columns.ON_DISK, "dim"))


def _shown_name(task: TaskResult) -> str:
    return identity.shown_name(task.name, task)


def _notes(manifest: Manifest) -> Iterator[str]:
    for task in manifest.tasks:
        if task.spec.protocol:
            copy = task.name.partition("/")[0]
            yield f"{copy} has the pools on which {task.spec.protocol} scores this benchmark"
        if text := task.results[0].text:
            counts = ", ".join(f"{n:,} {source}" for source, n in text.pages.items())
            where = f"{task.name}: " if len(manifest.tasks) > 1 else ""
            yield f"{where}pages by the source of their text (--text {text.mode}): {counts}"
        for score in task.results:
            for note in score.notes:
                names_task = len(manifest.tasks) > 1 and note.startswith(ties.OPENING)
                yield f"{f'{task.name}, ' if names_task else ''}{score.index}: {note}"
    if "evie-138" in manifest.summary:
        yield "the mean of evie-138 is Avg4: the mean of its four families' means"
