"""The commands that carry work across an air gap."""

from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options, permissions


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    return None if text is None else options.parse_size(text, "1 kB", "700MB or 4GiB")


@click.command()
@click.argument("names", metavar="BENCH|RESULT|EXPERIMENT...", nargs=-1, required=True)
@click.option(
    "--out", type=options.PATH, metavar="FILE", required=True, help="Such as bundle.tar.zst."
)
@options.force
@options.sensitive
@click.option(
    "--encoder", "encoders", multiple=True, metavar="MODEL", help="A result brings its own."
)
@click.option("--pages", is_flag=True, help="Add the rendered pages.")
@click.option(
    "--vectors", is_flag=True, help="Add the results' vectors, for verify --depth scores."
)
@click.option("--no-data", is_flag=True, help="Leave out documents, questions and models.")
@click.option(
    "--without",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="Leave out what this bundle carried.",
)
@click.option(
    "--split",
    "part_size",
    callback=_parse_size,
    metavar="SIZE",
    help="Cut it into parts of this size, such as 4GB.",
)
@options.protocols
@permissions.flags
@options.offline
@options.locked
@options.as_json
def pack(out: Path, offline: bool, as_json: bool, **chosen: Any) -> None:
    """Put benchmarks, encoders and results into one bundle.

    An experiment's file stands for its benchmarks and encoders.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import bundle_view
    from vdrfreeze.workflows.bundles.pack import PackOptions, pack
    from vdrfreeze.workflows.experiment import packing

    executor = permissions.granted(options.executor())
    wanted = packing.expand(PackOptions(**chosen), executor.reporter)
    packed = pack(options.fetcher(offline), executor, wanted, out)
    if as_json:
        terminal.show_json(packed)
        return
    bundle_view.show_packed(packed, has_data=not chosen["no_data"])


@click.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--into",
    type=options.PATH,
    default=".",
    metavar="DIR",
    help="Where lockfiles/ and manifests/ go. Default: here.",
)
@options.as_json
def unpack(file: Path, into: Path, as_json: bool) -> None:
    """Check a bundle, and put what it holds in the store."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import bundle_view
    from vdrfreeze.workflows.bundles.unpack import unpack

    done = unpack(options.store(), file, into)
    if as_json:
        terminal.show_json(done)
        return
    bundle_view.show_unpacked(done)
