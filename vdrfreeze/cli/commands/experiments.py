"""The commands that repeat work from a file: `run` for an experiment, `rerun` for a result."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import cluster, options, permissions, program
from vdrfreeze.errors import MAX_EVIDENCE, CheckFailed, Unavailable, VdrfreezeError

if TYPE_CHECKING:
    from vdrfreeze.formats.verdict import Verdict
    from vdrfreeze.pipeline.executor import Executor


@click.command()
@click.argument("experiment", type=options.PATH)
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR",
    help="Gets a folder for each system. Default: one in manifests/, named as the file.",
)
@options.signing_key
@options.metrics
@options.device
@options.kernel
@options.threads
@permissions.flags
@cluster.ray
@options.offline
@options.locked
@options.dry_run
@options.as_json
def run(
    experiment: Path,
    out: Path | None,
    key: Path | None,
    metrics: list[str],
    device: str,
    kernel: str,
    threads: int | None,
    ray: str | None,
    offline: bool,
    locked: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Score every system of an experiment, and say which to choose.

    It goes on past a system that fails, and a second run does only what is missing. EXPERIMENT is
    a file like this one, with paths that are relative to it:

    \b
      version = 1
      benchmarks = ["./acme"]  # also protocols, variants, text, dpi, policy
      [systems.bm25]
      encoder = "bm25"
      [systems.late]
      encoder = "text-minilm"  # or embeddings = "DIR", or run = "FILE"
      indexes = ["full", "hac:k=32/64"]
      [systems.hybrid]
      fuse = ["bm25", "late"]  # also method and weights
    """
    from vdrfreeze.attest import keyring
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import experiment_view
    from vdrfreeze.verify_options import VerifyOptions
    from vdrfreeze.workflows.evaluate import SystemOptions
    from vdrfreeze.workflows.experiment import plan as planning
    from vdrfreeze.workflows.experiment import run as workflow

    if dry_run:
        local = permissions.granted(options.executor(threads, "cpu" if ray else device, kernel))
        return _dry_run(experiment, out, local, offline, locked, as_json)
    fetcher = options.fetcher(offline)
    plan = planning.read(experiment, fetcher.reporter, locked)
    results = []
    failures: dict[str, VdrfreezeError] = {}
    with cluster.executor(fetcher.store, ray, threads, device, kernel) as executor:
        systems = workflow.entries(fetcher, executor, plan, SystemOptions(), out)
        signer = keyring.signer(key, fetcher.reporter)
        for name, result, error in workflow.run(fetcher, plan, systems, signer):
            if result:
                results.append(result)
            elif error:
                failures[name] = program.explain(error)
                terminal.show_error(failures[name])
    workflow.withdraw_leftovers(fetcher.store, plan, out, results)
    verdicts: list[Verdict] = []
    if plan.policy:
        local_device = "auto" if ray else device
        asked = VerifyOptions(
            policy=plan.policy,
            device=local_device,
            kernel=kernel,
            threads=threads,
            **permissions.given(),
        )
        verdicts = workflow.apply_policy(asked, results, fetcher.reporter)

    experiment_view.show(results, failures, verdicts, as_json, metrics)
    codes = [error.exit_code for error in failures.values()]
    codes += [(CheckFailed if v.failed else Unavailable).exit_code for v in verdicts if not v.ok]
    return min(codes, default=0)


def _dry_run(
    path: Path, out: Path | None, executor: "Executor", offline: bool, locked: bool, as_json: bool
) -> int:
    from vdrfreeze.cli.views import dry_run_view
    from vdrfreeze.workflows import dry_run
    from vdrfreeze.workflows.evaluate import SystemOptions
    from vdrfreeze.workflows.experiment import plan as planning
    from vdrfreeze.workflows.experiment import run as workflow

    fetcher = dry_run.fetcher(executor.reporter, offline)
    plan = planning.read(path, executor.reporter, locked)
    entries = []
    for entry in workflow.entries(fetcher, executor, plan, SystemOptions(), out).values():
        if isinstance(entry, VdrfreezeError):
            raise entry
        entries.append(entry)
    return dry_run_view.show(dry_run.foresee(fetcher, entries, plan.options), as_json)


@click.command()
@click.argument("result", type=options.PATH)
@options.copies
@options.device
@options.kernel
@options.threads
@permissions.flags
@cluster.ray
@options.offline
@options.as_json
def rerun(
    result: Path,
    copies: tuple[Path, ...],
    device: str,
    kernel: str,
    threads: int | None,
    ray: str | None,
    offline: bool,
    as_json: bool,
) -> int:
    """Repeat a result from its manifest, and compare the ids.

    Every step is done again, with nothing from the cache, and nothing is signed. It exits 1 if the
    id differs, and says what differs and by how much. Imported vectors and runs need --from.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.rerun import repeat

    fetcher = options.fetcher(offline)
    scratch = fetcher.store.scratch()
    with cluster.executor(scratch, ray, threads, device, kernel) as executor:
        repeated = repeat.repeat(fetcher, scratch, executor, result, copies)
    if as_json:
        terminal.show_json(repeated)
    elif repeated.same_id:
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
            terminal.show(f"  and {len(repeated.differences) - MAX_EVIDENCE:,} more; see --json")
    return 0 if repeated.same_id else CheckFailed.exit_code
