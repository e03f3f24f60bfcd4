"""No flag, JSON key or Python keyword that a program may rely on goes away."""

import inspect
import json
from pathlib import Path

import click

import vdrfreeze
from support import builders, toy
from support.command import run
from vdrfreeze.cli import main

RECORDED = Path(__file__).with_name("interface.json")
BY_DATA = ("versions", "seconds", "computed", "metrics", "ties", "costs", "history", "bytes")
EXPERIMENT = 'version = 1\nbenchmarks = ["./bench"]\n[systems.toy]\nencoder = "toy"\n'
COMMANDS = {
    "eval": "eval bench --encoder toy --index full --index full:bits=1 --out a",
    "eval, several": "eval bench --encoder toy --encoder toy2 --fuse rrf --out b",
    "eval --dry-run": "eval bench --encoder toy --dry-run",
    "run": "run trial.toml",
    "rerun": "rerun a",
    "verify": "verify a --depth encoder",
    "show": "show a b",
    "report": "report a --out report.html",
    "compare": "compare a",
    "search": "search a red",
    "export": "export a --format trec --out trec",
    "fetch": "fetch bench",
    "inspect": "inspect bench",
    "render": "render bench",
    "sample": "sample bench",
    "list": "list",
    "pack": "pack a --out a.tar.zst",
    "unpack": "unpack a.tar.zst --into there",
    "keygen": "keygen key",
    "sign": "sign a --key key",
    "encoder list": "encoder list",
    "encoder check": "encoder check toy",
    "leakage blocklist": "leakage blocklist bench --out blocklist.json",
    "store check": "store check",
    "store usage": "store usage",
    "store gc": "store gc --dry-run",
}


def flags(command, name="vdrfreeze"):
    yield f"flags of {name}", {flag for one in command.params for flag in one.opts if "-" in flag}
    for part in command.commands if isinstance(command, click.Group) else ():
        yield from flags(command.commands[part], f"{name} {part}")


def keys(value, path=""):
    for key, member in value.items() if isinstance(value, dict) else ():
        yield path + key
        yield from () if key in BY_DATA else keys(member, f"{path}{key}.")
    for member in value if isinstance(value, list) else ():
        yield from keys(member, path)


def interface():
    Path(builders.documents()).rename("bench")
    toy.write_package(Path("toy"))
    toy.write_package(Path("toy2"), prefix="?")
    Path("trial.toml").write_text(EXPERIMENT)
    names = dict(flags(main.vdrfreeze))
    for name, command in COMMANDS.items():
        printed = keys(run(*command.split(), "--json").json)
        names[f"keys of {name}"] = {key for key in printed if key.count(".") < 3}
    for name in ("evaluate", "verify", "load", "compress"):
        names[f"keywords of {name}"] = set(inspect.signature(getattr(vdrfreeze, name)).parameters)
    names["columns of load"] = {name for t in vdrfreeze.load("a") for name in t.column_names}
    return names


def test_every_recorded_name_is_still_there():
    now = interface()
    recorded = json.loads(RECORDED.read_text())
    lost = {part: set(names.split()) - now[part] for part, names in recorded.items()}
    assert {part: names for part, names in lost.items() if names} == {}
