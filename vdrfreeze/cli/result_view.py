"""How a new result is shown: one table, the counts, where it lies, and how to verify it."""

from collections.abc import Iterator, Sequence

from vdrfreeze.cli import data_view, terminal
from vdrfreeze.cli.terminal import Styled
from vdrfreeze.formats.manifest import Manifest, MeanScore, Score
from vdrfreeze.metrics import derived
from vdrfreeze.metrics.derived import GIB_PER_MILLION, Loss
from vdrfreeze.workflows.results import Published

SPELLINGS = {"ndcg": "nDCG", "map": "MAP", "mrr": "MRR"}
ORIGINS = {
    "external": "an external encoder",
    "imported-vectors": "imported vectors",
    "imported-run": "an imported run",
}
TEXT_FAMILIES = ("ocr", "text-layer")


def show(published: Published, as_json: bool, costs: bool = False) -> None:
    claims, path, signer = published
    if as_json:
        terminal.show_json(published.as_json())
        return
    terminal.show()
    _show_scores(claims)
    if losses := derived.robustness(claims):
        terminal.show()
        _show_losses(losses)
    if costs:
        terminal.show()
        _show_costs(claims)
    terminal.show()
    if len(claims.tasks) == 1:
        terminal.show_field("Task", claims.tasks[0].name)
        terminal.show_field("Counts", data_view.in_words(claims.tasks[0].counts))
    else:
        data_view.show_counts([(task.name, task.counts) for task in claims.tasks])
        terminal.show()
    terminal.show_field("Encoder", _encoder(claims))
    data_view.show_findings([(task.name, task.findings) for task in claims.tasks], examples=0)
    for note in dict.fromkeys(_notes(claims)):
        terminal.show_field("Note", note)
    most = max(claims.run.history.values(), key=lambda seen: (seen.encoders, seen.settings))
    if most.encoders > 1:
        seen = f"{most.encoders:,} encoders in {most.settings:,} settings"
        terminal.show_field("History", f"this store has scored {seen} on the same test set")
    terminal.show_signed(claims.result_id, path, signer.public_path)


def _show_losses(losses: Sequence[Loss]) -> None:
    varied = [n for n in ("task", "protocol") if len({getattr(row, n) for row in losses}) > 1]
    rows = (
        [
            *(getattr(r, n) for n in varied),
            r.variant,
            r.index,
            f"{r.clean:.4f}",
            f"{r.simulated:.4f}",
            f"{r.loss:+.4f}",
        ]
        for r in losses
    )
    terminal.show_table([*varied, "scene", "index", ">clean nDCG@10", ">simulated", ">loss"], rows)


def _show_scores(claims: Manifest) -> None:
    scores = [score for task in claims.tasks for score in task.results]
    headlines = [task.spec.metric for task in claims.tasks if task.spec.metric in scores[0].metrics]
    metrics = list(dict.fromkeys([*headlines, "ndcg@10", "recall@10"]))
    has_tasks = len(claims.tasks) > 1
    has_protocols = any(score.protocol != "standard" for score in scores)
    has_sizes = scores[0].bytes_per_page is not None

    def rows(name: Styled, results: Sequence[Score | MeanScore]) -> Iterator[list[Styled]]:
        for place, result in enumerate(results):
            row: list[Styled] = [name if place == 0 else ""] if has_tasks else []
            row.append(result.index)
            if has_protocols:
                row += [
                    result.protocol,
                    f"{result.counts.queries:,}" if isinstance(result, Score) else "",
                ]
            row += [
                (f"{result.metrics[m]:.4f}", "bold" if m == metrics[0] else "") for m in metrics
            ]
            if has_sizes:
                size = result.bytes_per_page if isinstance(result, Score) else None
                row += (
                    ["", ""] if size is None else [f"{size:,.0f}", f"{size * GIB_PER_MILLION:,.2f}"]
                )
            yield row

    headers = [*(["task"] if has_tasks else []), "index"]
    headers += ["protocol", ">queries"] if has_protocols else []
    headers += [f">{_spelt(metric)}" for metric in metrics]
    headers += [">bytes/page", ">GiB/million pages"] if has_sizes else []
    of_tasks = [row for task in claims.tasks for row in rows(task.name, task.results)]
    of_means = [
        row
        for name, mean in claims.summary.items()
        for row in rows((f"mean of {name}", "bold"), mean.results)
    ]
    terminal.show_table(headers, [*of_tasks, *([None, *of_means] if of_means else [])])


def _show_costs(claims: Manifest) -> None:
    def shown(value: float | None, form: str, scale: float = 1) -> str:
        return "-" if value is None else format(value * scale, form)

    has_tasks = len(claims.tasks) > 1
    rows = []
    for task in claims.tasks:
        for score in (s for s in task.results if s.protocol == task.results[0].protocol):
            trade, costs = derived.trade_off(task, score), claims.run.costs[task.name][score.index]
            memory = [costs.memory_bytes, *filter(None, [costs.gpu_memory_bytes])]
            rows.append(
                [
                    *([task.name] if has_tasks else []),
                    score.index,
                    shown(trade.ratio_to_full, ".2%"),
                    shown(trade.ndcg_kept, ".1%"),
                    shown(costs.build_seconds, ",.2f"),
                    shown(costs.latency_seconds, ",.1f", 1e3),
                    shown(costs.queries_per_second, ",.1f"),
                    " + ".join(shown(size, ",.0f", 1e-6) for size in memory),
                ]
            )
    headers = ["of full", "nDCG kept", "build s", "latency ms", "queries/s", "memory MB"]
    terminal.show_table(
        [*(["task"] if has_tasks else []), "index", *(f">{h}" for h in headers)], rows
    )
    if any("-" in row for row in rows):
        terminal.show(("Stored work is not timed, and nDCG kept needs --index full.", "dim"))


def _spelt(metric: str) -> str:
    measure, _, cutoff = metric.partition("@")
    return f"{SPELLINGS.get(measure, measure)}@{cutoff}"


def _encoder(claims: Manifest) -> str:
    encoder = claims.system
    if encoder.kind in ORIGINS:
        return f"{ORIGINS[encoder.kind]} ({encoder.name})"
    if encoder.settings.get("family") in TEXT_FAMILIES:
        return f"{encoder.name}, a text baseline: it sees no charts or layout"
    return f"{encoder.name} on {claims.run.provider}"


def _notes(claims: Manifest) -> Iterator[str]:
    for task in claims.tasks:
        if task.spec.protocol:
            copy = task.name.partition("/")[0]
            yield f"{copy} has the pools on which {task.spec.protocol} scores this benchmark"
        yield from (f"{score.index}: {note}" for score in task.results for note in score.notes)
    if "evie-138" in claims.summary:
        yield "the mean of evie-138 is Avg4: the mean of its four families' means"
