"""The commands that carry work across an air gap, and look after the store."""

import re
from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.progress import counted


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.lower())
    size = match and int(
        float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    )
    if not size or size < 1000:
        raise BadInput(f"{text!r} is not a size of 1 kB or more", "Write it as in 700MB or 4GiB.")
    return size


@click.command()
@click.argument("names", metavar="BENCH|RESULT...", nargs=-1, required=True)
@click.option(
    "--out", type=options.PATH, metavar="FILE", required=True, help="Such as bundle.tar.zst."
)
@click.option(
    "--encoder", "encoders", multiple=True, metavar="NAME|DIR", help="A result brings its own."
)
@click.option("--pages", is_flag=True, help="Add the rendered pages.")
@click.option(
    "--vectors", is_flag=True, help="Add the results' vectors, for verify --depth scores."
)
@click.option(
    "--without",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="Leave out what this bundle carried.",
)
@click.option(
    "--split", "part_size", callback=_size, metavar="SIZE", help="Cut it into parts, as of 4GB."
)
@options.protocols
@options.offline
@options.locked
@options.as_json
def pack(out: Path, offline: bool, as_json: bool, **request: Any) -> None:
    """Put benchmarks, encoders and results into one bundle."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import packing

    packed = packing.pack(options.workspace(None, offline), packing.Request(**request), out)
    if as_json:
        terminal.show_json(packed)
        return
    left_out = f", and {packed.left_out:,} left out" if packed.left_out else ""
    terminal.show_field(
        "Holds", f"{counted(packed.blobs, 'file')} in {terminal.size(packed.bytes)}{left_out}"
    )
    terminal.show_field(
        "Encoders", ", ".join(packed.encoders) or "none: eval will need one, see --encoder"
    )
    terminal.show_field("Id", packed.bundle_id)
    for part in packed.parts:
        terminal.show_field("Bundle", part)


@click.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--into",
    type=options.PATH,
    default=".",
    metavar="DIR",
    help="Where lockfiles/ and manifests/ go. Default: here.",
)
@options.as_json
def unpack(file: Path, into: Path, as_json: bool) -> None:
    """Check a bundle, and put what it holds in the store."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import unpacking

    done = unpacking.unpack(options.workspace(None, True), file, into)
    if as_json:
        terminal.show_json(done)
        return
    terminal.show_field("Stored", f"{counted(done.blobs, 'file')}, each with the right hash")
    terminal.show_field("Id", done.bundle_id)
    for label, paths in (
        ("Lockfile", done.lockfiles),
        ("Encoder", done.encoders),
        ("Result", done.results),
    ):
        for path in paths:
            terminal.show_field(label, path)
    if done.lockfiles and done.encoders:
        terminal.show_field(
            "Run",
            terminal.command("eval", *done.lockfiles, "--encoder", done.encoders[0], "--offline"),
        )


@click.group()
def store() -> None:
    """Check, measure and clean the store."""


@store.command()
@click.option("--repair", is_flag=True, help="Remove what is damaged, and fetch it again.")
@options.offline
@options.as_json
def check(repair: bool, offline: bool, as_json: bool) -> int:
    """Hash every blob, and name all damage."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import upkeep

    found = upkeep.check(options.workspace(None, offline), repair)
    ok = all(damage.repaired for damage in found)
    if as_json:
        terminal.show_json({"ok": ok, "damage": found})
    else:
        for d in found:
            terminal.show(
                (f"{d.kind}: ", "red"), f"{d.path}: {d.detail}", (" repaired" * d.repaired, "green")
            )
        terminal.show(
            "The store is sound."
            if ok
            else "The store is damaged." + " Try --repair." * (not repair)
        )
    return 0 if ok else CheckFailed.exit_code


@store.command()
@options.as_json
def usage(as_json: bool) -> None:
    """Show what the store's space is used for."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import upkeep

    used = upkeep.usage(options.workspace(None, True))
    if as_json:
        terminal.show_json(used)
        return
    sizes = used.bytes | {"all": sum(used.bytes.values())}
    terminal.show_table(
        [used.path, ">size"], [[kind, terminal.size(n)] for kind, n in sizes.items()]
    )
    terminal.show(("`vdrfreeze store gc` frees the cached and the unfinished work.", "dim"))


@store.command()
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@options.as_json
def gc(dry_run: bool, as_json: bool) -> None:
    """Remove what no lockfile and no result needs."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import upkeep

    sizes = upkeep.collect(options.workspace(None, True), dry_run)
    if as_json:
        terminal.show_json({"dry_run": dry_run, "bytes": sum(sizes.values()), "paths": list(sizes)})
        return
    amount = f"{counted(len(sizes), 'file')}, {terminal.size(sum(sizes.values()))}"
    terminal.show(f"Would remove {amount}; --json lists them." if dry_run else f"Removed {amount}.")
