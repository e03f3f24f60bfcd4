"""Write docs/cli.md from every command's --help."""

from pathlib import Path

import click

from vdrfreeze.cli.main import JOBS, vdrfreeze

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
HEAD = """# Commands and flags

This page is each command's `--help`, written by `scripts/make_cli_reference.py`.
[Conventions](commands.md) has what all commands share:
names of benchmarks, exit codes, JSON and variables.
"""


def entries(command, name, parent):
    context = click.Context(command, parent, name, terminal_width=100)
    if not isinstance(command, click.Group):
        title = context.command_path.removeprefix("vdrfreeze ")
        yield f"### {title}\n\n```text\n{command.get_help(context)}\n```\n"
        return
    for part in command.list_commands(context):
        yield from entries(command.commands[part], part, context)


def page():
    root = click.Context(vdrfreeze, None, "vdrfreeze", **vdrfreeze.context_settings)
    parts = [HEAD]
    for job, names in JOBS.items():
        parts.append(f"## {job}\n")
        parts += [one for name in names for one in entries(vdrfreeze.commands[name], name, root)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
