"""Each field that `fields.toml` lists as checked is altered, signed again, and must fail there."""

from pathlib import Path

import msgspec
import pytest

from support import builders, fields
from support.command import run
from support.results import Forger, leaves
from vdrfreeze.formats import manifest
from vdrfreeze.formats.answers import Answers
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.system import SystemRecord, system_id

OTHER_WORDS = {
    "package": "external",
    "crop": "media",
    "documents": "beir",
    "standard": "mteb",
    "on-white": "dropped",
    "applied": "ignored",
    "full": "full:d=8",
    "dedup": "within-document",
    "tokens": "visrag-chartqa",
}
# How `verify` is asked for each kind of check. "catalog" and "audit" are in test_forgeries.py.
CHECKS = {
    "metrics": [],
    "names": [],
    "inputs": ["--depth", "inputs"],
    "scores": ["--depth", "scores"],
    "encoder": ["--depth", "encoder", "--from", "toy"],
    "copy": ["--depth", "inputs", "--from", "acme"],
    "lockfile": ["--policy", "policy.toml"],
}
TOML = """
[acme]
layout = "documents"
render = { dpi = 72, box = "crop", jpeg_quality = 95 }
facets = { topic = "topic" }
official = { source = "the makers", queries = 4, pages = 5, qrels = 5 }
reported = [{ source = "a paper", queries = 3, pages = 5, qrels = 4 }]
[acme.tasks.one]
files = { questions = ["one.csv"] }
[acme.tasks.two]
files = { questions = ["two.csv"] }
"""
QUESTIONS = """query,document,pages,topic,answer
red barn,a.pdf,1,farm,red
red barn,a.pdf,1,farm,red
blue sky,a.pdf,2-3,weather,blue
green hill,b.pdf,2,farm,green
"""


def altered(value):
    """Return another value of the same type."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return OTHER_WORDS.get(value, value[:-1] + ("0" if value[-1] != "0" else "1"))
    return value + 1


def schema_path(place, known):
    """Return the schema's field for a place in the JSON, which has list indexes and keys too."""
    steps = []
    for step in place:
        longer = ".".join([*steps, str(step)])
        if any(f"{path}.".startswith(f"{longer}.") for path in known):
            steps.append(step)
    return ".".join(steps)


def checked_places(kind, claims, check):
    """Return the first place that has a value, for each field that is listed under this check."""
    known = fields.leaf_paths(fields.SCHEMAS[kind])
    places = {}
    for place, value in leaves(claims, ()):
        if isinstance(value, str | int | float) and value != "":
            places.setdefault(schema_path(place, known), place)
    del places["version"]  # a later version is refused, as bad input
    return {
        path: place
        for path, place in places.items()
        if any(check in row.checked_by for row in fields.rows_for(kind, path))
    }


def mend_ids(kind, claims):
    """Make the ids follow from the altered manifest, as a careful forger would."""
    if kind != "retrieval":
        schema = Answers if kind == "answers" else Audit
        claims["result_id"] = msgspec.convert(claims, schema).identity
        return
    system = msgspec.convert(claims["encoder"], SystemRecord)
    claims["encoder"]["id"] = system_id(system.settings, system.files)
    parsed = msgspec.convert(claims, manifest.Manifest)
    claims["result_id"] = manifest.result_id(parsed.system, parsed.tasks)


def make_result(kind):
    builders.write("acme", {"benchmark.toml": TOML, "one.csv": QUESTIONS, "two.csv": QUESTIONS})
    documents = builders.document_files()
    builders.write("acme", {name: documents[name] for name in ("a.pdf", "b.pdf")})
    run("fetch", "./acme")
    policy = 'version = 2\nkeys = ["key.pub"]\nlockfiles = ["lockfiles/acme.lock.json"]\n'
    answers = "task,id,answer\nacme/one,0,red\nacme/two,2,grey\n"
    builders.write(".", {"policy.toml": policy, "answers.csv": answers})
    builders.write("train", {"rows.csv": "query\nred barn\nsomething else\n"})
    command = {
        "retrieval": [
            "eval",
            "./acme",
            "--encoder",
            "toy",
            "--index",
            "full",
            "--variant",
            "dedup",
        ],
        "answers": ["score", "./acme", "--answers", "answers.csv"],
        "leakage": ["leakage", "filter", "./acme", "--train", "train"],
    }[kind]
    run(*command, "--key", "key", "--out", "result")
    return next(Path().glob("**/manifest.dsse.json")).parent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "check"),
    [
        *(("retrieval", check) for check in CHECKS),
        ("answers", "metrics"),
        ("answers", "inputs"),
        ("leakage", "metrics"),
    ],
)
def test_a_field_that_is_listed_as_checked_cannot_be_altered(kind, check, encoder, key):
    folder = make_result(kind)
    keys = [] if check == "lockfile" else ["--key", "key.pub"]
    copies = ["--from", "acme", "--from", "."] if check == "inputs" else []
    command = ["verify", folder, *keys, *CHECKS[check], "--json"]
    run(*command)
    sealed = folder / manifest.FILE_NAME
    honest = sealed.read_bytes()
    places = checked_places(kind, Forger(folder, key).claims, check)
    assert places
    uncaught = {}
    for path, place in places.items():
        forger = Forger(folder, key)
        holder = forger.claims
        for step in place[:-1]:
            holder = holder[step]
        holder[place[-1]] = altered(holder[place[-1]])
        if path not in ("result_id", "encoder.id"):
            mend_ids(kind, forger.claims)
        forger.sign(mend_id=False)
        # Only a copy tells a false hash from that of a file which the store lacks.
        done = run(*command, *(copies if path.endswith("sha256") else []), code=None)
        (verdict,) = done.json["results"]
        if done.code != 1 or verdict["levels"][0]["status"] != "passed":
            uncaught[path] = done.code
        sealed.write_bytes(honest)
    assert uncaught == {}
