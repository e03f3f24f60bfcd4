"""Shows what `eval` and `run` did: results, their costs, a survey or a dry run."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import asdict, replace

from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.cli.command import Printout
from vdrfreeze.cli.terminal import Styled
from vdrfreeze.cli.views import data_view, leaderboard_view
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import Manifest, MeanScore, Score, TaskResult
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.metrics import derived, query, ties
from vdrfreeze.models.forecast import Forecast, Traffic
from vdrfreeze.progress import counted, in_bytes
from vdrfreeze.report import columns, index_words
from vdrfreeze.results.result import Result
from vdrfreeze.systems import kinds
from vdrfreeze.workflows import evaluate
from vdrfreeze.workflows.dry_run import DryRun
from vdrfreeze.workflows.evaluate import Evaluated
from vdrfreeze.workflows.survey import Survey

FIGURES = ("of full", "nDCG kept", "build s", "latency ms", "queries/s", "memory MB")
CACHED = "cached"
CACHED_LEGEND = (
    "cached: not timed, since an earlier run or an index with the same vectors did the work."
)
NEXT = (
    "Either writes judgments.csv beside your queries. Or set the sheet's relevance to 1 where the "
    "page answers the query and to 0 where it does not, and save it as questions.csv. Then run the "
    "same command again."
)
MAX_PROBLEMS = 5


def of_evaluation(outcome: Evaluated, metrics: Sequence[str], costs: bool = False) -> Printout:
    """Return what `eval` prints. With `costs`, a second table gives time and memory."""
    outcome = outcome._replace(results=[one.with_metrics(metrics) for one in outcome.results])

    def show() -> None:
        if outcome.survey:
            _show_survey(outcome.survey)
        elif len(outcome.results) == 1:
            _show_one(outcome, metrics, costs)
        else:
            from vdrfreeze.cli.views import leaderboard_view

            _show_several(outcome, costs)
            leaderboard_view.show_results([result.path for result in outcome.results], metrics)

    return Printout(outcome.as_json(), show)


def _show_one(outcome: Evaluated, metrics: Sequence[str], costs: bool) -> None:
    """Print a result. The columns are `metrics`, or else the tasks' own, nDCG@10 and recall@10."""
    (result,) = outcome.results
    manifest = result.manifest
    terminal.show()
    _show_tasks(manifest)
    terminal.show_field("System", kinds.class_of(manifest.system).summary(manifest))
    data_view.show_findings([(task.name, task.findings) for task in manifest.tasks], examples=0)
    terminal.show_list("Note", dict.fromkeys(_notes(manifest)))
    history = max(manifest.run.history.values(), key=lambda seen: (seen.encoders, seen.settings))
    if history.encoders > 1:
        tried = f"{history.encoders:,} encoders in {history.settings:,} settings"
        terminal.show_field("History", f"this store has scored {tried} on the same test set")
    terminal.show_signed(manifest.result_id, result.path, outcome.public_key)
    if costs:
        terminal.show()
        _show_costs(manifest)
    terminal.show()
    _show_scores(result, metrics)
    if losses := derived.robustness(manifest):
        terminal.show()
        _show_losses(losses)


def _show_several(outcome: Evaluated, costs: bool = False) -> None:
    """Print each finding and note once, with the systems that it is about unless that is all."""
    results = outcome.results
    terminal.show()
    _show_tasks(results[0].manifest)
    data_view.show_findings(_findings_of_all(results), examples=0)
    names_by_note = defaultdict(list)
    for result in results:
        for note in dict.fromkeys(_notes(result.manifest)):
            names_by_note[note].append(result.name)
    notes = [_about(names, results) + note for note, names in names_by_note.items()]
    if all(_reads_only_text(result.manifest) for result in results):
        notes.append("every system here reads only text, and sees no charts or layout")
    terminal.show_list("Note", notes)
    for result in results if costs or terminal.is_verbose() else ():
        terminal.show()
        summary = kinds.class_of(result.manifest.system).summary(result.manifest)
        terminal.show_field("System", summary)
        terminal.show_path("Result", result.path)
        if costs and result.manifest.run.costs:
            terminal.show()
            _show_costs(result.manifest)
    folder, *others = {result.path.parent for result in results}
    paths = [result.path for result in results]
    is_whole = not others and set(folder.glob("[!.]*")) == set(paths)
    named = f"{shlex.quote(str(folder))}/*" if is_whole else shlex.join(map(str, paths))
    key = f" --key {shlex.quote(str(outcome.public_key))}" if outcome.public_key else ""
    terminal.show_field("Verify", terminal.Verbatim(f"vdrfreeze verify {named}{key}", "bold"))


