"""The commands that make a result."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput


@click.command("eval")
@options.benches
@click.option(
    "--encoder",
    metavar="NAME|DIR",
    help="A package, or a name from `encoder list`. Default: ocr-minilm, a text baseline.",
)
@options.encoder_settings
@click.option("--embeddings", type=options.PATH, metavar="DIR", help="Use any model's vectors.")
@click.option(
    "--index",
    "indexes",
    multiple=True,
    metavar="SPEC",
    help="Such as full:bits=8, or the sweep hac:d=64/128,k=32/64. Default: full and hac:k=32.",
)
@options.protocols
@options.variants
@options.corrections
@options.verdicts
@options.judge
@options.leakage
@options.dpi
@options.device
@options.kernel
@options.threads
@click.option("--ray", metavar="ADDRESS", help="Spread the work over a Ray cluster; or local.")
@options.signing_key
@options.result_folder
@options.offline
@options.locked
@options.as_json
def evaluate(
    encoder: str | None,
    settings: tuple[str, ...],
    embeddings: Path | None,
    indexes: tuple[str, ...],
    device: str,
    kernel: str,
    threads: int | None,
    ray: str | None,
    key: Path | None,
    out: Path | None,
    offline: bool,
    as_json: bool,
    **scope: Any,
) -> None:
    """Encode, rank and measure a benchmark, and sign the result.

    BENCH is a catalog name (see `list`), a suite, a lockfile or a folder.
    """
    if (encoder or settings) and embeddings:
        raise BadInput("--encoder and --embeddings both give the vectors", "Use one of them.")
    from vdrfreeze.cli import result_view
    from vdrfreeze.workflows import evaluation, importing, supply, trials
    from vdrfreeze.workflows.cluster import joining

    workspace = options.workspace(threads, offline, "cpu" if ray else device, kernel)
    with joining.joined(workspace, ray, device, kernel) if ray else nullcontext():
        supplier: supply.Supplier = (
            importing.ImportSupplier(workspace, embeddings)
            if embeddings
            else evaluation.supplier_of(workspace, encoder, settings, scope["locked"])
        )
        published = evaluation.evaluate(
            workspace, trials.Scope(**scope), supplier, indexes, key, out
        )
    result_view.show(published, as_json, costs=bool(indexes))


@click.command()
@options.benches
@click.option(
    "--run",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="A TREC run, or for several tasks a folder of <task>.trec.",
)
@options.protocols
@options.variants
@options.corrections
@options.verdicts
@options.judge
@options.leakage
@options.signing_key
@options.result_folder
@options.offline
@options.locked
@options.as_json
def score(
    run: Path, key: Path | None, out: Path | None, offline: bool, as_json: bool, **scope: Any
) -> None:
    """Measure and sign another system's rankings.

    A query that the run lacks scores 0. The result is marked as imported.
    """
    from vdrfreeze.cli import result_view
    from vdrfreeze.workflows import imported_runs, trials

    workspace = options.workspace(None, offline)
    result_view.show(imported_runs.score(workspace, trials.Scope(**scope), run, key, out), as_json)
