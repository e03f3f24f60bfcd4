"""Shows what came of an experiment: its results, its policy's verdicts, its failures, its table."""

from collections.abc import Mapping, Sequence

from vdrfreeze.cli import terminal
from vdrfreeze.cli.views import leaderboard_view, result_view
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.workflows.evaluate import Published

MAX_PROBLEMS = 5


def show(
    results: Sequence[Published],
    failures: Mapping[str, VdrfreezeError],
    verdicts: Sequence[Verdict],
    as_json: bool,
    metrics: Sequence[str],
) -> None:
    """Print the outcome. `verdicts` has one for each result, or none if there is no policy."""
    if as_json:
        failed = [{"name": name, **terminal.error_document(e)} for name, e in failures.items()]
        document = {
            "ok": not failures and all(verdict.ok for verdict in verdicts),
            "results": [result.as_json() for result in results],
            "failed": failed,
            "verdicts": verdicts,
        }
        terminal.show_json(document)
        return
    if results:
        result_view.show_several(results)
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
