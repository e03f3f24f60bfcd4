"""The commands that check, measure and clean the store."""

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import CheckFailed
from vdrfreeze.progress import counted, in_bytes


@click.group()
def store() -> None:
    """Check, measure and clean the store."""


@store.command()
@click.option("--repair", is_flag=True, help="Remove what is damaged, and fetch it again.")
@options.offline
@options.as_json
def check(repair: bool, offline: bool, as_json: bool) -> int:
    """Hash every blob, and name all damage."""
    from vdrfreeze import parallel
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.store.check import check

    found = check(options.fetcher(offline), parallel.cores(), repair)
    ok = all(damage.repaired for damage in found)
    exit_code = 0 if ok else CheckFailed.exit_code
    if as_json:
        terminal.show_json({"ok": ok, "damage": found})
        return exit_code
    for damage in found:
        outcome = (" repaired" if damage.repaired else "", "green")
        terminal.show((f"{damage.kind}: ", "red"), f"{damage.path}: {damage.detail}", outcome)
    if ok:
        terminal.show("The store is sound.")
    else:
        terminal.show("The store is damaged.", "" if repair else " Try --repair.")
    return exit_code


@store.command()
@options.as_json
def usage(as_json: bool) -> None:
    """Show what the store's space is used for."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.store.usage import usage

    used = usage(options.store())
    if as_json:
        terminal.show_json(used)
        return
    sizes = used.bytes | {"all": sum(used.bytes.values())}
    rows = [[kind, in_bytes(size)] for kind, size in sizes.items()]
    terminal.show_table([used.path, ">size"], rows)
    terminal.show(("`vdrfreeze store gc` frees the cached and the unfinished work.", "dim"))


@store.command()
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@options.as_json
def gc(dry_run: bool, as_json: bool) -> None:
    """Remove what no lockfile and no result needs."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.store.gc import collect

    sizes = collect(options.store(), dry_run)
    if as_json:
        terminal.show_json({"dry_run": dry_run, "bytes": sum(sizes.values()), "paths": list(sizes)})
        return
    amount = f"{counted(len(sizes), 'file')}, {in_bytes(sum(sizes.values()))}"
    terminal.show(f"Would remove {amount}; --json lists them." if dry_run else f"Removed {amount}.")
