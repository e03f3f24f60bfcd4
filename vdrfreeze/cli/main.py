"""The entry point of `vdrfreeze`, which lists the commands by job."""

from collections import UserDict
from importlib import import_module
from typing import Any, NoReturn

import click

from vdrfreeze.cli import program
from vdrfreeze.version import VERSION

# For each job, its commands' names and where in `commands` they are defined.
JOBS = {
    "Score a model": {
        "eval": "scoring.evaluate",
        "run": "experiments.run",
        "score": "scoring.score",
        "answer": "labelling.answer",
    },
    "Make a test set": {
        "questions": "labelling.questions",
        "judge": "labelling.judge",
        "label": "labelling.label",
    },
    "Check a result": {
        "verify": "verify.verify",
        "rerun": "experiments.rerun",
        "sign": "keys.sign",
        "keygen": "keys.keygen",
    },
    "Choose, and see why": {
        "show": "show.show",
        "report": "verify.report",
        "compare": "analysis.compare",
        "explain": "analysis.explain",
        "search": "analysis.search",
        "export": "analysis.export",
    },
    "Prepare a benchmark": {
        "list": "data.catalog",
        "fetch": "data.fetch",
        "inspect": "data.inspect",
        "render": "data.render",
        "sample": "data.sample",
    },
    "Keep the test set a test set": {"leakage": "leaks.leakage"},
    "Prepare a model": {"encoder": "encoders.encoder", "doctor": "encoders.doctor"},
    "Carry and keep": {"pack": "bundles.pack", "unpack": "bundles.unpack", "store": "store.store"},
}


class ImportedOnUse(UserDict[str, Any]):
    """Imports a command when it is looked up, so that `verify` loads no other command's code."""

    def __getitem__(self, name: str) -> Any:
        module, _, command = self.data[name].partition(".")
        return getattr(import_module(f"vdrfreeze.cli.commands.{module}"), command)


class Commands(click.Group):
    """A group whose help has a section for each job."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, names in JOBS.items():
            rows = [(f"{name:<9}", self.commands[name].get_short_help_str(65)) for name in names]
            with formatter.section(job):
                formatter.write_dl(rows)


@click.group(
    cls=Commands,
    commands=ImportedOnUse(row for commands in JOBS.values() for row in commands.items()),
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, 1 a check failed, 2 bad usage or input, 3 could not run.",
)
@click.version_option(VERSION, message="vdrfreeze %(version)s")
def vdrfreeze() -> None:
    """Choose a document retriever, by scores that a stranger can re-derive.

    \b
    Try one system:   vdrfreeze eval demo
    Compare several:  vdrfreeze run --help
    """


def main() -> NoReturn:
    """Run the command line, and exit."""
    program.run(vdrfreeze, "vdrfreeze")
