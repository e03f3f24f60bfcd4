"""The commands that repeat work from a file: `run` for an experiment, `rerun` for a result."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import options, program
from vdrfreeze.cli.command import Printout, Services, command
from vdrfreeze.errors import MAX_EVIDENCE, BadInput, CheckFailed, VdrfreezeError

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace


@click.command()
@command(
    click.argument("experiment", type=options.PATH),
    click.option(
        "--out",
        type=options.PATH,
        metavar="DIR",
        help="Gets a folder for each system. Default: one in manifests/, named as the file.",
    ),
    options.signing_key,
    options.metrics,
    *options.HARDWARE,
    *options.OWN_CODE,
    *options.SERVERS,
    options.ray,
    *options.FETCHING,
    options.dry_run,
)
def run(
    ws: "Workspace",
    services: Services,
    experiment: Path,
    out: Path | None,
    key: Path | None,
    metrics: list[str],
) -> Printout:
    """Score every system of an experiment, and say which to choose.

    It goes on past a system that fails, and a second run does only what is missing. EXPERIMENT is
    a file like this one, with paths that are relative to it:

    \b
      version = 1
      benchmarks = ["./acme"]  # also policy, and keys for the flags of eval
      [systems.bm25]
      encoder = "bm25"
      [systems.tokens]
      encoder = "text-minilm"  # or embeddings = "DIR", or run = "FILE"
      indexes = ["full", "hac:k=32/64"]
      [systems.hybrid]
      fuse = ["bm25", "tokens"]  # also method and weights
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import result_view
    from vdrfreeze.workflows import dry_run, evaluate, experiment_file, run

    plan = experiment_file.read(experiment, ws.reporter, out)
    if ws.is_dry:
        return result_view.of_dry_run(dry_run.foresee(ws, plan))
    failures: dict[str, VdrfreezeError] = {}

    def go_on(name: str, error: Exception) -> None:
        failures[name] = program.explain(error)
        terminal.show_error(failures[name])

    outcome = evaluate.evaluate(ws, plan, key, go_on)
    if outcome.survey is None:
        run.withdraw_leftovers(ws.store, experiment, plan, outcome)
    verdicts = []
    if plan.policy:
        local = services._replace(device="auto") if services.ray else services
        verdicts = run.apply_policy(local.open(is_read_only=True), plan.policy, outcome)
    return result_view.of_experiment(outcome, failures, verdicts, metrics)


@click.command()
@command(
    click.argument("result", type=options.PATH),
    click.option(
        "--on",
        "benches",
        multiple=True,
        metavar="BENCH",
        help="Score the same system on this data, and sign that.",
    ),
    options.result_folder,
    options.signing_key,
    options.copies,
    *options.HARDWARE,
    *options.OWN_CODE,
    *options.SERVERS,
    options.ray,
    options.offline,
)
def rerun(
    ws: "Workspace",
    result: Path,
    benches: tuple[str, ...],
    out: Path | None,
    key: Path | None,
    copies: tuple[Path, ...],
) -> Printout:
    """Repeat a result, on its own data or on other data.

    Every step is done again, with nothing from the cache, and nothing is signed. It exits 1 if the
    id differs, and says what differs and by how much. Imported vectors and runs need --from.
    With --on, only what is new is encoded, and the result is signed.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import rerun

    if benches:
        from vdrfreeze.cli.views import result_view

        return result_view.of_evaluation(
            rerun.on_other_data(ws, result, benches, copies, out, key), ()
        )
    if out or key:
        raise BadInput("--out and --key are for a new result", "Add --on BENCH, or leave them out.")
    repeated = rerun.rerun(ws, result, copies)

    def show() -> None:
        if repeated.same_id:
            terminal.show_field("Id", repeated.result_id)
            terminal.show(("same id", "green"))
        else:
            terminal.show_field("Signed", repeated.result_id)
            terminal.show_field("Now", repeated.new_id)
            for line in repeated.environment:
                terminal.show_field("Differs", line)
            terminal.show(("another id:", "bold red"))
            for line in repeated.differences[:MAX_EVIDENCE]:
                terminal.show(f"  {line}")
            if len(repeated.differences) > MAX_EVIDENCE:
                terminal.show(
                    f"  and {len(repeated.differences) - MAX_EVIDENCE:,} more; see --json"
                )

    return Printout(repeated, show, 0 if repeated.same_id else CheckFailed.exit_code)
