"""The commands that make a result."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput

if TYPE_CHECKING:
    from vdrfreeze.formats.answers import Declared

FOR_RUNS = ("protocols", "variants", "corrections", "verdicts", "leakage")
FOR_ANSWERS = ("scorers", "retrieval", "cdm", "generator", "prompt", "decoding", "extractor")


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
@click.option(
    "--degrade",
    multiple=True,
    metavar="SCENE[:CONDITION]",
    help="Also simulate scanning, warping, screen-photography, illumination, skew or all.",
)
@options.seed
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
    "--run", type=options.PATH, metavar="FILE", help="A TREC run, or a folder of <task>.trec."
)
@options.protocols
@options.variants
@options.corrections
@options.verdicts
@options.leakage
@click.option(
    "--answers", type=options.PATH, help="A table with id and answer, or a folder of Markdown."
)
@click.option(
    "--scorer", "scorers", multiple=True, metavar="NAME", help="Default: the benchmark's."
)
@click.option(
    "--retrieval", type=options.PATH, metavar="RESULT", help="Whose pages were answered from."
)
@click.option("--cdm", type=options.PATH, metavar="FILE", help="Each parsed page's id and cdm.")
@click.option("--generator", metavar="MODEL", help="Recorded as declared, like the next three.")
@click.option("--prompt", metavar="TEXT|@FILE")
@click.option("--decoding", multiple=True, metavar="KEY=VALUE")
@click.option("--extractor", metavar="NAME", help="What shortened the replies to answers.")
@options.judge
@options.signing_key
@options.result_folder
@options.offline
@options.locked
@options.as_json
def score(
    run: Path | None,
    answers: Path | None,
    key: Path | None,
    out: Path | None,
    offline: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Measure and sign another system's rankings, answers or parses.

    Whatever the file lacks counts as wrong.
    """
    if bool(run) == bool(answers):
        raise BadInput("score takes either --run or --answers", "Give one of them.")
    if unfit := [name for name in (FOR_ANSWERS if run else FOR_RUNS) if rest.pop(name)]:
        flags = [p.opts[0] for p in score.params if p.name in unfit]
        raise BadInput(
            f"{flags[0]} does not go with {'--run' if run else '--answers'}", "Leave it out."
        )
    from vdrfreeze.cli import answer_view, result_view
    from vdrfreeze.workflows import answering, imported_runs, trials

    workspace = options.workspace(None, offline)
    if run:
        result_view.show(
            imported_runs.score(workspace, trials.Scope(**rest), run, key, out), as_json
        )
    elif answers:
        declared = _declared(
            *map(rest.pop, ("generator", "prompt", "decoding", "extractor", "judge"))
        )
        request = answering.Request(given=answers, declared=declared, key=key, out=out, **rest)
        answer_view.show(answering.score(workspace, request), as_json)


def _declared(
    generator: str | None, prompt: str | None, decoding: tuple[str, ...], *others: str | None
) -> "Declared":
    from vdrfreeze.formats.answers import Declared
    from vdrfreeze.tables import text_file

    if odd := [setting for setting in decoding if "=" not in setting]:
        raise BadInput(f"--decoding {odd[0]} has no value", "Write it as in temperature=0.")
    if prompt and prompt.startswith("@"):
        prompt = text_file.read(Path(prompt[1:]), prompt[1:]).content
    return Declared(generator, prompt, dict(s.split("=", 1) for s in decoding), *others)
