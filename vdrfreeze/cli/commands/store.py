"""The commands that check, measure and clean the store."""

from functools import partial
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.errors import CheckFailed
from vdrfreeze.progress import counted, in_bytes

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace


@click.group()
def store() -> None:
    """Check, measure and clean the store."""


@store.command()
@command(
    click.option("--repair", is_flag=True, help="Remove what is damaged, and fetch it again."),
    options.offline,
)
def check(ws: "Workspace", repair: bool) -> Printout:
    """Hash every blob, and name all damage."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.store.check import check

    found = check(ws.fetcher, ws.machine.threads, repair)
    ok = all(damage.repaired for damage in found)

    def show() -> None:
        for damage in found:
            outcome = (" repaired" if damage.repaired else "", "green")
            terminal.show((f"{damage.kind}: ", "red"), f"{damage.path}: {damage.detail}", outcome)
        if ok:
            terminal.show("The store is sound.")
        else:
            terminal.show("The store is damaged.", "" if repair else " Try --repair.")

    return Printout({"ok": ok, "damage": found}, show, 0 if ok else CheckFailed.exit_code)


@store.command()
@command()
def usage(ws: "Workspace") -> Printout:
    """Show what the store's space is used for."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.store.space import usage

    used = usage(ws.store)

    def show() -> None:
        sizes = used.bytes | {"all": sum(used.bytes.values())}
        terminal.show_table(
            [used.path, ">size"], [[kind, in_bytes(n)] for kind, n in sizes.items()]
        )
        terminal.show(("`vdrfreeze store gc` frees the cached and the unfinished work.", "dim"))

    return Printout(used, show)


@store.command()
@command(click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing."))
def gc(ws: "Workspace", dry_run: bool) -> Printout:
    """Remove what no lockfile and no result needs."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.store.space import collect

    sizes = collect(ws.store, dry_run)
    amount = f"{counted(len(sizes), 'file')}, {in_bytes(sum(sizes.values()))}"
    line = f"Would remove {amount}; --json lists them." if dry_run else f"Removed {amount}."
    document = {"dry_run": dry_run, "bytes": sum(sizes.values()), "paths": list(sizes)}
    return Printout(document, partial(terminal.show, line))
