"""Runs a command as a program: every outcome becomes a message and an exit code here."""

import errno
import io
import os
import signal
import sys
import traceback
from typing import Any, NoReturn

import click

from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError

INTERRUPTED = 130
BUG = "this is a bug in vdrfreeze"


class _Output(io.FileIO):
    """A pipe or file that drops what it cannot write, so that the command runs to its end."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = error
            return len(data)


def run(command: click.Command, name: str) -> NoReturn:
    """Run a command with this process's arguments, and exit. Only a failed check exits 1."""
    stdout = _guard("stdout")
    _guard("stderr")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = _exit_code(command, name)
    sys.stdout.flush()
    if stdout and stdout.error and stdout.error.errno != errno.EPIPE:  # a reader may stop early
        print(f"error: the output is incomplete: {stdout.error.strerror}", file=sys.stderr)
        code = code or Unavailable.exit_code
    sys.exit(code)


def _guard(name: str) -> _Output | None:
    """Make a standard stream take any character, and survive a closed pipe or a full disk."""
    stream = getattr(sys, name)
    if stream is None:  # it was closed before the program started
        setattr(sys, name, io.StringIO())
    if stream is None or stream is not getattr(sys, f"__{name}__"):
        return None
    if stream.isatty():
        stream.reconfigure(errors="backslashreplace")
        return None
    file = _Output(stream.fileno(), "w", closefd=False)
    buffered = io.BufferedWriter(file)
    guarded = io.TextIOWrapper(buffered, stream.encoding, "backslashreplace", line_buffering=True)
    setattr(sys, name, guarded)
    return file


def _exit_code(command: click.Command, name: str) -> int:
    try:
        return command.main(prog_name=name, standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.Abort:
        print("interrupted. Finished work is kept: run it again to resume.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(INTERRUPTED)  # without waiting for pages that other threads are encoding
    except Exception as error:  # noqa: BLE001 - uncaught, it would exit 1, as a failed check does
        from vdrfreeze.cli import terminal

        explained = explain(error, name)
        terminal.show_error(explained)
        if _asks_for_json(command, sys.argv[1:]):
            terminal.show_json(terminal.error_document(explained))
        return explained.exit_code


def explain(error: Exception, program: str = "vdrfreeze") -> VdrfreezeError:
    """Turn any exception into one of ours, with a cause and a next step."""
    if isinstance(error, VdrfreezeError):
        return error
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else program
        return BadInput(error.format_message(), f"`{command} --help` shows the usage.")
    if isinstance(error, MemoryError):
        return Unavailable("out of memory", "Finished work is kept. Try fewer --threads.")
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Free some space, and run again to resume." if is_full else "Check the path."
        return Unavailable(f"{where}{error.strerror or error}", advice)
    cause = error.__cause__ or error
    if isinstance(cause, UnicodeEncodeError):
        return BadInput(f"{cause.object[:200]} is not UTF-8", "Retype it, or rename the file.")
    frames = [
        f"{f.filename}:{f.lineno} in {f.name}" for f in traceback.extract_tb(error.__traceback__)
    ]
    advice = "Nothing is known to be false. Please report it, with these lines."
    return Unavailable(f"{BUG}: {error!r}", advice, frames[-8:])


def _asks_for_json(command: click.Command, arguments: list[str]) -> bool:
    """Say whether --json was given as a flag, even if the other arguments cannot be parsed."""
    while isinstance(command, click.Group) and arguments and arguments[0] in command.commands:
        command = command.commands[arguments[0]]
        arguments = arguments[1:]
    others = [option for option in command.params if option.name != "as_json"]
    lenient = click.Command(None, params=[*others, click.Option(["--json"], is_flag=True)])
    parsed = lenient.make_context(
        None, arguments, resilient_parsing=True, ignore_unknown_options=True
    )
    return bool(parsed.params.get("json"))
