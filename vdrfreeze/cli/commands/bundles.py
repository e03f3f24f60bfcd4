"""The commands that carry work across an air gap."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    return None if text is None else options.parse_size(text, "1 kB", "700MB or 4GiB")


@click.command()
@command(
    click.argument("names", metavar="BENCH|RESULT|EXPERIMENT...", nargs=-1, required=True),
    click.option(
        "--out", type=options.PATH, metavar="FILE", required=True, help="Such as bundle.tar.zst."
    ),
    options.force,
    options.sensitive,
    click.option(
        "--encoder", "encoders", multiple=True, metavar="MODEL", help="A result brings its own."
    ),
    click.option("--pages", is_flag=True, help="Add the rendered pages."),
    click.option(
        "--vectors", is_flag=True, help="Add the results' vectors, for verify --depth scores."
    ),
    click.option("--no-data", is_flag=True, help="Leave out documents, questions and models."),
    click.option(
        "--without",
        multiple=True,
        type=options.PATH,
        metavar="FILE",
        help="Leave out what this bundle carried.",
    ),
    click.option(
        "--split",
        "part_size",
        callback=_parse_size,
        metavar="SIZE",
        help="Cut it into parts of this size, such as 4GB.",
    ),
    options.protocols,
    *options.OWN_CODE,
    *options.FETCHING,
)
def pack(ws: "Workspace", names: tuple[str, ...], out: Path, **chosen: Any) -> Printout:
    """Put benchmarks, encoders and results into one bundle.

    An experiment's file stands for its benchmarks and encoders.
    """
    from vdrfreeze.cli.views import bundle_view
    from vdrfreeze.formats.benchmark import Bench
    from vdrfreeze.workflows.bundles.pack import PackOptions, pack

    packed = pack(ws, PackOptions(Bench.several(names), **chosen), out)
    return Printout(packed, partial(bundle_view.show_packed, packed, not chosen["no_data"]))


@click.command()
@command(
    click.argument("file", type=options.PATH),
    click.option(
        "--into",
        type=options.PATH,
        default=".",
        metavar="DIR",
        help="Where lockfiles/ and manifests/ go. Default: here.",
    ),
)
def unpack(ws: "Workspace", file: Path, into: Path) -> Printout:
    """Check a bundle, and put what it holds in the store."""
    from vdrfreeze.cli.views import bundle_view
    from vdrfreeze.workflows.bundles.unpack import unpack

    unpacked = unpack(ws.store, file, into)
    return Printout(unpacked, partial(bundle_view.show_unpacked, unpacked))
