"""The commands that make a result."""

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
    help="ocr-minilm (the default) or text-minilm, which are text baselines, or a package.",
)
@click.option("--embeddings", type=options.PATH, metavar="DIR", help="Use any model's vectors.")
@click.option(
    "--index",
    "indexes",
    multiple=True,
    metavar="SPEC",
    help="Such as full:d=64 or hac:d=64,k=32. Default: full and hac:k=32.",
)
@options.protocols
@options.variants
@options.corrections
@options.dpi
@options.threads
@options.signing_key
@options.result_folder
@options.offline
@options.locked
@options.as_json
def evaluate(
    encoder: str | None,
    embeddings: Path | None,
    indexes: tuple[str, ...],
    threads: int | None,
    key: Path | None,
    out: Path | None,
    offline: bool,
    as_json: bool,
    **scope: Any,
) -> None:
    """Encode, rank and measure a benchmark, and sign the result.

    BENCH is a catalog name (see `list`), a suite, a lockfile or a folder.
    """
    if encoder and embeddings:
        raise BadInput("--encoder and --embeddings both give the vectors", "Use one of them.")
    from vdrfreeze.cli import result_view
    from vdrfreeze.encoders.families import DEFAULT
    from vdrfreeze.workflows import encoding, evaluation, importing, supply, trials

    workspace = options.workspace(threads, offline)
    supplier: supply.Supplier = (
        importing.ImportSupplier(workspace, embeddings)
        if embeddings
        else encoding.PackageSupplier(workspace, encoder or DEFAULT)
    )
    published = evaluation.evaluate(workspace, trials.Scope(**scope), supplier, indexes, key, out)
    result_view.show(published, as_json)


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
