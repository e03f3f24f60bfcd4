"""The only code that prints. Whatever came from a file stays text: no escapes and no markup."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vdrfreeze.errors import MAX_EVIDENCE, VdrfreezeError
from vdrfreeze.formats.manifest import Check
from vdrfreeze.text import visible

COLOURS = {"passed": "green", "failed": "bold red", "not checked": "dim"}
PIPE_WIDTH = 1000  # so that nothing is wrapped in a log
LABEL_WIDTH = 9
INDEX_SPEC = re.compile(r"\b[a-z]+:(\w+=[\w.]+,)+\w+=[\w.]+$")

Styled = str | tuple[str, str]  # text, or text and its style
Span = tuple[int, int]  # where some characters start and end
QUOTED_COMMAND = "`[^`]+`"


class Verbatim(NamedTuple):
    """A path or a command. It is never wrapped, so that it can be copied."""

    words: str
    style: str = ""


@cache
def console(stderr: bool = False) -> Console:
    """Return the console for stdout, or for stderr."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, width=None if is_terminal else PIPE_WIDTH)


def is_verbose() -> bool:
    """Say whether the command was given --verbose."""
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get("verbose"))


def text(*pieces: Styled) -> Text:
    """Join styled pieces, with any control character spelt out."""
    styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
    return Text.assemble(*((visible(words), style) for words, style in styled))


def show(*pieces: Styled, stderr: bool = False, hang: int = 0) -> None:
    """Print one line. In a terminal it wraps at words, and goes on indented by `hang`."""
    line = text(*pieces)
    out = console(stderr)
    if not out.file.isatty():
        out.print(line, soft_wrap=True)
        return
    whole = [
        (len(text(*pieces[:number])), len(text(*pieces[: number + 1])))
        for number, piece in enumerate(pieces)
        if isinstance(piece, Verbatim)
    ]
    for indent, (start, end) in wrapped_lines(line.plain, out.width, hang, whole):
        out.print(Text(" " * indent) + line[start:end], soft_wrap=True)


def show_field(label: str, *pieces: Styled) -> None:
    """Print a line that starts with a dim label."""
    show((f"{label:<{LABEL_WIDTH}}", "dim"), *pieces, hang=LABEL_WIDTH)


def show_list(label: str, lines: Iterable[str]) -> None:
    """Print lines below each other, with a dim label before the first."""
    for number, line in enumerate(lines):
        show_field("" if number else label, line)


def show_path(label: str, path: Path | str) -> None:
    """Print a dim label and a path."""
    show_field(label, Verbatim(str(path)))


def show_message(kind: str, style: str, message: str) -> None:
    """Print a note, a warning or an error's first line on stderr."""
    show((f"{kind}: ", style), message, stderr=True, hang=len(kind) + 2)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[Styled] | None]) -> None:
    """Print a table. A header that starts with ">" has numbers. A row of None is a gap."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    cells = [[text(cell) for cell in row or ()] for row in rows]
    columns = zip(map(text, headers), *filter(None, cells), strict=False)
    if sum(max(map(len, column)) + 2 for column in columns) - 2 > console().width:
        cells = [list(map(_with_breaks, row)) for row in cells]
    for column, header in enumerate(headers):
        if header.startswith(">"):  # only names are folded in a narrow terminal, never numbers
            widest = max(len(word) for word in header[1:].split())
            widest = max([widest, *(len(row[column]) for row in cells if row)])
            table.add_column(text(header[1:]), justify="right", min_width=widest)
        else:
            table.add_column(text(header), overflow="fold")
    for row in cells:
        if row:
            table.add_row(*row)
        else:
            table.add_section()
    console().print(table)


def _with_breaks(cell: Text) -> Text:
    """Let an index wrap after its commas. --index takes it with the spaces too."""
    found = INDEX_SPEC.search(cell.plain)
    if not found:
        return cell
    parts = cell[found.start() :].split(",", include_separator=True)
    return cell[: found.start()] + Text(" ").join(parts)


def show_checks(checks: Sequence[Check]) -> None:
    """Print each check's name, status and detail, and the first of its problems."""
    width = max(len(check.name) for check in checks) + 2
    for check in checks:
        status = (f"{check.status:<13}", COLOURS[check.status])
        show(f"  {check.name:<{width}}", status, check.detail, hang=width + 15)
        for problem in check.problems[:MAX_EVIDENCE]:
            show(f"    {problem}", hang=6)
        if len(check.problems) > MAX_EVIDENCE:
            show(f"    and {len(check.problems) - MAX_EVIDENCE:,} more; see --json")


def command(*arguments: object) -> Styled:
    """Return a vdrfreeze command, quoted so that it can be pasted into a shell."""
    return Verbatim(shlex.join(["vdrfreeze", *map(str, arguments)]), "bold")


def show_signed(result_id: str, path: Path, public_key: Path | None) -> None:
    """Print a new result's id, its folder and the command that verifies it."""
    show_field("Id", result_id)
    show_path("Result", path)
    show_field("Verify", command("verify", path, *(["--key", public_key] if public_key else [])))


def show_json(document: object) -> None:
    """Print the one JSON document of a command."""
    print(json.dumps(msgspec.to_builtins(document, enc_hook=str), indent=2), flush=True)


def error_document(error: VdrfreezeError) -> dict[str, object]:
    """Return what --json prints for an error."""
    details = {"problem": error.problem, "evidence": error.evidence, "advice": error.advice}
    return {"error": details | {"exit_code": error.exit_code}}


def show_error(error: VdrfreezeError) -> None:
    """Print an error's problem, evidence and advice on stderr."""
    first, *rest = error.lines()
    show_message("error", "bold red", first)
    for line in rest:
        show(line, stderr=True, hang=4 if line.startswith(" ") else 0)


def wrapped_lines(
    words: str, width: int, hang: int, whole: Sequence[Span]
) -> Iterator[tuple[int, Span]]:
    """Yield the indent and the characters of each line. Later lines are indented by `hang`.

    Nothing within `whole` is broken. What is too long for a line is left for the terminal to
    fold, which keeps it in one piece when it is copied.
    """
    indent = start = end = 0
    for first, last in _unbreakable(words, whole):
        has_words = end > start + hang - indent  # more than a label
        size = cell_len(words[first:last])
        overflows = indent + cell_len(words[start:last]) > width
        if overflows and words[start:end].strip() and (has_words or size <= width):
            yield indent, (start, end)
            indent = min(hang, width - size) if size <= width else hang
            start = first
        end = last
    yield indent, (start, end)


def _unbreakable(words: str, whole: Sequence[Span]) -> Iterator[Span]:
    """Yield each word. A command in backticks is one word, and so is a path that the user typed."""
    typed = [re.escape(arg) for arg in sys.argv[1:] if " " in arg and _is_path(arg)]
    kept = re.finditer("|".join([QUOTED_COMMAND, *typed]), words)
    glued = words
    for first, last in (*whole, *(match.span() for match in kept)):
        glued = glued[:first] + "_" * (last - first) + glued[last:]
    return (match.span() for match in re.finditer("[^ ]+", glued))


def _is_path(argument: str) -> bool:
    return os.sep in argument or os.path.exists(argument)  # noqa: PTH110 - it may be too long