def _findings_of_all(results: Sequence[Result]) -> list[tuple[str, list[Finding]]]:
    found: dict[tuple[str, str, int], tuple[Finding, list[str]]] = {}
    for result in results:
        for task in result.manifest.tasks:
            for one in task.findings:
                found.setdefault((task.name, one.kind, one.count), (one, []))[1].append(result.name)
    return [
        (task, [replace(one, message=_about(names, results) + one.message)])
        for (task, _, _), (one, names) in found.items()
    ]


def _about(names: Sequence[str], results: Sequence[Result]) -> str:
    first_stages = {result.name for result in results if not result.manifest.parents}
    return "" if first_stages.issubset(names) and names[1:] else f"{', '.join(names)}: "


def _reads_only_text(manifest: Manifest) -> bool:
    traits = [one.system.traits for one in manifest.lineage]
    return any(one.reads_text for one in traits) and not any(
        one.renders or one.is_imported for one in traits
    )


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
    has_vectors = scores[0].has_vectors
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
            row.append(result.index if has_vectors else manifest.name)
            if has_protocols:
                row += [result.protocol, f"{score.counts.queries:,}" if score else ""]
            for metric in metrics:
                row.append(
                    (f"{result.metrics[metric]:.4f}", "bold" if metric == metrics[0] else "")
                )
            blank = [""] * len(trade_offs)
            yield [*row, *figures.get((task, result.index, result.protocol), blank)]

    headers = ["task"] * has_tasks + ["index" if has_vectors else "system"]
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
    if legend := index_words.legend(result.indexes if has_vectors else ()):
        terminal.show((legend, "dim"))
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
            if text.chunking:
                yield f"{where}a page scores as its best chunk of {text.chunking.chunk:,} words"
            yield f"{where}pages by the source of their text (--text {text.mode}): {counts}"
        for score in task.results:
            for note in score.notes:
                names_task = len(manifest.tasks) > 1 and note.startswith(ties.OPENING)
                about = [task.name] * names_task + [score.index] * (len(task.results) > 1)
                yield f"{', '.join(about)}: {note}" if about else note
    if "evie-138" in manifest.summary:
        yield "the mean of evie-138 is Avg4: the mean of its four families' means"


def _show_costs(manifest: Manifest) -> None:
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


def _show_survey(survey: Survey) -> None:
    """Print each index's size and overlap, without the columns that would say nothing."""
    rows = survey.rows
    shown = {"system": [row.system for row in rows], "index": [row.index for row in rows]}
    shown |= columns.cells(list(map(asdict, rows)), with_details=True)
    terminal.show()
    terminal.show_table(list(shown), zip(*shown.values(), strict=True))
    if ">on disk" in shown:
        terminal.show((columns.ON_DISK, "dim"))
    terminal.show()
    terminal.show((survey.note, "bold"))
    terminal.show()
    terminal.show_field("Task", survey.task)
    counts = f"{counted(survey.queries, 'query')}, {counted(survey.pages, 'page')}"
    terminal.show_field("Counts", counts)
    data_view.show_findings([(survey.task, survey.findings)], examples=0)
    terminal.show_path("Sheet", survey.sheet)
    folder = Path(survey.sheet).parent
    terminal.show_field("Next", terminal.command("label", folder))
    terminal.show_field("or", terminal.command("judge", folder, "--model", "MODEL"))
    terminal.show_field("", NEXT)


def of_experiment(
    outcome: Evaluated,
    failures: Mapping[str, VdrfreezeError],
    verdicts: Sequence[Verdict],
    metrics: Sequence[str],
) -> Printout:
    """Return what `run` prints. `verdicts` has one for each result, or none with no policy."""
    document = {
        "ok": not failures and all(verdict.ok for verdict in verdicts),
        "results": [evaluate.as_json(result.with_metrics(metrics)) for result in outcome.results],
        "failed": [{"name": name, **terminal.error_document(e)} for name, e in failures.items()],
        "verdicts": verdicts,
        **({"survey": outcome.survey} if outcome.survey else {}),
    }
    codes = [error.exit_code for error in failures.values()]
    codes += [(CheckFailed if v.failed else Unavailable).exit_code for v in verdicts if not v.ok]
    return Printout(
        document,
        partial(_show_experiment, outcome, failures, verdicts, metrics),
        min(codes, default=0),
    )


