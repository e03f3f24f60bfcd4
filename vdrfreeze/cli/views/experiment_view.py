"""Shows what came of an experiment: its results, its policy's verdicts, its failures, its table."""

from collections.abc import Mapping, Sequence
from functools import partial

from vdrfreeze.cli import terminal
from vdrfreeze.cli.command import Printout
from vdrfreeze.cli.views import leaderboard_view, result_view, survey_view
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.workflows import evaluate
from vdrfreeze.workflows.evaluate import Outcome

MAX_PROBLEMS = 5


def output(
    outcome: Outcome,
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
        document, partial(_show, outcome, failures, verdicts, metrics), min(codes, default=0)
    )


def _show(
    outcome: Outcome,
    failures: Mapping[str, VdrfreezeError],
    verdicts: Sequence[Verdict],
    metrics: Sequence[str],
) -> None:
    results = outcome.results
    if outcome.survey:
        survey_view.show(outcome.survey)
    elif results:
        result_view.show_several(outcome)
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
