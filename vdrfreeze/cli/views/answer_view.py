"""Prints the result of `score --answers`."""

from functools import partial
from typing import NamedTuple

import msgspec

from vdrfreeze.answers.score_answers import Answered
from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.cli.command import Printout
from vdrfreeze.cli.views import data_view
from vdrfreeze.formats.answers import Answers, ScorerResult
from vdrfreeze.formats.manifest import Metrics

# The table's columns, in this order. --json has a few more metrics.
SHOWN_METRICS = (
    *("accuracy", "exact_match", "f1", "mean_grade"),
    *("success_rate", "mae", "mse", "hit@100", "hit@90", "hit@80"),
    *("text_edit", "formula_edit", "reading_order_edit", "teds", "cdm", "overall"),
)
MAX_FACET_ROWS = 40  # for all tasks together


class _Row(NamedTuple):
    label: terminal.Styled
    scorer: str
    expected: str
    metrics: Metrics


def output(answered: Answered) -> Printout:
    """Return what `score --answers` prints."""
    manifest, path, signer = answered
    document = msgspec.to_builtins(manifest)
    for task, shown in zip(manifest.tasks, document["tasks"], strict=True):
        shown["borrowed_name"] = identity.borrows_name(task)
    about = {"path": str(path), "signer": signer.fingerprint}
    return Printout(about | document, partial(_show, answered))


def _show(answered: Answered) -> None:
    """Print the metrics, the counts and the findings, and how to verify the result."""
    manifest, path, signer = answered
    terminal.show()
    _show_metrics(manifest)
    terminal.show()
    for number, task in enumerate(manifest.tasks):
        tally = msgspec.structs.asdict(task.counts)
        counts = ", ".join(f"{count:,} {name}" for name, count in tally.items())
        if task.official and task.official.queries:
            counts += f" (official: {task.official.queries:,})"
        terminal.show_field("" if number else "Counts", f"{task.name}: {counts}")
    data_view.show_findings([(task.name, task.findings) for task in manifest.tasks], examples=0)
    parsing = [task.results[0] for task in manifest.tasks if task.spec.layout == "parsing"]
    if parsing:
        overall = "" if "overall" in parsing[0].metrics else "; there is no Overall without --cdm"
        terminal.show_field("Note", f"the scorer is ours, not the official one{overall}")
    if manifest.retrieval:
        terminal.show_field("Pages", f"from the retrieval {manifest.retrieval}")
    terminal.show_signed(manifest.result_id, path, signer.public_path)


def _show_metrics(manifest: Answers) -> None:
    """Print a row for each task and scorer, the first scorer's facets if few, and the means."""
    rows = []
    for task in manifest.tasks:
        name = identity.shown_name(task.name, task)
        for result in task.results:
            rows.append(_Row(name, result.scorer, f"{result.counts.expected:,}", result.metrics))
            facet_rows = _facet_rows(result) if result is task.results[0] else []
            if len(facet_rows) * len(manifest.tasks) <= MAX_FACET_ROWS:
                rows += facet_rows
    for name, mean in manifest.summary.items():
        shown = identity.shown_name(name, *(t for t in manifest.tasks if t.name in mean.tasks))
        rows.append(_Row((f"mean of {shown}", "bold"), "", "", mean.metrics))

    names = [name for name in SHOWN_METRICS if any(name in row.metrics for row in rows)]
    headers = ["task", "scorer", ">expected", *(f">{name.replace('_', ' ')}" for name in names)]
    table = []
    for label, scorer, expected, metrics in rows:
        figures = [f"{metrics[name]:,.4f}" if name in metrics else "-" for name in names]
        table.append([label, scorer, expected, *figures])
    terminal.show_table(headers, table)


def _facet_rows(result: ScorerResult) -> list[_Row]:
    """Return a row for each facet value that some questions have, but not all."""
    return [
        _Row(f"  {facet}={value}", "", f"{part.queries:,}", part.metrics)
        for facet, values in result.facets.items()
        for value, part in values.items()
        if part.queries < result.counts.expected
    ]
