"""The commands that prepare and examine a benchmark."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.progress import counted, in_bytes

if TYPE_CHECKING:
    from vdrfreeze.workflows.fetch import NeededFile
    from vdrfreeze.workflows.inspect import Facts
    from vdrfreeze.workspace.workspace import Workspace


EXAMPLES = 3  # shown for each finding


@click.command("list")
@command(click.argument("benches", metavar="[BENCH]", nargs=-1))
def catalog(benches: tuple[str, ...]) -> Printout:
    """Show the catalog, or one benchmark's tasks and counts."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.formats.benchmark import Bench
    from vdrfreeze.workflows import list_benchmarks

    if benches:
        return _facts(list_benchmarks.describe(Bench.several(benches)))
    entries = list_benchmarks.catalog_entries()
    rows = [[entry.name, str(entry.pools), entry.title] for entry in entries]
    headers = ["name", ">pools", "benchmark"]
    return Printout({"benchmarks": entries}, partial(terminal.show_table, headers, rows))


@click.command()
@command(
    *options.BENCHES,
    click.option(
        "--from",
        "copy",
        type=options.PATH,
        metavar="DIR",
        help="Adopt a copy that you have: a clone, a download or a Hub cache.",
    ),
    click.option(
        "--update", is_flag=True, help="Pin what the source has now, whatever was pinned."
    ),
    click.option("--dry-run", is_flag=True, help="List the files, sizes and licences, and stop."),
    options.protocols,
    *options.FETCHING,
)
def fetch(ws: "Workspace", dry_run: bool, **flags: Any) -> Printout:
    """Put a benchmark in the store, and pin it in lockfiles/."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import data_view
    from vdrfreeze.workflows import fetch

    chosen = fetch.FetchOptions(**flags)
    if dry_run:
        return _needed(fetch.needed_files(ws.fetcher, chosen))
    pinned = fetch.fetch(ws.fetcher, chosen)

    def show() -> None:
        data_view.show_counts([(task.shown_name, task.counts) for task in pinned.tasks])
        terminal.show()
        data_view.show_findings([(task.name, task.findings) for task in pinned.tasks], examples=0)
        for path in pinned.lockfiles:
            terminal.show_field("Lockfile", path)

    return Printout(pinned, show)


@click.command()
@command(*options.BENCHES, options.threads, *options.FETCHING)
def inspect(ws: "Workspace", **flags: Any) -> Printout:
    """Count a benchmark, decode every page, and list its faults."""
    from vdrfreeze.workflows import inspect

    return _facts(inspect.inspect(ws, **flags))


@click.command()
@command(*options.BENCHES, options.dpi, options.threads, *options.FETCHING)
def render(ws: "Workspace", **flags: Any) -> Printout:
    """Render a benchmark's pages into the store, and hash their pixels."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import data_view
    from vdrfreeze.workflows import render

    rendered = render.render(ws, **flags)

    def show() -> None:
        tasks = rendered.tasks
        rows = [[t.name, f"{len(t.pages):,}", str(t.render.dpi), t.render.box] for t in tasks]
        terminal.show_table(["task", ">pages", ">dpi", "box"], rows)
        data_view.show_findings([(task.name, task.findings) for task in tasks], EXAMPLES)
        terminal.show()
        terminal.show_field("Versions", ", ".join(map(" ".join, rendered.versions.items())))
        terminal.show_field("Hashes", "--json gives each page's size, pixel hash and warnings")

    return Printout(rendered, show)


@click.command()
@command(
    *options.BENCHES,
    click.option(
        "--size", "-n", type=click.IntRange(1), default=100, metavar="N", help="Default: 100."
    ),
    options.seed,
    click.option("--out", type=options.PATH, metavar="DIR", help="Default: a folder in review/."),
    options.force,
    options.sensitive,
    *options.FETCHING,
)
def sample(ws: "Workspace", **flags: Any) -> Printout:
    """Export some queries with their pages, for review only."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import sample

    sampled = sample.sample(ws, sample.SampleOptions(**flags))

    def show() -> None:
        amount = f"{counted(sampled.samples, 'sample')} and {counted(sampled.images, 'image')}"
        terminal.show(f"{amount} are in {sampled.path}, which git ignores.")
        terminal.show("They are test data: do not train or tune on them.")

    return Printout(sampled, show)


def _facts(facts: "Facts") -> Printout:
    from vdrfreeze.cli.views import data_view

    def show() -> None:
        tasks = facts.tasks
        counts = [(task.shown_name, task.counts) for task in tasks]
        counts += [(f"all of {total.shown_name}", total.counts) for total in facts.totals]
        data_view.show_counts(counts, reported=True)
        data_view.show_findings([(task.shown_name, task.findings) for task in tasks], EXAMPLES)
        data_view.show_ocr([(task.shown_name, task.ocr) for task in tasks if task.ocr])

    return Printout(facts, show)


def _needed(files: "list[NeededFile]") -> Printout:
    from vdrfreeze.cli import terminal

    to_fetch = sum(file.size or 0 for file in files if not file.stored)

    def show() -> None:
        rows = [
            [
                file.source,
                file.path,
                in_bytes(file.size) if file.size else "?",
                file.license or "not stated",
                "yes" if file.stored else "",
            ]
            for file in files
        ]
        terminal.show_table(["source", "file", ">size", "licence", "stored"], rows)
        terminal.show()
        terminal.show(f"{counted(len(files), 'file')}, with {in_bytes(to_fetch)} to fetch.")

    return Printout({"files": files, "bytes_to_fetch": to_fetch}, show)
