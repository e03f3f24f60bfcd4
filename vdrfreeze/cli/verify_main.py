"""The entry point of `vdrfreeze-verify`, which is the command `verify` alone."""

from typing import NoReturn

import click

from vdrfreeze.cli import program
from vdrfreeze.cli.commands.verify import verify
from vdrfreeze.version import VERSION


def main() -> NoReturn:
    """Run `verify`, and exit."""
    command = click.Command(
        verify.name,
        {"help_option_names": ["-h", "--help"]},
        verify.callback,
        list(verify.params),
        verify.help,
    )
    versioned = click.version_option(VERSION, message="vdrfreeze-verify %(version)s")(command)
    program.run(versioned, "vdrfreeze-verify")
