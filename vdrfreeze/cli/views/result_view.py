"""Shows a new result: one table, the counts, where it lies, and how to verify it."""

from collections.abc import Iterator, Sequence

from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.cli.terminal import Styled
from vdrfreeze.cli.views import cost_view, data_view
from vdrfreeze.encoders.families import TEXT_FAMILIES
from vdrfreeze.formats.manifest import Manifest, MeanScore, Score, TaskResult
from vdrfreeze.metrics import derived, query, ties
from vdrfreeze.report import overlap
from vdrfreeze.workflows import evaluate
from vdrfreeze.workflows.evaluate import Published

ON_DISK = (
    "bytes/page is what the first stage needs in memory. Rescoring also keeps the bytes of each "
    "page's full vectors on disk, and reads those of its N candidates."
)


def show_all(
    results: Sequence[Published], as_json: bool, costs: bool = False, metrics: Sequence[str] = ()
) -> None:
    """Print the results of one `eval`. Several end with one table of them all."""
    if as_json:
        terminal.show_json(evaluate.as_json(results))
    elif len(results) == 1:
        show(results[0], as_json, costs, metrics)
    else:
        from vdrfreeze.cli.views import leaderboard_view

        show_several(results, costs)
        leaderboard_view.show_results([result.path for result in results], metrics)


def show(
    published: Published, as_json: bool, costs: bool = False, metrics: Sequence[str] = ()
) -> None:
    """Print a result. With `costs`, a second table gives each index's time and memory.

    The columns are `metrics`, or else the tasks' own, nDCG@10 and recall@10.
    """
    manifest, path, signer = published
    if as_json:
        terminal.show_json(published.as_json())
        return
    terminal.show()
    _show_scores(published, metrics)
    if losses := derived.robustness(manifest):
        terminal.show()
        _show_losses(losses)
    if costs:
        terminal.show()
        cost_view.show(manifest)
    terminal.show()
    _show_tasks(manifest)
    terminal.show_field("Encoder", _describe_system(manifest))
    data_view.show_findings([(task.name, task.findings) for task in manifest.tasks], examples=0)
    for note in dict.fromkeys(_notes(manifest)):
        terminal.show_field("Note", note)
    history = max(manifest.run.history.values(), key=lambda seen: (seen.encoders, seen.settings))
    if history.encoders > 1:
        tried = f"{history.encoders:,} encoders in {history.settings:,} settings"
        terminal.show_field("History", f"this store has scored {tried} on the same test set")
    terminal.show_signed(manifest.result_id, path, signer.public_path)


def show_several(results: Sequence[Published], costs: bool = False) -> None:
    """Print what the results share, and then each with what is its own."""
    first = results[0].manifest
    shared = [
        [finding for finding in same[0].findings if all(finding in t.findings for t in same)]
        for same in zip(*(result.manifest.tasks for result in results), strict=True)
    ]
    terminal.show()
    _show_tasks(first)
    names = [task.name for task in first.tasks]
    data_view.show_findings(list(zip(names, shared, strict=True)), examples=0)
    for manifest, path, _ in results:
        terminal.show()
        terminal.show_field("System", _describe_system(manifest))
        own = [
            (task.name, [finding for finding in task.findings if finding not in shown])
            for task, shown in zip(manifest.tasks, shared, strict=True)
        ]
        data_view.show_findings(own, examples=0)
        for note in dict.fromkeys(_notes(manifest)):
            terminal.show_field("Note", note)
        terminal.show_path("Result", path)
        if costs and manifest.run.costs:
            terminal.show()
            cost_view.show(manifest)
    key = results[0].signer.public_path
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


