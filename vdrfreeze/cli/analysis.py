"""The commands that show why a score is what it is."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import auditing, options
from vdrfreeze.progress import counted

FORMATS = click.Choice(["trec", "mteb", "csv", "parquet", "sigstore", "contexts", "unjudged"])


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH, required=False)
@click.option(
    "--index",
    "indexes",
    multiple=True,
    metavar="SPEC",
    help="Once for both sides, or once for each.",
)
@click.option("--protocol", "protocols", multiple=True, metavar="NAME", help="Likewise.")
@click.option("--metric", default="ndcg@10", metavar="NAME", help="Default: ndcg@10.")
@options.seed
@click.option("--allow-different", is_flag=True, help="Compare even different data or protocols.")
@options.as_json
def compare(a: Path, b: Path | None, as_json: bool, **request: Any) -> None:
    """Compare two results, or two indexes of one.

    Shows B minus A with intervals and tests, the queries that moved, and which inputs differ.
    """
    from vdrfreeze.cli import comparison_view, progress, terminal
    from vdrfreeze.workflows import comparing

    compared = comparing.compare(a, b, comparing.Request(**request), progress.TerminalReporter())
    terminal.show_json(compared) if as_json else comparison_view.show(compared)


@click.command()
@click.argument("result", type=options.PATH)
@click.option("--query", required=True, metavar="ID")
@click.option("--task", metavar="NAME", help="Needed if the result has several.")
@click.option("--page", metavar="ID", help="Default: the best-ranked relevant page.")
@click.option(
    "--index", "indexes", multiple=True, metavar="SPEC", help="Default: full, and the next."
)
@options.copies
@click.option("--out", type=options.PATH, metavar="FILE", help="A PNG. Default: explain-ID.png.")
@options.as_json
def explain(result: Path, as_json: bool, **request: Any) -> None:
    """Draw where a query matched a page, full and compressed."""
    from vdrfreeze.cli import comparison_view, terminal
    from vdrfreeze.workflows import explaining

    explained = explaining.explain(
        options.workspace(None, True), result, explaining.Request(**request)
    )
    terminal.show_json(explained) if as_json else comparison_view.show_matches(explained)


@click.command()
@options.results
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="HTML; or Markdown, if it ends in .md.",
)
@options.trusted_keys
@click.option("--depth", type=auditing.DEPTHS, default="metrics", help="Of the verification shown.")
@options.copies
@click.option("--content", is_flag=True, help="Include the text of the queries that are listed.")
@options.as_json
def report(
    results: tuple[Path, ...],
    out: Path,
    keys: tuple[Path, ...],
    depth: str,
    copies: tuple[Path, ...],
    content: bool,
    as_json: bool,
) -> int:
    """Write one self-contained page about some results.

    It exits as verify would.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import audit, reporting, signing

    means = audit.Means(cache(partial(options.workspace, None, True, "auto")), copies)
    verdicts = reporting.report(results, out, signing.trusted(keys), depth, means, content)
    if as_json:
        terminal.show_json({"path": str(out), "results": verdicts})
    else:
        for verdict in (verdict for verdict in verdicts if not verdict.ok):
            terminal.show(f"{verdict.path} is not verified, and the report says why.")
        terminal.show_field("Report", str(out))
    return auditing.exit_code(verdicts)


@click.command()
@click.argument("result", type=options.PATH)
@click.option("--format", "form", type=FORMATS, required=True)
@click.option("--out", type=options.PATH, metavar="DIR", required=True)
@click.option(
    "--top",
    type=click.IntRange(1, 100),
    default=5,
    metavar="N",
    help="The ranks that contexts and unjudged take. Default: 5.",
)
@click.option("--index", "spec", metavar="SPEC", help="For those two. Default: the first.")
@options.copies
@options.as_json
def export(result: Path, form: str, out: Path, as_json: bool, **request: Any) -> None:
    """Write a result for another tool, a generator or a judge."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import handing_out, reporting

    if form in reporting.FORMATS:
        made = reporting.FORMATS[form](result)
    else:
        handout = handing_out.Handout(
            options.workspace(None, True), result, handing_out.Request(**request)
        )
        made = handout.contexts() if form == "contexts" else handout.unjudged(out)
    written = reporting.write(made, out)
    if as_json:
        terminal.show_json({"path": str(out), "files": written})
    else:
        terminal.show(f"Wrote {counted(len(written), 'file')} in {out}")
