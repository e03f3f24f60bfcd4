"""The entry point: every outcome becomes a message and an exit code here."""

import errno
import io
import os
import signal
import sys
from typing import NoReturn

import click

from vdrfreeze.cli import analysis, auditing, data, leaks, models, moving, scoring
from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError
from vdrfreeze.version import VERSION

INTERRUPTED = 130

JOBS: dict[str, list[click.Command]] = {
    "Score a model": [scoring.evaluate, scoring.score],
    "Check a result": [auditing.verify, auditing.sign, auditing.keygen],
    "See why": [analysis.compare, analysis.explain, analysis.report, analysis.export],
    "Prepare a benchmark": [data.catalog, data.fetch, data.inspect, data.render, data.sample],
    "Keep the test set a test set": [leaks.leakage],
    "Prepare a model": [models.encoder, models.doctor],
    "Carry and keep": [moving.pack, moving.unpack, moving.store],
}


class Commands(click.Group):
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
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(vdrfreeze.main(prog_name="vdrfreeze", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "vdrfreeze"
        _fail(BadInput(error.format_message(), f"`{command} --help` shows the usage."))
    except click.Abort:
        print("interrupted. Finished work is kept: run it again to resume.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(INTERRUPTED)  # without waiting for pages that other threads are encoding
    except Exception as error:  # noqa: BLE001 - what it cannot explain is raised again
        _fail(_explained(error))


def _explained(error: Exception) -> VdrfreezeError:
    if isinstance(error, VdrfreezeError):
        return error
    if isinstance(error, MemoryError):
        return Unavailable("out of memory", "Finished work is kept. Try fewer --threads.")
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Free some space, and run again to resume." if full else "Check the path."
        return Unavailable(f"{where}{error.strerror or error}", advice)
    if isinstance(cause := error.__cause__ or error, UnicodeEncodeError):
        return BadInput(f"{cause.object[:200]} is not UTF-8", "Retype it, or rename the file.")
    raise error


def _fail(error: VdrfreezeError) -> NoReturn:
    from vdrfreeze.cli import terminal

    terminal.show_error(error)
    if "--json" in sys.argv:
        details = {"problem": error.problem, "evidence": error.evidence, "advice": error.advice}
        terminal.show_json({"error": details | {"exit_code": error.exit_code}})
    sys.exit(error.exit_code)
