"""Shows a verdict: first what is claimed, then what was checked, and last what was not."""

from collections.abc import Sequence

from vdrfreeze.choices import DEPTHS
from vdrfreeze.cli import terminal
from vdrfreeze.formats.verdict import EncoderSample, Verdict

LABEL_WIDTH = 11
MAX_SAMPLE_ROWS = 12


def show(verdict: Verdict) -> None:
    """Print one result's verdict. Warnings go to stderr, and are the caller's to show."""
    terminal.show(terminal.Verbatim(verdict.path, "bold"), " claims" if verdict.claims else "")
    for claim in verdict.claims:
        _show_lines(claim.label, claim.text)
    if verdict.claims:
        terminal.show()
    terminal.show_checks(verdict.levels)
    if verdict.sample:
        _show_sample(verdict.sample)
    if verdict.claims:
        terminal.show()
    if verdict.only_tasks:
        only = f"the deeper levels checked only {', '.join(verdict.only_tasks)}"
        _show_lines("in part", only, style="yellow")
    _show_lines("not signed", *verdict.extra_files, style="yellow")
    if verdict.stated:
        _show_lines(
            "stated", "by the signer, and not checked:", *(f"- {w}" for w in verdict.stated)
        )
    if verdict.result_id:
        _show_lines("signed by", *verdict.signers, style="dim")
        terminal.show((f"  id {verdict.result_id}", "dim"))  # so that it fits 80 columns


def show_conclusion(verdicts: Sequence[Verdict]) -> None:
    """Print a last line for each result."""
    terminal.show()
    for verdict in verdicts:
        if verdict.ok:
            depth = [name for name in DEPTHS if verdict.passed(name)][-1]
            policy = ", and meets the policy" * verdict.passed("policy")
            outcome = (f"passes to the depth {depth}{policy}", "bold green")
        elif failed := [level.name for level in verdict.levels if level.status == "failed"]:
            outcome = (f"fails: {', '.join(failed)}", "bold red")
        else:
            outcome = ("could not be checked as far as was asked", "bold yellow")
        terminal.show(terminal.Verbatim(verdict.path), " ", outcome)


def _show_lines(label: str, *lines: str, style: str = "") -> None:
    for number, line in enumerate(lines):
        shown = f"  {'' if number else label:<{LABEL_WIDTH}}"
        hang = len(shown) + (2 if line.startswith("- ") else 0)
        terminal.show((shown, "dim"), (line, style), hang=hang)


def _show_sample(sample: EncoderSample) -> None:
    """Print the scores of which the least is proved."""
    tasks = sample.worst_first[:MAX_SAMPLE_ROWS]
    rows = [
        [
            str(task),
            "{:,} of {:,}".format(*task.pages),
            f"{task.signed:.4f}",
            task.floor if task.is_partial else f"{task.at_least:.4f}",
            f"{task.pages_taken_out:,}",
        ]
        for task in tasks
    ]
    terminal.show()
    headers = ["nDCG@10", ">pages encoded", ">signed", ">at least", ">pages taken out"]
    terminal.show_table(headers, rows)
    if len(sample.tasks) > len(tasks):
        terminal.show((f"--json has {len(sample.tasks) - len(tasks):,} more.", "dim"))
    if sample.size != "all":
        terminal.show(
            "So many pages outside the sample could be false, and could outrank any other. "
            "A larger --sample leaves fewer, and --sample all leaves none."
        )
