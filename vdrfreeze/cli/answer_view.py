"""How scored predictions are shown."""

import msgspec

from vdrfreeze.cli import data_view, terminal
from vdrfreeze.formats.answers import Answers
from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.workflows.answering import Answered

# In this order. --json has a few more.
SHOWN = (
    *("accuracy", "exact_match", "f1", "mean_grade"),
    *("success_rate", "mae", "mse", "hit@100", "hit@90", "hit@80"),
    *("text_edit", "formula_edit", "reading_order_edit", "teds", "cdm", "overall"),
)
MAX_SLICES = 40


def show(answered: Answered, as_json: bool) -> None:
    claims, path, signer = answered
    if as_json:
        place = {"path": str(path), "signer": signer.fingerprint}
        terminal.show_json(place | msgspec.to_builtins(claims))
        return
    terminal.show()
    _show_figures(claims)
    terminal.show()
    for number, task in enumerate(claims.tasks):
        tally = msgspec.structs.asdict(task.counts)
        counts = ", ".join(f"{count:,} {name}" for name, count in tally.items())
        if task.official and task.official.queries:
            counts += f" (official: {task.official.queries:,})"
        terminal.show_field("" if number else "Counts", f"{task.name}: {counts}")
    data_view.show_findings([(task.name, task.findings) for task in claims.tasks], examples=0)
    if first := next((t.results[0] for t in claims.tasks if t.spec.layout == "parsing"), None):
        overall = "" if "overall" in first.metrics else "; there is no Overall without --cdm"
        terminal.show_field("Note", f"the scorer is ours, not the official one{overall}")
    if claims.retrieval:
        terminal.show_field("Pages", f"from the retrieval {claims.retrieval}")
    terminal.show_signed(claims.result_id, path, signer.public_path)


def _show_figures(claims: Answers) -> None:
    rows: list[tuple[terminal.Styled, str, str, Metrics]] = []
    for task in claims.tasks:
        for result in task.results:
            rows.append((task.name, result.scorer, f"{result.counts.expected:,}", result.metrics))
            slices = [
                (f"  {facet}={value}", "", f"{part.queries:,}", part.metrics)
                for facet, values in result.facets.items()
                for value, part in values.items()
                if part.queries < result.counts.expected and result is task.results[0]
            ]
            rows += slices if len(slices) * len(claims.tasks) <= MAX_SLICES else []
    rows += [
        ((f"mean of {name}", "bold"), "", "", mean.metrics) for name, mean in claims.summary.items()
    ]
    names = [name for name in SHOWN if any(name in metrics for *_, metrics in rows)]
    terminal.show_table(
        ["task", "scorer", ">expected", *(f">{name.replace('_', ' ')}" for name in names)],
        (
            [name, scorer, count, *(f"{metrics[n]:,.4f}" if n in metrics else "-" for n in names)]
            for name, scorer, count, metrics in rows
        ),
    )
