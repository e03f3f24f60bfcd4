"""The entry point of `vdrfreeze`, which lists the commands by job."""

from typing import NoReturn

import click

from vdrfreeze.cli import (
    analysis,
    bundles,
    data,
    encoders,
    experiments,
    keys,
    leaks,
    program,
    scoring,
    show,
    store,
    verify,
)
from vdrfreeze.version import VERSION

JOBS: dict[str, list[click.Command]] = {
    "Score a model": [scoring.evaluate, experiments.run, scoring.score],
    "Check a result": [verify.verify, keys.sign, keys.keygen],
    "Choose, and see why": [
        show.show,
        verify.report,
        analysis.compare,
        analysis.explain,
        analysis.export,
    ],
    "Prepare a benchmark": [data.catalog, data.fetch, data.inspect, data.render, data.sample],
    "Keep the test set a test set": [leaks.leakage],
    "Prepare a model": [encoders.encoder, encoders.doctor],
    "Carry and keep": [bundles.pack, bundles.unpack, store.store],
}


class Commands(click.Group):
    """A group whose help has a section for each job."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, commands in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(f"{c.name:<8}", c.get_short_help_str(66)) for c in commands])


@click.group(
    cls=Commands,
    commands=[command for commands in JOBS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, 1 a check failed, 2 bad usage or input, 3 could not run.",
)
@click.version_option(VERSION, message="vdrfreeze %(version)s")
def vdrfreeze() -> None:
    """Visual document retrieval scores that a stranger can re-derive.

    Start with: vdrfreeze eval demo
    """


def main() -> NoReturn:
    """Run the command line, and exit."""
    program.run(vdrfreeze, "vdrfreeze")
