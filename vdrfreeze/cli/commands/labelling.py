"""The commands that make a test set, and `answer`, which also has a served model write."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.progress import Reporter, counted

if TYPE_CHECKING:
    from vdrfreeze.models.forecast import Traffic
    from vdrfreeze.models.served.chat import Chat
    from vdrfreeze.workspace.workspace import Workspace

WRITER = (
    click.option("--model", required=True, metavar="MODEL", help="openai:NAME or vllm:NAME."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        help="url, key_env, reads (pixels or text), max_tokens, in_flight or timeout.",
    ),
    *options.SERVERS,
    options.offline,
    options.dry_run,
)
POOL = (
    click.argument("results", metavar="RESULT|DIR...", nargs=-1, required=True, type=options.PATH),
    options.top(10, "The pages that each system adds for a query."),
    options.copies,
    click.option(
        "--out",
        type=options.PATH,
        metavar="FILE",
        help="For a benchmark that is not a folder. Default: judgments.csv.",
    ),
)


@click.command()
@command(
    click.argument("folder"),
    *WRITER,
    click.option(
        "--count",
        "wanted",
        type=click.IntRange(1, 100_000),
        default=100,
        metavar="N",
        help="Default: 100.",
    ),
    click.option(
        "--like", type=options.PATH, metavar="FILE", help="Real queries, whose style to follow."
    ),
    click.option(
        "--out", type=options.PATH, metavar="FILE", help="Default: questions.csv in the folder."
    ),
    options.language,
    options.seed,
)
def questions(
    ws: "Workspace",
    folder: str,
    model: str,
    settings: list[str],
    languages: list[str],
    **flags: Any,
) -> Printout:
    """Have a model draft questions for a folder of documents.

    They are marked as model-written. A second run adds to them, up to --count.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.formats.benchmark import Bench
    from vdrfreeze.workflows.labelling import questions

    (bench,) = Bench.several([folder], languages=languages)
    done = questions.draft(
        ws, _chat(ws, model, settings), questions.QuestionOptions(bench, **flags)
    )

    def show() -> None:
        terminal.show_field(
            "Wrote", f"{counted(done.added, 'new question')}, so {done.path} has {done.questions:,}"
        )
        terminal.show_list("Dropped", (f"{count:,}: {why}" for why, count in done.dropped.items()))
        terminal.show_field(
            "Next",
            "Read some. Then ",
            terminal.command("eval", folder),
            ", and `judge` its results.",
        )

    return _printout(done, [done.traffic], show)


@click.command()
@command(*POOL, *WRITER)
def judge(ws: "Workspace", model: str, settings: list[str], **flags: Any) -> Printout:
    """Have a model grade the top pages of results.

    Each page that has no grade gets 2, 1 or 0, for full, partial or no evidence, in the
    benchmark's judgments.csv. DIR is a folder of results, or that of a sheet from `eval`.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.labelling import judge, pools

    tasks = judge.judge(ws, _chat(ws, model, settings), pools.PoolOptions(**flags))

    def show() -> None:
        for task in tasks:
            counts = [f"{count:,} {grade}" for grade, count in task.grades.items()]
            counts += [f"{task.unjudged:,} unjudged"] if task.unjudged else []
            terminal.show_field(
                "Judged", f"{task.task}, {counted(task.pairs, 'new page')}: {', '.join(counts)}"
            )
        for path, needs_flag in {task.path: task.needs_verdicts_flag for task in tasks}.items():
            terminal.show_path("Grades", path)
            flag = f", with --verdicts {path}" if needs_flag else ""
            terminal.show_field(
                "Next", f"Check some with `vdrfreeze label`, and score the systems again{flag}."
            )

    has_failed = any(
        task.unjudged and task.unjudged == task.pairs and not Path(task.path).exists()
        for task in tasks
    )
    return _printout({"tasks": tasks}, [one.traffic for one in tasks], show)._replace(
        exit_code=int(has_failed)
    )


@click.command()
@command(
    *POOL,
    click.option("--by", metavar="NAME", help="Who labels. Default: your user's name."),
    click.option(
        "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: a free one."
    ),
    click.option("--no-browser", is_flag=True, help="Only print the address."),
    options.seed,
)
def label(
    ws: "Workspace", by: str | None, port: int, no_browser: bool, seed: int, **flags: Any
) -> Printout:
    """Grade the top pages of results yourself, in a browser.

    Each key is saved at once in the benchmark's judgments.csv. Ctrl-C stops it.
    """
    import getpass
    import webbrowser

    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.labelling import pools, server, session

    ws.reporter = Reporter()  # a page that is rendered on demand needs no line
    labelling = session.LabelSession(ws, pools.PoolOptions(**flags), by or getpass.getuser(), seed)
    paths = list(dict.fromkeys(str(task.sheet.path) for task in labelling.tasks))
    with server.LabelServer(labelling, port) as serving, suppress(KeyboardInterrupt):
        terminal.show("Open ", terminal.Verbatim(serving.url, "bold"), stderr=True)
        terminal.show(f"Each grade is saved in {', '.join(paths)}. Ctrl-C stops.", stderr=True)
        if not no_browser and sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=[serving.url], daemon=True).start()
        serving.serve_forever()
    with serving.lock:
        view = labelling.view()
    document = {
        "paths": paths,
        "queries": view.queries,
        "checked": view.queries_done,
        "grades": view.grades,
    }
    summary = (
        f"{view.queries_done:,} of {view.queries:,} questions are done. Score the systems again."
    )
    return Printout(document, partial(terminal.show, summary))


@click.command()
@command(
    *options.BENCHES,
    *WRITER,
    click.option(
        "--out",
        type=options.PATH,
        required=True,
        metavar="FILE",
        help="A .jsonl file, or a folder for parsed pages.",
    ),
    click.option(
        "--retrieval", type=options.PATH, metavar="RESULT", help="Whose top pages to answer from."
    ),
    click.option(
        "--index", "index_spec", metavar="SPEC", help="Of that result. Default: its first."
    ),
    options.top(3, "The pages for each question."),
    options.copies,
    options.force,
)
def answer(ws: "Workspace", model: str, settings: list[str], **flags: Any) -> Printout:
    """Have a model write answers, counts or parsed pages.

    `score --answers` takes the output, which records the model, the prompt and the settings.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import answer

    done = answer.answer(ws, _chat(ws, model, settings), answer.AnsweringOptions(**flags))

    def show() -> None:
        terminal.show_field(
            "Answered", f"{done.answered:,} of {counted(done.questions, 'question')}"
        )
        names = [bench.name for bench in flags["benches"]]
        terminal.show_field("Next", terminal.command("score", *names, "--answers", done.path))

    return _printout(done, [done.traffic], show)


def _chat(ws: "Workspace", model: str, settings: list[str]) -> "Chat":
    from vdrfreeze.formats.settings import parse_settings
    from vdrfreeze.models.served.chat import Chat

    return Chat(ws, model, parse_settings(settings))


def _printout(
    document: object, traffic: list["Traffic | None"], show: Callable[[], None]
) -> Printout:
    """Return what a command prints: `show`, or in a dry run what it would send."""
    from vdrfreeze.cli import terminal

    def show_traffic() -> None:
        for sent in filter(None, traffic):
            content = (
                f"about {counted(sent.tokens, 'token')} of text and {counted(sent.pages, 'image')}"
            )
            terminal.show_field(
                "Send", f"up to {counted(sent.requests, 'request')} to {sent.host}, with {content}"
            )
        terminal.show(("This was a dry run: nothing was sent or written.", "dim"))

    return Printout(document, show_traffic if any(traffic) else show)
