"""The commands that repeat work from a file: `run` for an experiment."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import cluster, options, permissions, program
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError

if TYPE_CHECKING:
    from vdrfreeze.formats.verdict import Verdict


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
