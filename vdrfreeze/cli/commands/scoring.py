"""The commands that make a result."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze import private
from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, Sectioned, command
from vdrfreeze.errors import BadInput

if TYPE_CHECKING:
    from vdrfreeze.formats.answers import Declared
    from vdrfreeze.workflows.plan import Plan
    from vdrfreeze.workspace.workspace import Workspace


FOR_RUNS = (
    "chunks",
    "protocols",
    "variants",
    "corrections",
    "verdicts",
    "leakage",
    "name",
    "metrics",
)
FOR_ANSWERS = ("scorers", "retrieval", "cdm", "generator", "prompt", "decoding", "extractor")
DECLARED = ("generator", "prompt", "decoding", "extractor", "judge")


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    return [click.FLOAT(word, option, context) for word in text.split(",")] if text else []


EVAL_SECTIONS = {
    "What to score": "encoder set index text embeddings fuse weights rerank top",
    "How to read a folder": "column facet language first-page judge-by dpi",
    "Also score in other ways": "protocol variant corrections verdicts judge leakage degrade seed",
    "The result": "out name key metric",
    "Hardware": "device threads kernel ray python",
    "What it may do": "dry-run offline locked allow-host sensitive trust-remote-code",
}


@click.command("eval", cls=Sectioned, sections=EVAL_SECTIONS)
@command(
    *options.BENCHES,
    click.option(
        "--encoder",
        "encoders",
        multiple=True,
        metavar="MODEL",
        help="bm25 or another name from `encoder list`, st:MODEL, mteb:MODEL, a served one such as "
        "openai:MODEL, or a folder from `encoder export`. Repeat for several. "
        "Default: text-minilm, which reads only text.",
    ),
    options.encoder_settings,
    options.text,
    click.option("--embeddings", type=options.PATH, metavar="DIR", help="Use any model's vectors."),
    click.option(
        "--index",
        "indexes",
        multiple=True,
        metavar="SPEC",
        help="How to store a page's vectors: full (all of them), full:bits=1 (a bit for each "
        "number), hac:k=32 (32 cluster centres) and others. k=32/64 tries both. "
        "Repeat for several. Default: full, and for a vector a token also hac:k=32.",
    ),
    click.option(
        "--fuse",
        type=click.Choice(["rrf", "minmax"]),
        help="Also score the fusion of the encoders, each by its first index.",
    ),
    click.option(
        "--weights",
        callback=_numbers,
        metavar="W,W...",
        help="For the fusion. Default: equal ones.",
    ),
    click.option(
        "--rerank",
        metavar="MODEL",
        help="Also rerank the last system with this model: st:MODEL, a served or an exported one.",
    ),
    click.option(
        "--top", type=int, metavar="N", help="The pages to rerank, up to 100. Default: 20."
    ),
    options.protocols,
    options.variants,
    options.corrections,
    options.verdicts,
    options.judge,
    options.leakage,
    click.option(
        "--degrade",
        multiple=True,
        metavar="SCENE[:CONDITION]",
        help="Also simulate scanning, warping, screen-photography, illumination, skew or all.",
    ),
    options.seed,
    options.dpi,
    *options.HARDWARE,
    *options.OWN_CODE,
    *options.SERVERS,
    options.ray,
    options.result_name,
    options.metrics,
    options.signing_key,
    options.result_folder,
    *options.FETCHING,
    options.dry_run,
)
def evaluate(
    ws: "Workspace", encoders: tuple[str, ...], metrics: list[str], key: Path | None, **flags: Any
) -> Printout:
    """Encode, rank and measure a benchmark, and sign the result.

    BENCH is a catalog name (see `list`), a suite, hub:ORG/NAME, a lockfile or a folder.
    A folder whose queries have no judgments gets no score, but the pages that were found, for
    `judge` and `label` to grade.
    """
    from vdrfreeze.cli.views import result_view
    from vdrfreeze.workflows import dry_run, evaluate

    plan = _plan(encoders=list(dict.fromkeys(encoders)), **flags)
    if ws.is_dry:
        return result_view.of_dry_run(dry_run.foresee(ws, plan))
    outcome = evaluate.evaluate(ws, plan, key)
    return result_view.of_evaluation(outcome, metrics, costs=bool(flags["indexes"]))


SCORE_SECTIONS = {
    "Rankings": "run chunks service allow-host sensitive protocol variant corrections "
    "verdicts leakage",
    "Answers": "answers scorer retrieval cdm generator prompt decoding extractor judge",
    "How to read a folder": "column facet language first-page judge-by",
    "The result": "out name key metric",
}


@click.command(cls=Sectioned, sections=SCORE_SECTIONS)
@command(
    *options.BENCHES,
    click.option(
        "--run",
        type=options.PATH,
        metavar="FILE",
        help="A run as TREC lines, JSON or a table; or a folder of <task>.trec.",
    ),
    click.option(
        "--service",
        type=options.PATH,
        metavar="FILE",
        help="A TOML file that says how to ask a live search service.",
    ),
    *options.SERVERS,
    click.option(
        "--chunks", is_flag=True, help="The run repeats pages; each keeps its best score."
    ),
    options.protocols,
    options.variants,
    options.corrections,
    options.verdicts,
    options.leakage,
    click.option(
        "--answers", type=options.PATH, help="A table with id and answer, or a folder of Markdown."
    ),
    click.option(
        "--scorer", "scorers", multiple=True, metavar="NAME", help="Default: the benchmark's."
    ),
    click.option(
        "--retrieval", type=options.PATH, metavar="RESULT", help="Whose pages were answered from."
    ),
    click.option("--cdm", type=options.PATH, metavar="FILE", help="Each parsed page's id and cdm."),
    click.option(
        "--generator", metavar="MODEL", help="The model that answered. It is only recorded."
    ),
    click.option("--prompt", metavar="TEXT|@FILE", help="Its prompt. It is only recorded."),
    click.option(
        "--decoding",
        multiple=True,
        metavar="KEY=VALUE",
        help="Its settings. They are only recorded.",
    ),
    click.option("--extractor", metavar="NAME", help="What shortened the replies to answers."),
    options.judge,
    options.result_name,
    options.metrics,
    options.signing_key,
    options.result_folder,
    *options.FETCHING,
)
def score(
    ws: "Workspace",
    run: Path | None,
    service: Path | None,
    answers: Path | None,
    key: Path | None,
    **chosen: Any,
) -> Printout:
    """Measure and sign another system's rankings, answers or parses.

    Whatever the file lacks counts as wrong.
    """
    if sum(map(bool, (run, service, answers))) != 1:
        raise BadInput("score takes one of --run, --service and --answers", "Give one of them.")
    unfit = [word for word in (FOR_RUNS if answers else FOR_ANSWERS) if chosen.pop(word)]
    if unfit:
        flag = next(option.opts[0] for option in score.params if option.name in unfit)
        problem = f"{flag} does not go with {'--answers' if answers else '--run or --service'}"
        raise BadInput(problem, "Leave it out.")
    from vdrfreeze.answers import score_answers
    from vdrfreeze.cli.views import answer_view, result_view
    from vdrfreeze.workflows import evaluate

    if answers is None:
        metrics = chosen.pop("metrics")
        return result_view.of_evaluation(
            evaluate.evaluate(ws, _plan(run=run, service=service, **chosen), key), metrics
        )
    declared = _declared(**{word: chosen.pop(word) for word in DECLARED})
    asked = score_answers.AnswerOptions(predictions=answers, declared=declared, key=key, **chosen)
    return answer_view.output(score_answers.score(ws, asked))


def _plan(**flags: Any) -> "Plan":
    """Translate the flags: those that say what to score on, and the others."""
    from vdrfreeze.benchmarks.prepare import EvalOptions
    from vdrfreeze.workflows import plan

    of_tasks = {key: flags.pop(key) for key in EvalOptions.__dataclass_fields__ if key in flags}
    return plan.from_flags(EvalOptions(**of_tasks), **flags)


def _declared(
    generator: str | None,
    prompt: str | None,
    decoding: tuple[str, ...],
    extractor: str | None,
    judge: str | None,
) -> "Declared":
    """Collect the flags that say how the predictions were made. A prompt may be @FILE."""
    from vdrfreeze.benchmarks.tables import text_file
    from vdrfreeze.formats.answers import Declared

    for setting in decoding:
        if "=" not in setting:
            raise BadInput(f"--decoding {setting} has no value", "Write it as in temperature=0.")
    if prompt and prompt.startswith("@"):
        prompt = text_file.read(Path(prompt[1:]), prompt[1:]).content
    settings = dict(private.scrub(setting).split("=", 1) for setting in decoding)
    generator, extractor, judge = (
        name and private.scrub(name) for name in (generator, extractor, judge)
    )
    return Declared(generator, prompt, settings, extractor, judge)