def _show_experiment(
    outcome: Evaluated,
    failures: Mapping[str, VdrfreezeError],
    verdicts: Sequence[Verdict],
    metrics: Sequence[str],
) -> None:
    results = outcome.results
    if outcome.survey:
        _show_survey(outcome.survey)
    elif results:
        _show_several(outcome)
    if verdicts or failures:
        terminal.show()
    for result, verdict in zip(results, verdicts, strict=False):
        _show_verdict(str(result.manifest.run.name), verdict)
    for name, error in failures.items():
        terminal.show_field("Failed", (name, "bold red"), f": {error.problem}")
    barred = {verdict.result_id for verdict in verdicts if verdict.failed}
    if passed := [one.path for one in results if one.manifest.result_id not in barred]:
        leaderboard_view.show_results(passed, metrics)
    if barred and passed:
        terminal.show("What does not meet the policy is not in this choice. `show` ranks all.")


def _show_verdict(name: str, verdict: Verdict) -> None:
    if verdict.ok:
        terminal.show_field("Policy", f"{name} ", ("meets it", "green"))
        return
    outcome = ("does not meet it", "bold red") if verdict.failed else ("was not checked", "yellow")
    terminal.show_field("Policy", f"{name} ", outcome)
    levels = [level for level in verdict.levels if level.name != "policy"]
    problems = [line for check in (*levels, *verdict.rules) for line in check.problems]
    for line in problems[:MAX_PROBLEMS]:
        terminal.show_field("", f"  {line}")


def of_dry_run(found: DryRun) -> Printout:
    """Return what a dry run prints. Its exit code says whether the run would fit."""
    return Printout(
        found, partial(_show_dry_run, found), 0 if found.fits else Unavailable.exit_code
    )


def _show_dry_run(found: DryRun) -> None:
    downloads = [
        f"{one.source}: {counted(one.files, 'file')}, {in_bytes(one.bytes)}"
        for one in found.downloads
    ]
    terminal.show_list("Download", downloads or ["nothing"])
    terminal.show_list("Encode", (f"{one.name}: {_work(one.forecast)}" for one in found.systems))
    sent = [(one.name, one.forecast.traffic) for one in found.systems if one.forecast]
    terminal.show_list("Send", (f"{name}: {_traffic(own)}" for name, own in sent if own))
    if found.uncounted_tasks:
        tasks = counted(len(found.uncounted_tasks), "task")
        terminal.show_field("", f"and {tasks} whose size is not known before the download")
    is_whole = not found.uncounted_tasks and all(one.forecast for one in found.systems)
    needed = f"{'about' if is_whole else 'more than'} {in_bytes(found.disk_bytes)}"
    fits = ("", "") if found.fits else (": it does not fit", "bold red")
    terminal.show_field("Disk", f"{needed}, with {in_bytes(found.free_bytes)} free", fits)
    terminal.show(("This was a dry run: nothing was sent, stored or signed.", "dim"))


def _work(forecast: Forecast | None) -> str:
    if forecast is None:
        return "not known before its model is downloaded"
    amounts = {"page": forecast.pages, "query": forecast.queries, "pair": forecast.pairs}
    work = ", ".join(counted(amount, noun) for noun, amount in amounts.items() if amount)
    if forecast.vector_bytes:
        work += f", about {in_bytes(forecast.vector_bytes)} of vectors"
    return f"up to {work}" if work else "nothing"


def _traffic(sent: Traffic) -> str:
    content = f"{counted(sent.pages, 'page')} and {counted(sent.queries, 'query')}"
    tokens = f", about {counted(sent.tokens, 'token')} of text" if sent.tokens else ""
    cost = "" if sent.cost is None else f", at a cost of about {sent.cost:,.4g}"
    return f"up to {content} to {sent.host}, in {counted(sent.requests, 'request')}{tokens}{cost}"
