"""The commands that use a signed result: `compare`, `explain`, `search` and `export`."""

import gc
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze import choices
from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, Services, command
from vdrfreeze.errors import Unavailable
from vdrfreeze.progress import counted

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace


@click.command()
@command(
    click.argument("a", type=options.PATH),
    click.argument("b", type=options.PATH, required=False),
    click.option(
        "--index",
        "indexes",
        multiple=True,
        metavar="SPEC",
        help="Once for both sides, or once for each.",
    ),
    click.option(
        "--protocol",
        "protocols",
        multiple=True,
        metavar="NAME",
        help="Once for both sides, or once for each.",
    ),
    click.option(
        "--metric",
        metavar="NAME",
        help="Default: ndcg@10, or for a published score the task's own.",
    ),
    options.seed,
    click.option(
        "--allow-different", is_flag=True, help="Compare even different data or protocols."
    ),
)
def compare(
    services: Services, a: Path, b: Path | None, metric: str | None, **flags: Any
) -> Printout:
    """Compare two results, two indexes, or a published score.

    Shows B minus A with intervals and tests, the queries that moved, and which inputs differ.
    If B is one of MTEB's result files, shows the gap to it and what is known to differ.
    """
    from vdrfreeze.cli.views import comparison_view, leaderboard_view
    from vdrfreeze.formats.manifest import FILE_NAME
    from vdrfreeze.report.published import layout
    from vdrfreeze.verifier.signed_result import is_signed
    from vdrfreeze.workflows import compare, published

    if b and (published.is_published(a) or published.is_published(b)):
        result, file = (a, b) if published.is_published(b) else (b, a)
        gaps = published.compare(result, file, flags["indexes"], flags["protocols"], metric)
        return Printout(
            {"gaps": gaps}, partial(leaderboard_view.show_sections, layout.gap_sections(gaps))
        )
    if b and b.is_dir() and not is_signed(b) and not any(b.glob(f"*/{FILE_NAME}")):
        advice = "Give a result, or one of MTEB's files. `show --published` takes a folder of them."
        raise Unavailable(f"{b} is not a result", advice)
    ws = services.open(is_read_only=True)
    chosen = compare.CompareOptions(metric="ndcg@10" if metric is None else metric, **flags)
    compared = compare.compare(ws, a, b, chosen)

    def show() -> None:
        comparison_view.show(compared)
        comparison_view.show_moves(compared, compare.query_texts(ws.store, compared))

    return Printout(compared, show)


@click.command()
@command(
    click.argument("result", type=options.PATH),
    click.option("--query", required=True, metavar="ID", help="A query's id, or its exact text."),
    click.option("--task", metavar="NAME", help="Needed if the result has several."),
    click.option(
        "--page", metavar="ID", help="Such as a.pdf#page=3. Default: the best-ranked relevant page."
    ),
    click.option("--beside-first", is_flag=True, help="Also draw the page that ranked first."),
    click.option(
        "--index",
        "indexes",
        multiple=True,
        metavar="SPEC",
        help="Repeat for several. Default: full, and the first compressed one.",
    ),
    options.copies,
    click.option(
        "--out", type=options.PATH, metavar="FILE", help="A PNG. Default: explain-ID.png."
    ),
    options.force,
    options.sensitive,
)
def explain(ws: "Workspace", result: Path, **flags: Any) -> Printout:
    """Draw where a query matched a page, full and compressed."""
    from vdrfreeze.cli.views import comparison_view
    from vdrfreeze.workflows import explain

    explained = explain.explain(ws, result, explain.ExplainOptions(**flags))
    return Printout(explained, partial(comparison_view.show_matches, explained))


@click.command()
@command(
    click.argument("target", metavar="RESULT|FOLDER"),
    click.argument("query", metavar="TEXT"),
    click.option(
        "--encoder", metavar="MODEL", help="For a folder: as in eval. Default: text-minilm."
    ),
    options.encoder_settings,
    click.option("--text", metavar="MODE|PATH", help="For a folder: as in eval."),
    click.option(
        "--index", "index_spec", metavar="SPEC", help="Default: the result's first, or else full."
    ),
    click.option("--task", metavar="NAME", help="Needed if there are several."),
    options.top(10),
    click.option(
        "--out", type=options.PATH, metavar="FILE", help="A PNG for the best page's heat map."
    ),
    options.force,
    options.sensitive,
    options.copies,
    options.device,
    options.threads,
    *options.OWN_CODE,
    options.allow_host,
    options.offline,
)
def search(services: Services, target: str, query: str, **flags: Any) -> Printout:
    """Find the pages for a query, in a result's index or in a folder.

    A folder needs only PDFs or images. They are encoded once, by its first search.
    """
    from vdrfreeze.pages import worker

    gc.set_threshold(50_000)  # a search is mostly imports, which make many objects and no garbage
    with worker.starting_early():
        from vdrfreeze.cli.views import comparison_view
        from vdrfreeze.workflows import search

    found = search.search(
        services._replace(sends_sensitive=flags["sensitive"]).open(),
        target,
        query,
        search.SearchOptions(**flags),
    )
    return Printout(found, partial(comparison_view.show_hits, found))


@click.command()
@command(
    click.argument("result", type=options.PATH),
    click.option(
        "--format",
        "format_name",
        type=click.Choice(choices.EXPORT_FORMATS),
        metavar="NAME",
        required=True,
        help="One of those above.",
    ),
    click.option(
        "--out", type=options.PATH, metavar="DIR", required=True, help="The folder to write to."
    ),
    options.force,
    options.sensitive,
    options.top(5, "The ranks that contexts and unjudged take."),
    click.option(
        "--index",
        "index_spec",
        metavar="SPEC",
        help="For the formats that hold one index. Default: the first.",
    ),
    click.option(
        "--text",
        type=click.Choice(choices.TEXT_MODES),
        help="For corpus. Default: the text that the result was made from, or else auto.",
    ),
    options.copies,
)
def export(
    ws: "Workspace", result: Path, format_name: choices.ExportFormat, out: Path, **flags: Any
) -> Printout:
    """Write a result in the format of another tool.

    \b
    vectors                     an index or a hybrid, for a search engine
    csv, parquet                each query's metrics
    trec                        runs and qrels
    corpus                      the pages' text and the queries, as in BEIR
    mteb, vidore, eval-results  scores for a leaderboard
    contexts, unjudged          top pages, for a generator or a judge
    sigstore                    the signatures, for cosign
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.export import formats

    written = formats.export(format_name, formats.ExportOptions(ws, result, out, **flags))
    if format_name == "corpus":
        ws.reporter.note("the files hold the text of the pages and of the queries")
    if format_name == "vectors":
        ws.reporter.note("the files hold the queries, and the pages' names and vectors or text")
    metadata = [path for path in written if Path(path).name in formats.METADATA_FILES]
    data = [path for path in written if path not in metadata]
    document = {"path": str(out), "files": data, "metadata_files": metadata}
    return Printout(
        document, partial(terminal.show, f"Wrote {counted(len(written), 'file')} in {out}")
    )
