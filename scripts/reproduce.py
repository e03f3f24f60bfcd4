"""Runs the rows of reproductions.toml, and compares each figure with the published one.

The exit code is 1 if a figure is outside its tolerance, or else 3 if a row could not be run.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec

ROOT = Path(__file__).resolve().parents[1]
TABLE = Path(__file__).with_name("reproductions.toml")
MANUAL = ROOT / "docs" / "reproductions.md"
PLACEHOLDER = re.compile(r"\{([\w-]+)\}")
GENERATED = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PROGRAM = [sys.executable, "-m", "vdrfreeze"]
DIFFERS, NOT_RUN = 1, 3


class Data(msgspec.Struct, forbid_unknown_fields=True):
    """A folder that rows read."""

    origin: str
    instead: str | None = None  # the benchmark to take if the folder is absent


class Row(msgspec.Struct, forbid_unknown_fields=True):
    """One published figure, and the command that should give it."""

    command: str
    published: float
    source: str
    tolerance: float
    figure: str = "tasks.0.results.0.metrics.ndcg@10"
    measured: float | None = None
    needs_hub: bool = False
    export: str | None = None


class Reproductions(msgspec.Struct, forbid_unknown_fields=True):
    """The whole file."""

    data: dict[str, Data]
    rows: dict[str, Row]


def run_row(name: str, row: Row, data: dict[str, Data], folder: Path, work: Path) -> int:
    """Run one row, print its outcome, and return its exit code."""
    places = {}
    for needed in PLACEHOLDER.findall(row.command):
        path = (folder / needed).resolve()
        place = str(path) if path.is_dir() else data[needed].instead
        if place is None:
            print(f"{name}: not run, since there is no {path}. {data[needed].origin}.")
            return NOT_RUN
        places[needed] = place
    words = [PLACEHOLDER.sub(lambda m: places[m[1]], word) for word in shlex.split(row.command)]
    if row.export and not (work / name).exists():
        export = ["encoder", "export", *shlex.split(row.export), "--out", name]
        subprocess.run([*PROGRAM, *export], cwd=work, check=False)
    command = [*PROGRAM, *words, "--json"]
    done = subprocess.run(command, cwd=work, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        print(f"{name}: not run, since vdrfreeze exited with {done.returncode}")
        return NOT_RUN
    value: Any = json.loads(done.stdout)
    for key in row.figure.split("."):
        value = value[int(key)] if isinstance(value, list) else value[key]
    gap = value - row.published
    holds = abs(gap) <= row.tolerance
    figures = f"{value:.5f}, published {row.published:.5f}, gap {gap:+.5f}"
    print(f"{name}: {figures}: {'within' if holds else 'OUTSIDE'} ±{row.tolerance:g}")
    return 0 if holds else DIFFERS


def manual(text: str, table: Reproductions) -> str:
    """Return the manual's page with its generated parts written anew."""
    figures = ["| Row | Published | By | Here | Tolerance |", "|---|---:|---|---:|---:|"]
    commands = []
    for name, row in table.rows.items():
        here = "never run" if row.measured is None else f"{row.measured:.5g}"
        cells = [f"`{name}`", f"{row.published:.5g}", row.source, here, f"±{row.tolerance:g}"]
        figures.append(f"| {' | '.join(cells)} |")
        command = PLACEHOLDER.sub(r"DATA/\1", row.command)
        export = [f"vdrfreeze encoder export {row.export} --out {name}"] if row.export else []
        commands += [f"# {name}", *export, f"vdrfreeze {command}"]
    folders = ["| Folder | What it holds |", "|---|---|"]
    for name, data in table.data.items():
        instead = f". Without it, `{data.instead}` is read" if data.instead else ""
        folders.append(f"| `{name}` | {data.origin}{instead} |")
    parts = {"figures": figures, "commands": ["```sh", *commands, "```"], "data": folders}
    return GENERATED.sub(lambda m: m[1] + "\n".join(parts[m[2]]) + "\n" + m[3], text)


def main() -> int:
    """Run the rows that the arguments choose."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="Default: all that need no Hub data set.")
    parser.add_argument("--hub", action="store_true", help="Run the rows that need the Hub.")
    parser.add_argument("--data", type=Path, default=Path("data"), help="Default: data.")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "reproductions")
    parser.add_argument("--table", type=Path, default=TABLE, help="Another file of rows.")
    parser.add_argument("--write-docs", action="store_true", help="Rewrite the manual's tables.")
    options = parser.parse_args()
    table = msgspec.toml.decode(options.table.read_bytes(), type=Reproductions)
    if options.write_docs:
        MANUAL.write_text(manual(MANUAL.read_text("utf-8"), table), "utf-8")
        return 0
    if unknown := [name for name in options.rows if name not in table.rows]:
        parser.error(f"there is no row {unknown[0]}. The rows are {', '.join(table.rows)}")
    usual = [name for name, row in table.rows.items() if row.needs_hub == options.hub]
    options.out.mkdir(parents=True, exist_ok=True)
    codes = [
        run_row(name, table.rows[name], table.data, options.data, options.out)
        for name in options.rows or usual
    ]
    return min(filter(None, codes), default=0)


if __name__ == "__main__":
    sys.exit(main())
