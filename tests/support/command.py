"""Runs the real command line: in this process, which is quick, or in one of its own."""

import io
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from vdrfreeze.cli import terminal
from vdrfreeze.cli.main import main
from vdrfreeze.cli.program import BUG

PROGRAM = [sys.executable, "-m", "vdrfreeze"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Screen(io.StringIO):
    def isatty(self):
        return True


def run_in_terminal(*arguments, code=0):
    """Run as in a terminal of 80 columns, with no colours."""
    terminal.console.cache_clear()
    try:
        with mock.patch.dict(os.environ, COLUMNS="80", TERM="dumb"):
            return run(*arguments, code=code, stream=Screen)
    finally:
        terminal.console.cache_clear()


def run(*arguments, code=0, stream=io.StringIO):
    """Fail unless the exit code is `code`. None accepts any. A crash fails too."""
    out, err = stream(), stream()
    with (
        mock.patch.object(sys, "argv", ["vdrfreeze", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    return _checked(Outcome(end.value.code or 0, out.getvalue(), err.getvalue()), code)


def ask(*arguments, code=0):
    return run(*arguments, "--json", code=code).json


def run_apart(*arguments, code=0, **options):
    done = subprocess.run(
        [*PROGRAM, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return _checked(Outcome(done.returncode, done.stdout, done.stderr), code)


def run_forked(*arguments, before=lambda: None):
    """Start in a copy of this process, which may then be killed. Returns the process."""

    def child():
        before()
        os._exit(run(*arguments, code=None).code)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and its children would too.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([*PROGRAM, *map(str, arguments)], **pipes | options)


def _checked(outcome, code):
    assert BUG not in outcome.err, outcome.err
    assert code in (None, outcome.code), f"exit {outcome.code}\n{outcome.err}\n{outcome.out}"
    return outcome
