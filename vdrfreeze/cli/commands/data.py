"""The commands that prepare and examine a benchmark."""

from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.progress import counted, in_bytes

if TYPE_CHECKING:
    from vdrfreeze.workflows.fetch import NeededFile
    from vdrfreeze.workflows.inspect import Facts

EXAMPLES = 3  # shown for each finding


@click.command("list")
@click.argument("benches", metavar="[BENCH]", nargs=-1)
@options.as_json
def catalog(benches: tuple[str, ...], as_json: bool) -> None:
    """Show the catalog, or one benchmark's tasks and counts."""
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.workflows import list_benchmarks

    if benches:
        _show_facts(list_benchmarks.describe(benches, progress.TerminalReporter()), as_json)
        return
    entries = list_benchmarks.catalog_entries()
    if as_json:
        terminal.show_json({"benchmarks": entries})
    else:
        rows = [[entry.name, str(entry.pools), entry.title] for entry in entries]
        terminal.show_table(["name", ">pools", "benchmark"], rows)


@click.command()
@options.benches
@click.option(
    "--from",
    "copy",
    type=options.PATH,
    metavar="DIR",
    help="Adopt a copy that you have: a clone, a download or a Hub cache.",
)
@click.option("--update", is_flag=True, help="Pin what the source has now, whatever was pinned.")
@click.option("--dry-run", is_flag=True, help="List the files, sizes and licences, and stop.")
@options.protocols
@options.offline
@options.locked
@options.as_json
def fetch(dry_run: bool, offline: bool, as_json: bool, **flags: Any) -> None:
    """Put a benchmark in the store, and pin it in lockfiles/."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import data_view
    from vdrfreeze.workflows import fetch

    fetcher = options.fetcher(offline)
    chosen = fetch.FetchOptions(**flags)
    if dry_run:
        _show_needed(fetch.needed_files(fetcher, chosen), as_json)
        return
    pinned = fetch.fetch(fetcher, chosen)
    if as_json:
        terminal.show_json(pinned)
        return
    data_view.show_counts([(task.shown_name, task.counts) for task in pinned.tasks])
    terminal.show()
    data_view.show_findings([(task.name, task.findings) for task in pinned.tasks], examples=0)
    for path in pinned.lockfiles:
        terminal.show_field("Lockfile", path)


@click.command()
@options.benches
@options.threads
@options.offline
@options.locked
@options.as_json
def inspect(
    benches: tuple[str, ...], threads: int | None, offline: bool, locked: bool, as_json: bool
) -> None:
    """Count a benchmark, decode every page, and list its faults."""
    from vdrfreeze.workflows import inspect

    facts = inspect.inspect(options.fetcher(offline), options.executor(threads), benches, locked)
    _show_facts(facts, as_json)


@click.command()
@options.benches
@options.dpi
@options.threads
@options.offline
@options.locked
@options.as_json
def render(
    benches: tuple[str, ...],
    dpi: int | None,
    threads: int | None,
    offline: bool,
    locked: bool,
    as_json: bool,
) -> None:
    """Render a benchmark's pages into the store, and hash their pixels."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import data_view
    from vdrfreeze.workflows import render

    rendered = render.render(
        options.fetcher(offline), options.executor(threads), benches, dpi, locked
    )
    if as_json:
        terminal.show_json(rendered)
        return
    rows = [[t.name, f"{len(t.pages):,}", str(t.render.dpi), t.render.box] for t in rendered.tasks]
    terminal.show_table(["task", ">pages", ">dpi", "box"], rows)
    data_view.show_findings([(task.name, task.findings) for task in rendered.tasks], EXAMPLES)
    terminal.show()
    terminal.show_field("Versions", ", ".join(map(" ".join, rendered.versions.items())))
    terminal.show_field("Hashes", "--json gives each page's size, pixel hash and warnings")


@click.command()
@options.benches
@click.option(
    "--size", "-n", type=click.IntRange(1), default=100, metavar="N", help="Default: 100."
)
@options.seed
@click.option("--out", type=options.PATH, metavar="DIR", help="Default: a folder in review/.")
@options.force
@options.sensitive
@options.offline
@options.locked
@options.as_json
def sample(offline: bool, as_json: bool, **flags: Any) -> None:
    """Export some queries with their pages, for review only."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import sample

    chosen = sample.SampleOptions(**flags)
    sampled = sample.sample(options.fetcher(offline), options.executor(), chosen)
    if as_json:
        terminal.show_json(sampled)
        return
    amount = f"{counted(sampled.samples, 'sample')} and {counted(sampled.images, 'image')}"
    terminal.show(f"{amount} are in {sampled.path}, which git ignores.")
    terminal.show("They are test data: do not train or tune on them.")


def _show_facts(facts: "Facts", as_json: bool) -> None:
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import data_view

    if as_json:
        terminal.show_json(facts)
        return
    counts = [(task.shown_name, task.counts) for task in facts.tasks]
    counts += [(f"all of {total.shown_name}", total.counts) for total in facts.totals]
    data_view.show_counts(counts, reported=True)
    data_view.show_findings([(task.shown_name, task.findings) for task in facts.tasks], EXAMPLES)
    data_view.show_ocr([(task.shown_name, task.ocr) for task in facts.tasks if task.ocr])


def _show_needed(files: "list[NeededFile]", as_json: bool) -> None:
    from vdrfreeze.cli import terminal

    to_fetch = sum(file.size or 0 for file in files if not file.stored)
    if as_json:
        terminal.show_json({"files": files, "bytes_to_fetch": to_fetch})
        return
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