def _show_scores(published: Published, chosen: Sequence[str]) -> None:
    """Print the scores and then the averages, with only the columns that tell rows apart."""
    manifest = published.manifest
    tasks = manifest.tasks
    scores = [score for task in tasks for score in task.results]
    headlines = [task.spec.metric for task in tasks if task.spec.metric in query.NAMES]
    metrics = list(dict.fromkeys(chosen or [*headlines, "ndcg@10", "recall@10"]))
    idle = derived.idle_indexes(manifest)
    has_tasks = len(tasks) > 1
    has_protocols = any(score.protocol != "standard" for score in scores)
    has_two_stages = any(derived.rescore_bytes_per_page([score]) for score in scores)
    trade_offs, figures = _trade_offs(published, has_two_stages)

    def rows(
        name: Styled, results: Sequence[Score | MeanScore], task: str = ""
    ) -> Iterator[list[Styled]]:
        for number, result in enumerate(one for one in results if one.index not in idle):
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
    if has_two_stages:
        terminal.show((ON_DISK, "dim"))


def _shown_name(task: TaskResult) -> str:
    return identity.shown_name(task.name, task)


def _trade_offs(
    published: Published, has_two_stages: bool
) -> tuple[list[str], dict[tuple[str, str, str], list[str]]]:
    """Return the headers for overlaps and sizes, and their cells by task, index and protocol."""
    manifest = published.manifest
    scores = {(t.name, s.index, s.protocol): s for t in manifest.tasks for s in t.results}
    sizes = [score.bytes_per_page for score in scores.values()]
    columns: dict[str, list[str]] = {}
    overlaps = published.overlaps()
    shown_indexes = {index for _, index, _ in scores} - derived.idle_indexes(manifest)
    if len(shown_indexes) > 1 and None not in overlaps.values():
        columns[f">{overlap.TITLE}"] = [f"{overlaps[key]:.1%}" for key in scores]
    if None not in sizes:
        columns[">bytes/page"] = [f"{size:,.0f}" for size in sizes]
    if has_two_stages:
        on_disk = (derived.rescore_bytes_per_page([score]) for score in scores.values())
        columns[">on disk"] = [f"{size:,.0f}" if size else "-" for size in on_disk]
    elif None not in sizes:
        in_gib = ((size or 0) * derived.GIB_PER_MILLION for size in sizes)
        columns[">GiB/million pages"] = [f"{size:,.2f}" for size in in_gib]
    cells = {key: [column[row] for column in columns.values()] for row, key in enumerate(scores)}
    return list(columns), cells


def _describe_system(manifest: Manifest) -> str:
    system = manifest.system
    if system.traits.is_library:
        shown = ("reads", "dtype", "attention", "pages.most_tokens", "pages.windows", "similarity")
        settings = [f"{name}={system.settings[name]}" for name in shown if name in system.settings]
        return f"{system.name} on {system.origin.get('device')} ({', '.join(settings)})"
    if system.kind == "bm25":
        return f"{system.name}, a text baseline: it sees no charts or layout"
    if not system.traits.is_package:
        return f"{system.traits.description} ({system.name})"
    if system.settings.get("family") in TEXT_FAMILIES:
        return f"{system.name}, a text baseline: it sees no charts or layout"
    return f"{system.name} on {manifest.run.provider}"


def _notes(manifest: Manifest) -> Iterator[str]:
    idle = derived.idle_indexes(manifest)
    for task in manifest.tasks:
        if task.spec.protocol:
            copy = task.name.partition("/")[0]
            yield f"{copy} has the pools on which {task.spec.protocol} scores this benchmark"
        if text := task.results[0].text:
            counts = ", ".join(f"{n:,} {source}" for source, n in text.pages.items())
            where = f"{task.name}: " if len(manifest.tasks) > 1 else ""
            yield f"{where}pages by the source of their text (--text {text.mode}): {counts}"
        for score in (score for score in task.results if score.index not in idle):
            for note in score.notes:
                names_task = len(manifest.tasks) > 1 and note.startswith(ties.OPENING)
                yield f"{f'{task.name}, ' if names_task else ''}{score.index}: {note}"
    if "evie-138" in manifest.summary:
        yield "the mean of evie-138 is Avg4: the mean of its four families' means"
